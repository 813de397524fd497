"""`report.html`: one page, with no script and nothing to fetch, made from the logdir's files."""

import base64
from collections.abc import Iterator
from html import escape

from asrkit._base import file_io
from asrkit._scoring.tallies import label_of
from asrkit._store.logdir import Logdir
from asrkit._store.multi_task import task_names
from asrkit._store.results import ScoredSet
from asrkit._store.scores import Scores, read_values
from asrkit.core import RunParams
from asrkit.core._multi_task import MAIN
from asrkit.runner.config._jobs import ScoringJob
from asrkit.runner.config._scoring import scoring_of
from asrkit.runner.monitor._breakdown import breakdown
from asrkit.runner.monitor._charts import Series, chart
from asrkit.runner.monitor._examples import Examples
from asrkit.runner.monitor._markup import STYLE, folded
from asrkit.runner.monitor._overview import overview
from asrkit.runner.monitor._summaries import read_metrics
from asrkit.runner.monitor._transcripts import Transcripts
from asrkit.runner.score._measures import guard_job, headline
from asrkit.runner.score._verdict import Verdict

_POLICY = "default-src 'none'; img-src data:; media-src data:; style-src 'unsafe-inline'"


def write_report(p: RunParams, logdir: Logdir, newest: int) -> None:
    """Writes the page for a run whose latest checkpoint is that of the step `newest`."""
    best, verdict = int(read_values(logdir.best_file).get("step", newest)), Verdict(p, logdir)
    # If nothing beat step 0, it still helps to see what the closest checkpoint changed.
    compared = best or verdict.closest_step()
    page = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{escape(p.model)}</title><style>{STYLE}</style><h1>{escape(p.model)}</h1>",
        *overview(p, logdir, verdict, newest, best),
        *_curves(p, logdir, best),
        *(part for name in task_names(p) for part in _errors(p, logdir, name, best, compared)),
        "<h2>Details</h2>",
        *(_spectrograms(logdir) if scoring_of(p).report_audio else ()),
        folded("Params", [f"<pre>{escape(p.ToText())}</pre>"]),
        "</html>\n",
    ]
    file_io.write_text(logdir.report_file, "\n".join(page))


def _errors(
    p: RunParams, logdir: Logdir, task_name: str, best: int, compared: int | None
) -> Iterator[str]:
    """Yields a task's tables and examples of Dev, and Test's tables."""
    measure, of_task = headline(p, task_name), f" of {task_name}" * (task_name != MAIN)
    dev, test = (
        ScoredSet(logdir.path / measure.job._replace(dataset=each).folder, measure.name)
        for each in ("dev", "test")
    )
    if not (after := Transcripts.of(dev, best)):
        return
    start, title = Transcripts.of(dev, 0), escape(f"Dev{of_task}")
    label = escape(label_of(after.measure))
    yield "<h2>Where the errors are</h2>"
    also = ", and before training. Red is worse than before" if start and best else ""
    yield f'<p class="note">The {label} on {title} at step {best:,}{also}.</p>'
    yield from breakdown(dev.rows, start if best else None, after)
    if tested := Transcripts.of(test, best):
        tables = breakdown(test.rows, Transcripts.of(test, 0) if best else None, tested)
        yield folded(escape(f"The same for Test{of_task}"), tables)
    examples = Examples(dev, scoring_of(p).report_audio)
    if start and (later := after if best else Transcripts.of(dev, compared)):
        for worse, word in ((True, "worse"), (False, "better")):
            yield f"<h2>What got {word} on {title}</h2>"
            yield from examples.changed(start, later, worse)
    yield f"<h2>The worst utterances of {title}</h2>"
    yield from examples.worst(after)


def _curves(p: RunParams, logdir: Logdir, best: int) -> Iterator[str]:
    lines = read_metrics(logdir.metrics_file)

    def trained(name: str) -> Series:
        return {line["step"]: line[name] for line in lines if name in line}

    yield "<h2>Training</h2>"
    if skipped := max(trained("skipped_steps").values(), default=0):
        yield f"<p>Steps that were not finite, and were skipped: {skipped:,}.</p>"
    yield '<div class="columns">'
    for task in task_names(p):
        measure, prefix, of_task = headline(p, task), "", ""
        if task != MAIN:
            prefix, of_task = f"{task}/", f" of {task}"
        if measure.job.kind == "decoder":
            label = measure.label[:1].upper() + measure.label[1:]
            scores = _scored(logdir, measure.job, measure.name)
            if (guard := guard_job(p)) and guard.task_name == measure.job.task_name:
                scores["Guard"] = Scores(logdir.path / guard.folder).history(measure.name)
            percents = {name: _percent(series) for name, series in scores.items()}
            yield chart(f"{label}{of_task} in %", f"{label}, %", percents, ".4g", True, best)
        losses = _scored(logdir, measure.job._replace(kind="evaler"), "loss")
        losses = {"training": trained(f"{prefix}loss"), **losses}
        yield chart(f"Loss{of_task}", "Loss", losses, ".3g", log=True)
    yield "</div>"
    rates = {name: trained(f"learning_rate_{name}") for name in p.train.groups}
    rates = {"other weights" * bool(rates): trained("learning_rate"), **rates}
    speed = {"": trained("audio_seconds_per_second")}
    charts = [
        chart("Learning rate", "Learning rate", rates, ".3g"),
        chart("Speed", "Audio seconds per second", speed),
    ]
    yield folded("Learning rate and speed", ['<div class="columns">', *charts, "</div>"])


def _scored(logdir: Logdir, job: ScoringJob, name: str) -> dict[str, Series]:
    """Returns one measure's history from the jobs of this kind and task, by dataset and search."""
    found: dict[str, Series] = {}
    jobs = logdir.all_scores()
    for dataset in ("dev", "test", "train"):
        own = job._replace(dataset=dataset).folder
        for scores in jobs:
            if (folder := scores.folder.name).partition("-")[0] == own:
                found[dataset.title() + folder.removeprefix(own)] = scores.history(name)
    return found


def _percent(series: Series) -> Series:
    return {step: 100 * value for step, value in series.items()}


def _spectrograms(logdir: Logdir) -> Iterator[str]:
    pictures, figures = file_io.read_small_files(logdir.train, r"example-(before|after)\.png"), []
    for name in ("before", "after"):
        if picture := pictures.get(logdir.example_file(name).name):
            caption, data = f"{name.title()} augmentation", base64.b64encode(picture)
            image = f'<img alt="{caption}" src="data:image/png;base64,{data.decode()}">'
            figures.append(f"<figure><figcaption>{caption}</figcaption>{image}</figure>")
    if figures:
        yield folded("The features of a training utterance: time across, frequency up", figures)
