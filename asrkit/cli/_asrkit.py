"""The `asrkit` command: its flags, and the subcommands that are a few lines long."""

import argparse
import importlib.metadata
import math
from collections.abc import Sequence

from asrkit import registry
from asrkit.cli import _process, _score, _transcribe
from asrkit.corpus import _download


def main(arguments: Sequence[str] | None = None) -> int:
    def run() -> int | None:
        flags = _parser().parse_args(arguments)
        return flags.run(flags)

    return _process.exit_status(run)


def _parser() -> argparse.ArgumentParser:
    parser = _process.Parser(prog="asrkit", description="Speech recognition. `trainer` trains.")
    parser.add_argument("--version", action="version", version=importlib.metadata.version("asrkit"))
    commands = parser.add_subparsers(metavar="COMMAND", required=True)

    def command(name: str, run: object, summary: str) -> argparse.ArgumentParser:
        subparser = commands.add_parser(name, help=summary, description=summary)
        subparser.set_defaults(run=run)
        return subparser

    command("models", _list_models, "list the recipes")

    download = command("download", _fetch, "fetch a public corpus; run it again to resume")
    download.add_argument("name", metavar="NAME", help=", ".join(_download.CATALOG))
    _process.add_data_dir(download, "the folder to put it in")
    download.add_argument("--mirror", metavar="URL", help="another folder with the same archives")

    transcribe = command("transcribe", _transcribe.run, "write down the words in audio")
    transcribe.add_argument("--model", type=_process.path, required=True, help="a logdir")
    transcribe.add_argument(
        "inputs", type=_process.path, nargs="+", metavar="INPUT", help="an audio file or a corpus"
    )
    transcribe.add_argument(
        "--format",
        choices=list(_transcribe.FORMATS),
        default="text",
        help="a line for each utterance: its text (default), `id text`, or JSON",
    )
    transcribe.add_argument(
        "--batch_seconds", type=_seconds, metavar="S", help="the most padded audio at once"
    )
    transcribe.add_argument(
        "--import",
        dest="modules",
        action="append",
        default=[],
        metavar="MODULE",
        help="your module, if the model uses classes from it",
    )

    score = command("score", _score.run, "compare transcripts with references")
    score.add_argument("ref", type=_process.path, metavar="REF", help="`id text` lines or a corpus")
    score.add_argument("hyp", type=_process.path, metavar="HYP", help="`id text` lines")
    score.add_argument("--json", action="store_true", help="print the figures as JSON")
    return parser


def _seconds(text: str) -> float:
    try:
        if 0.001 <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a positive number of seconds")


def _list_models(_: argparse.Namespace) -> None:
    recipes = registry._built_in_recipes()
    for name, summary in recipes.items():
        print(f"{name:<{max(map(len, recipes))}}  {summary}")


def _fetch(flags: argparse.Namespace) -> None:
    print(_download.download(flags.name, flags.data_dir, flags.mirror))
