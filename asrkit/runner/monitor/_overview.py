"""The top of the report: the verdict, each set's score before and after, and what was trained."""

import json
import re
from collections.abc import Iterator
from html import escape

from asrkit._base import file_io
from asrkit._scoring.tallies import label_of
from asrkit._store.about import About
from asrkit._store.logdir import Logdir
from asrkit._store.multi_task import task_names
from asrkit._store.results import Result, result_of, scored_sets
from asrkit.core import RunParams
from asrkit.runner.config._scoring import scoring_of
from asrkit.runner.monitor._markup import counted, isolated
from asrkit.runner.score._measures import headline
from asrkit.runner.score._verdict import Verdict, significance

_ROLES = {"Dev": "chooses the checkpoint", "Test": "plays no part in that", "Guard": "may veto it"}
_MEANINGS = {
    "wer": "WER is the word error rate: wrong, missed and added words, per word of the reference.",
    "cer": "CER is the character error rate: wrong, missed and added characters, per character.",
    "mer": "MER is the mixed error rate: errors per word, where a Han character or a kana is one.",
}


def overview(
    p: RunParams, logdir: Logdir, verdict: Verdict, newest: int, best: int
) -> Iterator[str]:
    is_over = newest >= p.train.max_steps or logdir.stop_requested(p.train.early_stop_steps)
    cards, results = [], []
    for name in task_names(p):
        measure = headline(p, name)
        for dataset, scored in scored_sets(logdir.path, measure.job.task_name).items():
            if best in scored.history and (dataset != "guard" or scoring_of(p).guard_corpus):
                result = result_of(dataset, scored, best)
                style = ".4g" if result.measure == "loss" else measure.style
                cards.append(_card(result, scored.about, measure.job.task_name, style, best))
                results += [result] * (measure == headline(p))
    if verdict.has_start:
        is_gain = bool(best) and not any(_is_loss(each) for each in results)
        yield f'<div class="verdict{" gain" * is_gain}">'
        sentences = [_in_short(results, best, is_over, headline(p).style), *verdict.reasons()]
        yield "".join(f"<p>{escape(each)}</p>" for each in sentences) + "</div>"
    yield f'<div class="cards">{"".join(cards)}</div>'
    progress = "finished" if newest >= p.train.max_steps else "stopped early" if is_over else ""
    facts = {
        **_origins(p, logdir),
        "Steps": f"{newest:,} of {p.train.max_steps:,}, {progress or 'so far'}",
        "Chosen checkpoint": f"step {best:,}" if best else "step 0, the starting model",
    }
    if any(each.is_normalized for each in results):
        facts["Scores"] = "ignore case and punctuation"
    items = "".join(f"<div><dt>{name}<dd>{text}</div>" for name, text in facts.items())
    yield f'<dl class="facts">{items}</dl>'
    measures = {each.measure for each in results}
    if meanings := [text for name, text in _MEANINGS.items() if name in measures]:
        yield f"<p><small>{' '.join(meanings)} Lower is better.</small></p>"


def _is_loss(result: Result) -> bool:
    return result.dataset == "Test" and result.before is not None and not result.is_gain


def _in_short(results: list[Result], best: int, is_over: bool, style: str) -> str:
    """Returns the one sentence to read. It gives Test's figures, once there are any."""
    known = [x for x in results if x.before is not None and x.dataset != "Guard"]
    if not (best and known):
        found = "found nothing better" if is_over else "has found nothing better so far"
        return f"Training {found}, so the model that loads is the starting one."
    result = known[-1]
    return (
        f"Training took the {label_of(result.measure)} on {result.dataset} from "
        f"{result.before:{style}} to {result.after:{style}}. {significance(result, briefly=True)}"
    )


def _card(result: Result, about: About, task_name: str | None, style: str, best: int) -> str:
    title = f"{result.dataset} {label_of(result.measure)}" + f" of {task_name}" * bool(task_name)
    figure, notes = f"{result.after:{style}}", []
    if result.before is not None and best:
        figure = f"<span>{result.before:{style}} →</span> {figure}"
        notes = [significance(result, briefly=True)]
        if result.paired and result.before != result.after:
            notes.append(f"<br><small>{escape(result.paired.describe())}</small>")
        if result.before != result.after and result.before and not result.higher_is_better:
            change = abs(result.after - result.before) / abs(result.before)
            kind, word = ("good", "lower") if result.is_gain else ("bad", "higher")
            notes.insert(0, f'<strong class="{kind}">{change:.0%} {word}.</strong>')
    elif result.before is not None:
        notes = ["Before and after."]
    size = _size(about) if about.hours else counted(about.utterances, "utterance")
    source = f"{isolated(about.corpus, 80)}: " * bool(about.corpus)
    return (
        f'<div class="card"><h3>{escape(title)} <small>{_ROLES[result.dataset]}</small></h3>'
        f'<p class="figure">{figure}</p><p>{" ".join(notes)}</p>'
        f"<p><small>{source}{size}</small></p></div>"
    )


def _size(about: About) -> str:
    speakers = f", {counted(about.num_speakers, 'speaker')}" * bool(about.num_speakers)
    return f"{_duration(about.hours)}, {counted(about.utterances, 'utterance')}{speakers}"


def _duration(hours: float) -> str:
    if hours < 0.1:
        return f"{hours * 60:.1f} minutes" if hours > 0.03 else f"{hours * 3600:.0f} seconds"
    return f"{hours:,.{2 if hours < 1 else 1 if hours < 100 else 0}f} hours"


def _origins(p: RunParams, logdir: Logdir) -> dict[str, str]:
    """Returns what the logdir tells of the corpus and the model, as HTML."""
    facts: dict[str, str] = {}
    if about := About.load(logdir.about_file):
        facts |= {"Corpus": isolated(about.corpus, 120), "Trained on": _size(about)}
    elif hours := re.search(
        rb'"hours": ([\d.e-]+)', file_io.read_if_present(logdir.facts_file) or b""
    ):
        facts["Corpus"] = _duration(json.loads(hours[1]))
    analysis = file_io.read_if_present(logdir.analysis_file) or b""
    if total := re.search(rb"^total +([\d,]+)", analysis, re.MULTILINE):
        count = int(total[1].replace(b",", b""))
        size = f"{count / 1e6:,.1f} million" if count >= 1e6 else f"{count:,}"
        facts["Model"] = f"{size} parameters"
    if p.train.init_from:
        facts["Started from"] = isolated(p.train.init_from, 120)
    return facts
