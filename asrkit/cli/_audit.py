"""`asrkit audit`: ranks a corpus's rows by how likely the label is wrong."""

import argparse
import collections
import contextlib
import itertools
import logging
import re
import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from asrkit._base.errors import UserError
from asrkit._decoding.preparing.suspicion import LIKELY_WRONG
from asrkit.cli import _process, _transcribe
from asrkit.cli._new_file import new_file
from asrkit.corpus import Index, _detect, _manifest_writing, _splits
from asrkit.corpus._leaks import Leaks, find_leaks
from asrkit.corpus._report import text_column_hint

if TYPE_CHECKING:
    from asrkit._decoding.preparing.auditing import Finding

_log = logging.getLogger(__name__)

_CONTEXT_CHARACTERS = 30  # Shown on each side of a difference.
_DOUBTED_SHARE = 0.3  # If more rows than this look wrong, the model is the likelier fault.


class Amount(NamedTuple):
    """A number of rows, or a percentage of them."""

    number: float
    is_percent: bool

    def of(self, total: int) -> int:
        return round(self.number * total / 100 if self.is_percent else self.number)


def _amount(text: str) -> Amount:
    if not re.fullmatch(r"[0-9]{1,12}|[0-9]{1,2}(\.[0-9]+)?%", text):
        raise argparse.ArgumentTypeError(f"{text!r} is neither a number of rows nor a share, as 5%")
    return Amount(float(text.rstrip("%")), text.endswith("%"))


def add_flags(parser: argparse.ArgumentParser) -> None:
    _process.add_corpus(parser)
    parser.add_argument(
        "--json", action="store_true", help="print a JSON line for each row, the most suspect first"
    )
    parser.add_argument(
        "--top",
        type=_amount,
        default=Amount(20, False),
        metavar="N",
        help="the most rows to show in each list, without --json (default: 20)",
    )
    parser.add_argument(
        "--out",
        type=_process.local_path,
        metavar="FILE",
        help="a manifest to create, of the corpus without its worst rows",
    )
    parser.add_argument(
        "--drop",
        type=_amount,
        metavar="N",
        help="how many rows --out leaves out, such as 200 or 5%% (default: those likely wrong)",
    )


def run(flags: argparse.Namespace) -> None:
    if flags.drop and not flags.out:
        raise UserError("--drop needs --out, the manifest to create")
    if flags.json and _process.is_stdout(flags.out):
        raise UserError("--json has standard output to itself, so give --out a file")
    corpus = _detect.open_corpus(flags.corpus, flags.allow_shell_commands)
    if len(problems := corpus.known_problems()) == len(corpus):
        first, hint = corpus.describe(0, problems[0]), text_column_hint(corpus)
        raise UserError(f"no row has both audio and a label. The first is {first}\n{hint}".rstrip())
    if flags.out:
        _manifest_writing.require_audio(corpus)
    with new_file(flags.out) if flags.out else contextlib.nullcontext() as out:
        findings = _ranked(corpus, flags)
        compared = [each for each in findings if not each.problem]
        leaks, likely = find_leaks(corpus, flags.language), _num_likely_wrong(compared)
        dropped = flags.drop.of(len(compared)) if flags.drop else likely
        if out and dropped < len(compared):
            rows = corpus.rows_except(
                each.row for each in findings[: len(findings) - len(compared) + dropped]
            )
            for line in _manifest_writing.corpus_lines(corpus, rows, flags.out):
                out.write(line)
        elif out:
            raise UserError("--out would have no rows. Give a smaller --drop, or a better model.")

    summary = [f"Of {len(compared):,} rows, {likely:,} probably have a wrong label."]
    if out:
        summary.append(_what_was_written(corpus, flags.out, compared[:dropped], len(rows)))
    lists = _other_lists(corpus, findings, leaks, flags.top.of(len(corpus)))
    if flags.json:
        sys.stdout.writelines(_json_lines(corpus, findings, leaks))
        _log.info("%s", "\n".join([*lists, *summary]).strip())
    else:
        lines = [*_worst(corpus, compared[: flags.top.of(len(corpus))]), *lists, *summary]
        print("\n".join(lines), file=out.report if out else sys.stdout)
    if likely > _DOUBTED_SHARE * len(compared) >= 3:
        _log.warning("so many labels look wrong that the model may not suit this speech")


def _ranked(corpus: Index, flags: argparse.Namespace) -> list["Finding"]:
    """Returns a finding for each row: those that cannot be compared, and then the most suspect."""
    decoder = _transcribe.load(flags).decoder
    from asrkit._decoding.audio_decoder import utterance_bar
    from asrkit._decoding.preparing.auditing import audit

    findings = []
    with utterance_bar("Auditing", len(corpus)) as bar:
        for finding in audit(decoder, corpus, flags.language):
            findings.append(finding)
            bar.update()
    return sorted(findings, key=lambda each: (not each.problem, -each.suspicion))


def _num_likely_wrong(findings: Sequence["Finding"]) -> int:
    return sum(each.suspicion >= LIKELY_WRONG for each in findings)


def _json_lines(corpus: Index, findings: Sequence["Finding"], leaks: Leaks) -> Iterator[str]:
    splits = _splits.of_rows(corpus)
    for row, suspicion, heard, differences, problem in findings:
        text = corpus.texts[row]
        fields = {"id": corpus.ids[row], "suspicion": round(suspicion, 4), "text": text}
        shown = [
            {"text": text[own], "heard": heard[theirs], "suspicion": round(each, 4)}
            for own, theirs, each in differences
        ]
        fields |= {"problem": problem} if problem else {"heard": heard, "differences": shown}
        fields |= {"split": splits[row], "where": corpus.sources[row]}
        repeated = zip(("same_audio_as", "same_text_as"), leaks, strict=True)
        fields |= {name: corpus.ids[each[row]] for name, each in repeated if row in each}
        yield _manifest_writing.json_line(fields)


def _worst(corpus: Index, findings: Sequence["Finding"]) -> Iterator[str]:
    for row, suspicion, heard, differences, _ in findings:
        if differences:
            source = corpus.sources[row]
            yield f"{suspicion:.2f}  {corpus.ids[row]}" + f" ({source})" * bool(source)
            yield f"      label: {_marked(corpus.texts[row], [x.label for x in differences])}"
            yield f"      heard: {_marked(heard, [x.heard for x in differences])}\n"


def _marked(text: str, differences: Sequence[slice]) -> str:
    """Returns a text with brackets round its differences, and without what is far from them."""
    edges = [0, *(edge for each in differences for edge in (each.start, each.stop)), len(text)]
    parts, reach = [], _CONTEXT_CHARACTERS
    for at, part in enumerate(text[a:b] for a, b in itertools.pairwise(edges)):
        if at % 2:
            parts.append(f"[{part}]" if part else " [] ")
        else:
            first, last = part[:reach] * (at > 0), part[-reach:] * (at < len(edges) - 2)
            parts.append(part if len(part) <= len(first + last) + 10 else f"{first}...{last}")
    return " ".join("".join(parts).split())


def _other_lists(
    corpus: Index, findings: Sequence["Finding"], leaks: Leaks, most: int
) -> Iterator[str]:
    splits = _splits.of_rows(corpus)

    def in_test(found: dict[int, int]) -> list[tuple[int, int]]:
        return [(row, other) for row, other in sorted(found.items()) if splits[row] == "test"]

    lists = {
        "Rows that cannot be compared": [
            corpus.describe(each.row, each.problem) for each in findings if each.problem
        ],
        "Test rows whose audio is in Train too": [
            f"{corpus.ids[row]}, as {corpus.ids[other]}" for row, other in in_test(leaks.audio)
        ],
        "Test rows whose sentence is in Train too": [
            f"{corpus.ids[row]}, as {corpus.ids[other]}: {corpus.texts[row][:100]}"
            for row, other in in_test(leaks.text)
        ],
    }
    for title, lines in lists.items():
        if lines:
            more = [f"and {len(lines) - most:,} more, which --json lists"] * (len(lines) > most)
            yield "\n  ".join([f"{title}: {len(lines):,}", *lines[:most], *more]) + "\n"


def _what_was_written(corpus: Index, out: object, dropped: Sequence["Finding"], kept: int) -> str:
    splits = _splits.of_rows(corpus)
    counts = collections.Counter(splits[each.row] or "no split" for each in dropped)
    by_split = ", ".join(f"{count:,} from {name}" for name, count in counts.most_common())
    worst = f"the worst {len(dropped):,}" + f" ({by_split})" * (
        len(set(splits)) > 1 and bool(dropped)
    )
    unusable = len(corpus) - kept - len(dropped)
    rest = f" and the {unusable:,} that cannot be compared" * bool(unusable)
    return f"{out}: {kept:,} rows, without {worst}{rest}."
