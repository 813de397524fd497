"""`asrkit lm`: estimates an n-gram language model, and writes it as an ARPA file."""

import argparse
import itertools
import logging
import re
from collections.abc import Iterator, Sequence

from asrkit._base import file_io, text_files
from asrkit._base.errors import UserError
from asrkit._text.dictionary_words import are_undivided, divided
from asrkit._text.languages import parse_language
from asrkit._text.normalization import language_hint, normalize
from asrkit._text.tags import is_not_scored, without_tags
from asrkit._text.writing_systems import clean, part_words
from asrkit.cli import _process, _transcript_files
from asrkit.cli._arpa_output import ArpaOutput
from asrkit.corpus import _detect
from asrkit.ops._ngram_estimation import estimate, log_probabilities
from asrkit.ops._search import Ngram

_log = logging.getLogger(__name__)

_SAMPLE_LINES = 10_000  # Of each text, in which to look for its language and its spacing.


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "texts",
        type=_process.location,
        nargs="+",
        metavar="TEXT",
        help="a file with a sentence on each line, or a corpus",
    )
    parser.add_argument(
        "--out",
        type=_process.path,
        required=True,
        metavar="FILE",
        help="the ARPA file to write, gzipped if it ends in .gz; or a pipe, such as /dev/stdout",
    )
    parser.add_argument(
        "--order", type=int, choices=range(1, 7), default=3, help="the longest n-gram (default: 3)"
    )
    parser.add_argument(
        "--prune",
        type=_thresholds,
        default=[0],
        metavar="COUNTS",
        help="for each order, leave out the n-grams that occur at most so often, as in 0,0,1",
    )
    parser.add_argument(
        "--max_words",
        type=_word_count,
        metavar="N",
        help="keep the commonest words, the domain's first, and count the others as <unk>",
    )
    parser.add_argument(
        "--domain",
        type=_process.location,
        action="append",
        metavar="TEXT",
        help="a smaller text of your own subject, to mix in with the weight that suits it best",
    )
    parser.add_argument(
        "--dev",
        type=_process.location,
        metavar="TEXT",
        help="held-out text, on which to choose that weight and to give the perplexity",
    )
    parser.add_argument("--normalize", action="store_true", help="drop case, punctuation and tags")
    parser.add_argument(
        "--language", metavar="CODE", help="the language whose rules --normalize follows"
    )
    parser.add_argument(
        "--tags",
        choices=("drop", "keep"),
        help="what becomes of tags such as [noise] (default: drop with --normalize, else keep)",
    )
    _process.add_allow_shell_commands(parser)


def _thresholds(text: str) -> list[int]:
    if not re.fullmatch(r"0([, ]+\d{1,18})*", text.strip(), re.ASCII):
        raise argparse.ArgumentTypeError(
            f"{text!r} must be a count for each order, as in 0,0,1. The first is always 0, since "
            "--max_words limits the words."
        )
    if (counts := list(map(int, re.findall(r"\d+", text)))) != sorted(counts):
        raise argparse.ArgumentTypeError(f"no count in {text!r} may be below the one before it")
    return counts


def _word_count(text: str) -> int:
    if not re.fullmatch(r"[1-9]\d{0,9}", text, re.ASCII):
        raise argparse.ArgumentTypeError(f"{text!r} must be a number of words, such as 200000")
    return int(text)


def run(flags: argparse.Namespace) -> None:
    language = None if flags.language is None else parse_language(flags.language)
    if language and not flags.normalize:
        _log.warning("--language has no effect without --normalize")
    output = ArpaOutput(flags.out)
    output.write(_estimate(flags, language))


def _estimate(flags: argparse.Namespace, language: str | None) -> Ngram:
    if len(flags.prune) > flags.order:
        raise UserError(f"--prune has {len(flags.prune)} counts, but --order is {flags.order}")
    thresholds = flags.prune + flags.prune[-1:] * (flags.order - len(flags.prune))
    dev = list(_sentences([flags.dev], flags, language)) if flags.dev else []
    domain = _sentences(flags.domain, flags, language) if flags.domain else None
    sentences = _sentences(flags.texts, flags, language)
    model = estimate(sentences, thresholds, flags.max_words, domain, dev)
    if dev:
        known, words = set(model.words), [word for each in dev for word in each.split()]
        _log.info(
            "%s has a perplexity of %.1f, and %.1f%% of its words are not in the model",
            flags.dev,
            10 ** -log_probabilities(model, dev).mean(),
            100 * sum(word not in known for word in words) / len(words),
        )
    return model


def _sentences(
    paths: Sequence[str], flags: argparse.Namespace, language: str | None
) -> Iterator[str]:
    """Yields each line of the text files, or each transcript of the corpora, that has words."""
    drops_tags = flags.tags == "drop" if flags.tags else flags.normalize

    def written(line: str) -> str:
        line = without_tags(line) if drops_tags else line
        return part_words(normalize(line, language) if flags.normalize else line)

    hint, has_words = None, False
    for path in paths:
        lines = (line for line in map(clean, _lines(path, flags)) if not is_not_scored(line))
        sample = list(itertools.islice(lines, _SAMPLE_LINES))
        hint = hint or language_hint(sample, "--language=")
        if divides := are_undivided(sample):
            _log.info("%s has no spaces between its words, so a dictionary divides them", path)
        for line in map(written, itertools.chain(sample, lines)):
            line = divided(line) if divides else line
            if "s>" in line:
                line = " ".join(word for word in line.split() if word not in ("<s>", "</s>"))
            if line.strip():
                has_words = True
                yield line
    if not has_words:
        raise UserError(f"there are no words in {', '.join(paths)}")
    if flags.normalize and not language and hint:
        _log.warning("%s", hint)


def _lines(path: str, flags: argparse.Namespace) -> Iterator[str]:
    if _transcript_files.is_corpus(path):
        return iter(_detect.open_corpus(path, flags.allow_shell_commands).texts)
    return text_files.all_lines(file_io.as_path(path))
