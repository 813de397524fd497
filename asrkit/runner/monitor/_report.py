"""`report.html`: one page, with no script and nothing to fetch, made from the logdir's files."""

import base64
import heapq
from collections.abc import Iterator
from html import escape

from asrkit._base import file_io, text_files
from asrkit._base.file_io import AnyPath
from asrkit._scoring.rates import aligned
from asrkit._store.logdir import Logdir
from asrkit._store.multi_task import task_names
from asrkit._store.scores import Scores, read_values
from asrkit.core import RunParams
from asrkit.core._multi_task import MAIN
from asrkit.runner.config._jobs import ScoringJob
from asrkit.runner.monitor._charts import Series, chart
from asrkit.runner.monitor._summaries import read_metrics
from asrkit.runner.score._measures import headline

_WORST = 20
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2330; background: #fff;
  max-width: 980px; margin: 2em auto; padding: 0 1em; }
h1 { margin-bottom: 0; overflow-wrap: anywhere; } h2 { margin-top: 1.8em; font-size: 1.15em; }
.charts { display: grid; gap: 1em 2em;
  grid-template-columns: repeat(auto-fit, minmax(min(380px, 100%), 1fr)); }
figure { margin: 0 0 .6em; } figcaption { font-weight: 600; }
figcaption span { font-weight: 400; margin-left: .8em; } figcaption span::before { content: "● "; }
svg text { font-size: 12px; fill: #596273; text-anchor: middle; }
svg .up { text-anchor: end; dominant-baseline: middle; } .grid { stroke: #e3e6ec; }
polyline { fill: none; stroke: currentColor; stroke-width: 1.6; } circle { fill: currentColor; }
.c0 { color: #1f66c1; } .c1 { color: #c4570a; } .c2 { color: #1d7f55; } .c3 { color: #8a43b8; }
img { width: 100%; height: 160px; image-rendering: pixelated; }
table { border-collapse: collapse; width: 100%; }
th, td { text-align: left; vertical-align: top; padding: .35em .8em .35em 0;
  border-top: 1px solid #e3e6ec; } td { overflow-wrap: anywhere; } td:first-child { width: 22%; }
del { background: #fde0de; color: #9c1c12; } ins { background: #d9e9fd; color: #124a96; }
pre { background: #f5f6f9; padding: 1em; overflow-x: auto; }
"""


def write_report(p: RunParams, logdir: Logdir, newest: int) -> None:
    """Writes the page for a run whose latest checkpoint is that of the step `newest`."""
    best = int(read_values(logdir.best_file).get("step", newest))
    page = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{escape(p.model)}</title><style>{_STYLE}</style><h1>{escape(p.model)}</h1>",
        *_curves(p, logdir, newest, best),
        *_spectrograms(logdir),
        *_worst_utterances(logdir.dev_decoder, best, by_character=headline(p, MAIN).name == "cer"),
        f"<h2>Params</h2><pre>{escape(p.ToText())}</pre></html>\n",
    ]
    file_io.write_text(logdir.report_file, "\n".join(page))


def _curves(p: RunParams, logdir: Logdir, newest: int, best: int) -> Iterator[str]:
    lines = read_metrics(logdir.metrics_file)

    def trained(name: str) -> Series:
        return {line["step"]: line[name] for line in lines if name in line}

    facts, charts = [f"Step {newest:,} of {p.train.max_steps:,} is saved."], []
    for task in task_names(p):
        measure, prefix, of_task = headline(p, task), "", ""
        if task != MAIN:
            prefix, of_task = f"{task}/", f" of {task}"
        losses = _scored(logdir, measure.job._replace(kind="evaler"), "loss")
        losses = {"training": trained(f"{prefix}loss"), **losses}
        charts.append(chart(f"Loss{of_task}", losses, ".3g", log=True))
        label = measure.label[:1].upper() + measure.label[1:] + of_task
        scores = _scored(logdir, measure.job, measure.name)
        facts += [
            f"{dataset} {label} at step {best:,}: {series[best]:{measure.style}}."
            for dataset, series in scores.items()
            if best in series
        ]
        if measure.job.kind == "decoder":
            percents = {name: _percent(series) for name, series in scores.items()}
            charts.append(chart(f"{label} in %", percents, ".4g", log=True))
    if skipped := max(trained("skipped_steps").values(), default=0):
        facts.append(f"Steps that were not finite, and were skipped: {skipped:,}.")
    yield f'<p>{escape(" ".join(facts))}</p><div class="charts">'
    yield from charts
    rates = {name: trained(f"learning_rate_{name}") for name in p.train.groups}
    yield chart("Learning rate", {"other weights": trained("learning_rate"), **rates}, ".3g")
    yield chart("Speed, in audio seconds per second", {"": trained("audio_seconds_per_second")})
    yield "</div>"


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
    pictures = file_io.read_small_files(logdir.train, r"example-(before|after)\.png")
    if pictures:
        yield "<h2>A training utterance</h2>"
    for name in ("before", "after"):
        if picture := pictures.get(logdir.example_file(name).name):
            caption, data = f"{name.title()} augmentation", base64.b64encode(picture)
            image = f'<img alt="{caption}" src="data:image/png;base64,{data.decode()}">'
            yield f"<figure><figcaption>{caption}</figcaption>{image}</figure>"


def _worst_utterances(decoder: Scores, step: int, by_character: bool) -> Iterator[str]:
    if not (decoder.hypotheses_file(step).exists() and decoder.references_file.exists()):
        return
    hypotheses = _transcripts(decoder.hypotheses_file(step))
    pairs = {
        id: aligned(text, hypotheses.get(id, ""), by_character)
        for id, text in _transcripts(decoder.references_file).items()
    }
    errors = {id: sum(ref != hyp for ref, hyp in each) for id, each in pairs.items()}
    wrong = [id for id in errors if errors[id]]
    yield f"<h2>The worst utterances of Dev at step {step:,}</h2>"
    yield (
        f"<p>{len(wrong):,} of {len(pairs):,} have an error. The model missed "
        "<del>what is struck out</del>, and made up <ins>what is underlined</ins>.</p>"
        "<table><tr><th>Id<th>Errors<th>Transcript"
    )
    space = "" if by_character else " "
    for id in heapq.nlargest(_WORST, wrong, key=lambda id: (errors[id], -len(pairs[id]))):
        text = space.join(_marked(ref, hyp, space) for ref, hyp in pairs[id])
        yield f'<tr><td>{escape(id)}<td>{errors[id]}<td dir="auto">{text}'
    yield "</table>"


def _marked(ref: str, hyp: str, space: str) -> str:
    if ref == hyp:
        return escape(ref)
    marks = {"del": ref, "ins": hyp}
    return space.join(f"<{tag}>{escape(text)}</{tag}>" for tag, text in marks.items() if text)


def _transcripts(path: AnyPath) -> dict[str, str]:
    return dict(line.partition(" ")[::2] for _, line in text_files.read_lines(path))
