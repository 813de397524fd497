"""The `asrkit` command: its flags, and the subcommands that are a few lines long."""

import argparse
from collections.abc import Sequence

import asrkit
from asrkit import registry
from asrkit._text.output_formats import FORMATS
from asrkit.cli import (
    _audit,
    _compare,
    _export,
    _inspect,
    _label,
    _lm,
    _pack,
    _process,
    _score,
    _segment,
    _serve,
    _transcribe,
    _tune,
)
from asrkit.cli._utterances import channel_flag
from asrkit.corpus import _download
from asrkit.runner._launch import default_data_dir

_BOOLEANS = dict.fromkeys(("true", "yes", "on", "1"), True)
_BOOLEANS |= dict.fromkeys(("false", "no", "off", "0"), False)


def main(arguments: Sequence[str] | None = None) -> int:
    def run() -> int | None:
        flags = _parser().parse_args(arguments)
        return flags.run(flags)

    return _process.exit_status(run)


def _parser() -> argparse.ArgumentParser:
    parser = _process.Parser(
        prog="asrkit",
        description="Transcribes, scores, exports and serves. The command `trainer` trains.",
    )
    parser.add_argument("--version", action="version", version=asrkit.__version__)
    commands = parser.add_subparsers(metavar="COMMAND", required=True)

    def command(name: str, run: object, summary: str) -> argparse.ArgumentParser:
        subparser = commands.add_parser(name, help=summary, description=summary)
        subparser.set_defaults(run=run)
        return subparser

    command("models", _list_models, "list the recipes")

    download = command("download", _fetch, "fetch a public corpus; run it again to resume")
    download.add_argument("name", metavar="NAME", help=", ".join(_download.CATALOG))
    download.add_argument(
        "--data_dir",
        type=_process.local_path,
        metavar="DIR",
        default=default_data_dir(),
        help="the folder to put it in (default: $ASRKIT_DATA, else data/)",
    )
    download.add_argument("--mirror", metavar="URL", help="another folder with the same archives")

    _inspect.add_flags(
        command("inspect", _inspect.run, "describe a corpus, and say what would be skipped")
    )
    _pack.add_flags(
        command("pack", _pack.run, "write a corpus as TFRecord shards of compressed audio")
    )

    transcribe = command("transcribe", _transcribe.transcribe, "transcribe audio files or a corpus")
    _add_inputs(transcribe)
    _add_output(transcribe, default_format="text")

    align = command("align", _transcribe.align, "find the times of the words in known transcripts")
    _add_output(align, default_format="jsonl")

    label = command("label", _label.run, "make a manifest of segments from unlabelled audio")
    _label.add_flags(label)
    segment = command("segment", _segment.run, "cut a long recording and its text into segments")
    _segment.add_flags(segment)
    audit = command("audit", _audit.run, "rank a corpus's rows by how likely the label is wrong")
    _audit.add_flags(audit)
    for each in (label, segment, audit):
        _add_model(each, is_required=False)
        _add_reading(each, has_channel=each is not audit)
        _add_search(each, omitted=("nbest",))
        _add_guidance(each, may_translate=False)
    for each in (label, audit):
        _process.add_allow_shell_commands(each)

    export = command("export", _export.run, "write a model as a file to deploy, and check it")
    export.add_argument(
        "--format",
        choices=_export.FORMATS,
        required=True,
        help="onnx runs without TensorFlow, sherpa on phones, and huggingface in transformers",
    )
    export.add_argument(
        "--out",
        type=_process.local_path,
        required=True,
        metavar="PATH",
        help="the file or folder to create",
    )
    export.add_argument(
        "--int8", action="store_true", help="store the weights, and multiply, in 8 bits"
    )
    export.add_argument(
        "--check",
        type=_process.location,
        nargs="+",
        action="extend",
        default=[],
        metavar="INPUT",
        help="audio files or corpora to check the export on, besides synthetic speech",
    )
    for each in (transcribe, align, export):
        _add_model(each, is_required=each is export)
    for each in (transcribe, export):
        _add_search(each)
        _add_guidance(each)

    serve = command("serve", _serve.run, "answer OpenAI's clients and live streams")
    _serve.add_flags(serve)
    _add_model(serve, is_required=False)
    _add_reading(serve, has_channel=False)
    _add_search(serve, omitted=("nbest",))
    _add_guidance(serve, may_translate=False)

    _lm.add_flags(command("lm", _lm.run, "make an n-gram language model from text"))
    tune = command("tune", _tune.run, "choose a language model's weight, the bonus and the beam")
    _tune.add_flags(tune)
    _add_model(tune, is_required=True)
    _add_reading(tune, has_channel=False)
    _add_search(tune, omitted=("nbest",))
    _score.add_flags(command("score", _score.run, "compare transcripts with references"))
    _compare.add_flags(command("compare", _compare.run, "set runs' scores and Params side by side"))
    _process.add_corpus(align)
    for each in (transcribe, align, export, tune):
        _process.add_allow_shell_commands(each)
    return parser


def _add_output(parser: argparse.ArgumentParser, default_format: str) -> None:
    parser.add_argument(
        "--format",
        choices=FORMATS,
        default=default_format,
        help="plain text, `id text`, JSON with word times, subtitles or CTM (default: %(default)s)",
    )
    parser.add_argument(
        "--out",
        type=_process.local_path,
        metavar="FILE",
        help="write here, and not to standard output; run the command again to carry the file on",
    )
    _add_reading(parser, has_channel=True)


def _add_reading(parser: argparse.ArgumentParser, has_channel: bool) -> None:
    if has_channel:
        parser.add_argument(
            "--channel",
            type=channel_flag,
            metavar="N",
            help="read only this channel, counted from 0; with no transcript, `each` reads them "
            "all apart",
        )
    parser.add_argument(
        "--batch_seconds",
        type=_process.positive,
        metavar="S",
        help="the most padded audio in a batch, in seconds",
    )
    parser.add_argument(
        "--device", choices=["cpu", "gpu"], help="where the model runs (default: a GPU, if any)"
    )


def _add_model(parser: argparse.ArgumentParser, is_required: bool) -> None:
    parser.add_argument(
        "--model",
        type=_process.location,
        required=is_required,
        help="a logdir, an export, or a Hugging Face name or folder"
        + " (default: Parakeet, which is downloaded once)" * (not is_required),
    )
    parser.add_argument(
        "--language",
        metavar="CODE",
        help="the language of the speech, such as tr; otherwise a multilingual model detects it",
    )
    _process.add_model_options(
        parser, "of a model with several tasks, the one to use (default: main)"
    )


def _add_inputs(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "inputs",
        type=_process.location,
        nargs="+",
        metavar="INPUT",
        help="an audio file or a corpus; with --stream, - is raw 16-bit mono PCM on standard input",
    )
    parser.add_argument("--stream", action="store_true", help="print words while the audio arrives")
    parser.add_argument(
        "--sample_rate",
        type=int,
        metavar="HZ",
        help="the rate of standard input (default: the model's)",
    )


def _add_search(parser: argparse.ArgumentParser, omitted: Sequence[str] = ()) -> None:
    search = parser.add_argument_group("search", "The defaults are the model's own task.search.")
    for name, (kind, summary) in _transcribe.SEARCH.items():
        metavar = "NAME" if kind is str else "N"
        if name not in omitted:
            search.add_argument(f"--{name}", type=kind, metavar=metavar, help=summary)
    search.add_argument(
        "--rescore",
        action="store_true",
        default=None,
        help="an attention head only chooses among CTC's hypotheses",
    )


def _add_guidance(parser: argparse.ArgumentParser, may_translate: bool = True) -> None:
    if may_translate:
        parser.add_argument(
            "--task",
            choices=("transcribe", "translate"),
            help="with translate, Whisper writes English, whatever the language of the speech",
        )
    parser.add_argument(
        "--prompt", metavar="TEXT", help="shows Whisper the names and the style to expect"
    )
    parser.add_argument(
        "--guards",
        type=_boolean,
        metavar="true|false",
        help="guard against invented text, repetition and skipped speech (default: the model's)",
    )


def _boolean(text: str) -> bool:
    if (value := _BOOLEANS.get(text.lower())) is None:
        raise argparse.ArgumentTypeError(f"{text!r} is neither true nor false")
    return value


def _list_models(_: argparse.Namespace) -> None:
    recipes = registry.built_in_recipes()
    for name, summary in recipes.items():
        print(f"{name:<{max(map(len, recipes))}}  {summary}")


def _fetch(flags: argparse.Namespace) -> None:
    print(_download.download(flags.name, flags.data_dir, flags.mirror))
