"""`asrkit compare`: runs' scores and differing Params side by side. It needs no TensorFlow."""

import argparse
import json
from collections.abc import Iterator, Sequence
from typing import Any

from asrkit._base import text_files
from asrkit._base.errors import UserError
from asrkit._base.file_io import AnyPath
from asrkit._base.versions import require_known_version
from asrkit._scoring.comparable import ScoringRules
from asrkit._scoring.paired import PairedTest
from asrkit._scoring.tallies import ACCURACY, MEASURES, Tally, label_of
from asrkit._store.results import SCORED, ScoredSet, chosen_step, scored_sets
from asrkit.cli import _process
from asrkit.hyperparams._syntax import entries

_WIDEST = 40  # Characters of a value in the table. --json has it whole.


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", type=_process.path, nargs="+", metavar="RUN", help="a logdir")
    parser.add_argument("--json", action="store_true", help="print the comparison as JSON")
    parser.add_argument(
        "--model_task_name", metavar="NAME", help="of runs with several tasks, the one to compare"
    )


def run(flags: argparse.Namespace) -> None:
    task_name = None if flags.model_task_name == "main" else flags.model_task_name
    runs = [_Run(path, task_name) for path in flags.runs]
    keys = sorted({key for each in runs for key in each.params})
    values = {key: [each.params.get(key) for each in runs] for key in keys}
    found = {
        "runs": [each.summary() for each in runs],
        "comparisons": [each for dataset in SCORED for each in _comparisons(runs, dataset)],
        "params": {key: own for key, own in values.items() if len(set(own)) > 1},
    }
    print(json.dumps(found, ensure_ascii=False) if flags.json else "\n".join(_report(found)))


class _Run:
    """A logdir's Params as text, and its sets that are scored at the chosen checkpoint."""

    def __init__(self, path: AnyPath, task_name: str | None) -> None:
        file = path / "control" / "params.txt"
        if not file.exists():
            raise UserError(f"there is no run in {path}: it has no control/params.txt")
        try:
            self.params = {each.key: each.value for each in entries(text_files.read_text(file))}
        except UserError as error:
            raise UserError(f"{file}: {error}") from None
        require_known_version(self.params.get("version", "1"), 1, file)
        if task_name and f"other_tasks.{task_name}.task" not in self.params:
            raise UserError(f"--model_task_name: the run in {path} has no task {task_name}")
        sets = scored_sets(path, task_name)
        self.name, self.step = str(path), chosen_step(path, list(sets.values()))
        self.sets = {name: each for name, each in sets.items() if self.step in each.history}

    def summary(self) -> dict[str, Any]:
        scores = {
            name: {
                "corpus": each.about.corpus,
                "utterances": each.about.utterances,
                "measure": each.measure,
                "normalized": each.about.is_normalized,
                "before": each.history.get(0),
                "value": each.history[self.step or 0],
            }
            for name, each in self.sets.items()
        }
        return {"run": self.name, "step": self.step, "scores": scores}


def _comparisons(runs: Sequence[_Run], dataset: str) -> Iterator[dict[str, Any]]:
    """Compares each run with the first that has the same utterances, or else says it has none."""
    scored = [at for at, each in enumerate(runs) if dataset in each.sets]
    digests = {at: runs[at].sets[dataset].files.digest() for at in scored}
    for at in scored[1:]:
        first = next((x for x in scored if x < at and digests[x] == (digests[at] or "")), None)
        pair = {"dataset": dataset, "run": at, "against": scored[0] if first is None else first}
        if first is None:
            yield pair | _incomparable("they were scored on different utterances or transcripts")
        else:
            yield pair | _difference(runs[first], runs[at], dataset)


def _difference(first: _Run, second: _Run, dataset: str) -> dict[str, Any]:
    """Returns how two runs differ on a set that they share, scored again if their rules differ."""
    sets, steps = (first.sets[dataset], second.sets[dataset]), (first.step or 0, second.step or 0)
    is_alike = len({(x.measure, _effective_rules(x), *x.references) for x in sets}) == 1
    values = [each.history[step] for each, step in zip(sets, steps, strict=True)]
    tallies = [each.tally(step) for each, step in zip(sets, steps, strict=True)]
    if not is_alike:
        if not (rescored := _rescored(sets, steps)):
            return _incomparable("their measures or their forms of the references differ")
        tallies, values = [*rescored], [each.value() for each in rescored]
    test = tallies[0] and tallies[1] and sets[0].tested(tallies[0], tallies[1])
    return {
        "comparable": True,
        "measure": sets[0].measure,
        "rescored": not is_alike,
        "values": values,
        "difference": values[1] - values[0],
        "better": (values[1] > values[0]) == sets[0].about.higher_is_better
        and values[1] != values[0],
        **(test._asdict() if test else dict.fromkeys(PairedTest._fields)),
        "beyond_chance": test and test.is_beyond_chance,
    }


def _effective_rules(scored: ScoredSet) -> ScoringRules:
    return scored.rules if scored.rules.normalizes else ScoringRules()


def _rescored(sets: Sequence[ScoredSet], steps: Sequence[int]) -> list[Tally]:
    """Counts errors by the first set's measure, without case and punctuation, if that is fair."""
    measures = [each.measure for each in sets]
    rules = ScoringRules.of(True, sets[0].about.language or sets[1].about.language)
    references = [each.references for each in sets]
    hypotheses = [each.hypotheses(step) for each, step in zip(sets, steps, strict=True)]
    if (
        not set(measures) <= set(MEASURES)
        or measures.count(ACCURACY) == 1
        or len({tuple(map(rules.apply, each)) for each in references}) > 1
        or not all(hypotheses)
    ):
        return []
    pairs = zip(references, hypotheses, strict=True)
    return [Tally.of(refs, hyps or [], measures[0], rules) for refs, hyps in pairs]


def _incomparable(reason: str) -> dict[str, Any]:
    return {"comparable": False, "reason": reason}


def _report(found: dict[str, Any]) -> Iterator[str]:
    runs = found["runs"]
    yield from (f"[{at + 1}] {each['run']}" for at, each in enumerate(runs))
    rows = [["", *(f"[{at + 1}]" for at in range(len(runs)))]]
    rows.append(["Chosen step", *(_or_dash(each["step"], ",") for each in runs)])
    for dataset in SCORED:
        scores: list[Any] = [each["scores"].get(dataset, {}) for each in runs]
        for measure in dict.fromkeys(each["measure"] for each in scores if each):
            own: list[Any] = [each if each.get("measure") == measure else {} for each in scores]
            title, style = f"{dataset.title()} {label_of(measure)}", _style(measure)
            rows.append([title, *(_or_dash(each.get("value"), style) for each in own)])
            if any(each.get("before") is not None for each in own):
                rows.append(["  at step 0", *(_or_dash(each.get("before"), style) for each in own)])
            rows.append(["  utterances", *(_or_dash(each.get("utterances"), ",") for each in own)])
    yield from ["", *_aligned(rows)]
    if found["comparisons"]:
        yield from ["", *map(_sentence, found["comparisons"])]
    elif len(runs) > 1:
        yield "\nNo two of these runs have scores of Dev, or of Test, to compare."
    if params := found["params"]:
        texts = [[key, *(_or_dash(each, "") for each in own)] for key, own in params.items()]
        yield from ["", *_aligned([["Params that differ", *rows[0][1:]], *texts])]
    elif len(runs) > 1:
        yield "\nThe Params are the same."


def _sentence(pair: dict[str, Any]) -> str:
    run, against = f"[{pair['run'] + 1}]", f"[{pair['against'] + 1}]"
    start = f"{pair['dataset'].title()}: {run}"
    if not pair["comparable"]:
        return f"{start} cannot be compared with {against}: {pair['reason']}."
    (theirs, own), style = pair["values"], _style(pair["measure"])
    how = ", both scored again without case and punctuation" * pair["rescored"]
    figures = f"{start} has {label_of(pair['measure'])} {own:{style}}"
    if own == theirs:
        return f"{figures}, the same as {against}{how}."
    figures += f" against {theirs:{style}} for {against}{how}."
    if pair["p_value"] is None:
        return f"{figures} This measure has no test for chance."
    evidence = PairedTest(*(pair[name] for name in PairedTest._fields)).describe()
    if not pair["beyond_chance"]:
        return f"{figures} That could be chance ({evidence})."
    return f"{figures} {run if pair['better'] else against} is better, beyond chance ({evidence})."


def _style(measure: str) -> str:
    return ".2%" if measure in MEASURES else ".4g"


def _or_dash(value: object, style: str) -> str:
    text = "-" if value is None else format(value, style)
    return text if len(text) <= _WIDEST else f"{text[:12]}...{text[15 - _WIDEST :]}"


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
