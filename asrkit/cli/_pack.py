"""`asrkit pack`: writes a corpus as shards."""

import argparse

from asrkit._base.errors import UserError
from asrkit.cli import _inspect, _process
from asrkit.corpus import _pack
from asrkit.corpus._detect import open_corpus


def add_flags(parser: argparse.ArgumentParser) -> None:
    _process.add_corpus(parser)
    parser.add_argument(
        "--out", type=_process.path, required=True, metavar="DIR", help="the folder to create"
    )
    parser.add_argument(
        "--shard_megabytes",
        type=_process.positive,
        default=256,
        metavar="N",
        help="the size of a shard (default: %(default)s)",
    )
    parser.add_argument(
        "--uncompressed",
        action="store_true",
        help="store plain 16-bit samples, which are larger, and much quicker to read",
    )
    _process.add_allow_shell_commands(parser)


def run(flags: argparse.Namespace) -> None:
    corpus = open_corpus(flags.corpus, flags.allow_shell_commands)
    problems = corpus.known_problems()
    if len(problems) == len(corpus):
        raise UserError(f"no utterance can be used. The first is {corpus.describe(0, problems[0])}")
    _inspect.warn_of(corpus, corpus.unreadable_rows(), "cannot be packed")
    packed = _pack.pack(corpus, flags.out, round(flags.shard_megabytes * 1e6), flags.uncompressed)
    print(
        f"{flags.out}: {packed.utterances:,} utterances in {packed.shards:,} shards, "
        f"{packed.size_in_bytes / 1e6:,.1f} MB"
    )
