"""`asrkit score`: error rates of hypotheses against references, with their analysis."""

import argparse
import collections
import dataclasses
import json
import logging
from collections.abc import Callable, Collection, Iterator
from typing import Any

from asrkit._base.errors import UserError
from asrkit._base.file_io import AnyPath, as_path
from asrkit._scoring.analysis import Errors
from asrkit._scoring.comparable import ScoringRules
from asrkit._scoring.rates import Rate, error_rate, leading_rate
from asrkit._text.languages import parse_language
from asrkit._text.normalization import language_hint, normalize
from asrkit._text.tags import NOT_SCORED, TAG, is_not_scored
from asrkit._text.writing_systems import has_han_or_kana
from asrkit.cli import _process, _transcript_files
from asrkit.cli._transcript_files import read_transcripts
from asrkit.corpus._detect import open_corpus

_log = logging.getLogger(__name__)

_SHOWN = 10  # Confusions, and speakers.
_SAMPLE_ROWS, _SAMPLE_CHARACTERS = 500, 2000  # What the hints look at.


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "ref",
        type=_process.location,
        metavar="REF",
        help="the references: `id text` lines or a corpus",
    )
    parser.add_argument(
        "hyp", type=_process.path, metavar="HYP", help="the hypotheses: `id text` or JSON lines"
    )
    parser.add_argument(
        "other",
        type=_process.path,
        nargs="?",
        metavar="HYP2",
        help="a second system's hypotheses, to compare",
    )
    parser.add_argument(
        "--utt2spk", type=_process.path, metavar="FILE", help="`id speaker` lines, if REF has none"
    )
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    parser.add_argument(
        "--normalize", action="store_true", help="ignore case, punctuation and tags"
    )
    parser.add_argument(
        "--language",
        metavar="CODE",
        help="the language whose rules --normalize follows; for en they are Whisper's",
    )
    parser.add_argument(
        "--tags",
        choices=("drop", "keep"),
        help="what becomes of tags such as [noise] (default: drop with --normalize, else keep)",
    )
    _process.add_allow_shell_commands(parser)


def run(flags: argparse.Namespace) -> None:
    rules = _rules(flags)
    given, speakers = _read_references(flags)
    references = {id: text for id, text in given.items() if not is_not_scored(text)}
    _warn([id for id in given if id not in references], f"say {NOT_SCORED}, and are not scored")
    if not references:
        raise UserError(f"{flags.ref} has no `id text` lines to score")
    written = list(references.values())
    if (
        rules.drops_tags
        and not flags.tags
        and (tag := next(filter(None, map(TAG.search, written)), None))
    ):
        _log.info("Tags such as %s are not scored. --tags=keep would count them.", tag[0])
    refs = list(map(rules.apply, written))
    lead = leading_rate(refs)
    rows_of = collections.defaultdict(list)
    for row, id in enumerate(references):
        rows_of[speakers.get(id, "")].append(row)

    def score_file(path: AnyPath) -> tuple[dict[str, Any], Errors]:
        hypotheses = read_transcripts(path, given)
        missing = [id for id in references if id not in hypotheses]
        extra = [id for id in hypotheses if id not in given]
        _warn(missing, f"are not in {path}, and count as deletions")
        _warn(extra, f"are not in {flags.ref}, and are not scored")
        paired = [hypotheses.get(id, "") for id in references]
        if hint := _hint(rules, written, paired, flags):
            _log.warning("%s", hint)
        hyps = list(map(rules.apply_to_hypothesis, paired, written))
        errors = Errors(refs, hyps, lead, ignore_optional_spaces=rules.normalizes)
        return errors.figures() | {
            "utterances": len(references),
            "missing": len(missing),
            "extra": len(extra),
            "interval": errors.interval(),
            "confusions": errors.commonest(_SHOWN),
            "speakers": {
                name: errors.figures(rows) | {"utterances": len(rows)}
                for name, rows in sorted(rows_of.items())
                if name
            },
        }, errors

    score, errors = score_file(flags.hyp)
    if flags.other:
        other, other_errors = score_file(flags.other)
        score["comparison"] = other | errors.compared_with(other_errors)
    if flags.json:
        print(json.dumps(score, ensure_ascii=False))
    else:
        print("\n".join(_report(score, lead, any(map(has_han_or_kana, refs)), flags)))


def _rules(flags: argparse.Namespace) -> ScoringRules:
    language = None if flags.language is None else parse_language(flags.language)
    if language and not flags.normalize:
        _log.warning("--language has no effect without --normalize")
    rules = ScoringRules.of(flags.normalize, language)
    if rules.follows_whisper and flags.tags == "keep":
        raise UserError("Whisper's rules for English drop tags. To keep them, omit --language.")
    return dataclasses.replace(rules, drops_tags=flags.tags == "drop") if flags.tags else rules


def _read_references(flags: argparse.Namespace) -> tuple[dict[str, str], dict[str, str]]:
    """Returns the references and their speakers, by id."""
    speakers: dict[str, str] = {}
    is_json = _transcript_files.holds_json_transcripts(flags.ref)
    if not is_json and _transcript_files.is_corpus(flags.ref):
        corpus = open_corpus(flags.ref, flags.allow_shell_commands)
        references = _transcript_files.transcripts_of(corpus)
        speakers = dict(zip(corpus.ids, corpus.speakers, strict=True))
    else:
        references = read_transcripts(path := as_path(flags.ref))
        if not is_json:
            _transcript_files.check_ids(path, references)
    if flags.utt2spk:
        speakers = read_transcripts(flags.utt2spk)
        _warn([id for id in references if not speakers.get(id)], f"are not in {flags.utt2spk}")
    return references, speakers


def _hint(
    rules: ScoringRules, refs: list[str], hyps: list[str], flags: argparse.Namespace
) -> str | None:
    """Returns advice if a flag that was not given would remove errors of form alone."""
    if rules.normalizes:
        return None if rules.language else language_hint([*refs, *hyps], "--language=")
    stride = len(refs) // _SAMPLE_ROWS + 1
    sample = [[text[:_SAMPLE_CHARACTERS] for text in each[::stride]] for each in (refs, hyps)]

    def rate_after(change: Callable[[str], str]) -> float:
        some_refs, some_hyps = (list(map(change, each)) for each in sample)
        return error_rate(some_refs, some_hyps, "mer")

    before = rate_after(rules.apply)
    if rate_after(lambda text: normalize(rules.apply(text))) < 0.9 * before:
        return "many of the errors are of case or punctuation alone: --normalize ignores them"
    if not flags.tags and rate_after(lambda text: TAG.sub(" ", text)) < 0.9 * before:
        return "many of the errors are tags such as [noise]: --tags=drop or --normalize drops them"
    return None


def _report(
    score: dict[str, Any], rate: Rate, with_mer: bool, flags: argparse.Namespace
) -> Iterator[str]:
    """Yields the lines of the report for people. `rate` is the one to lead with."""
    lines = {
        "wer": "WER {wer:.2%} ({substitutions} substitutions, {deletions} deletions and "
        "{insertions} insertions in {words} words)",
        "cer": "CER {cer:.2%}",
    } | (
        {"mer": "MER {mer:.2%} (each Chinese or Japanese character is a word)"} if with_mer else {}
    )
    yield from (line.format(**score) for line in (lines.pop(rate), *lines.values()))
    yield "95% interval of the {}: {:.2%} to {:.2%}".format(rate.upper(), *score["interval"])
    if score["confusions"]:
        yield "\nCommonest errors:"
    for each in score["confusions"]:
        ref, hyp = ("(space)" if x == " " else x or "(nothing)" for x in (each["ref"], each["hyp"]))
        yield f"{each['count']:7}  {ref} -> {hyp}"
    speakers = sorted(score["speakers"].items(), key=lambda item: -item[1][rate])
    if len(speakers) > 1:
        some = f" ({_SHOWN} of {len(speakers)}; --json has all)" if len(speakers) > _SHOWN else ""
        yield f"\nSpeakers, worst first{some}:"
        for name, own in speakers[:_SHOWN]:
            yield f"{own[rate]:7.2%}  {name} ({own['utterances']} utterances, {own['words']} words)"
    if other := score.get("comparison"):
        low, high = (100 * each for each in other["difference_interval"])
        yield f"\n{flags.other} has {rate.upper()} {other[rate]:.2%}."
        yield (
            f"That is {100 * other['difference']:+.2f} points (95% interval {low:+.2f} to "
            f"{high:+.2f}, p = {other['p_value']:.2g}), with fewer errors in "
            f"{other['better_utterances']} utterances and more in {other['worse_utterances']}."
        )
        better = flags.other if other["difference"] < 0 else flags.hyp
        yield f"{better} is better." if other["p_value"] < 0.05 else "It could be chance."


def _warn(ids: Collection[str], consequence: str) -> None:
    if ids:
        some = ", ".join(list(ids)[:5]) + (", ..." if len(ids) > 5 else "")
        _log.warning("%d utterances %s: %s", len(ids), consequence, some)
