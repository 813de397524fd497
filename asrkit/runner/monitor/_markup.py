"""The report's style sheet, and the pieces of HTML that its sections share."""

from collections.abc import Iterable, Sequence
from html import escape

STYLE = """
* { box-sizing: border-box; }
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2330; background: #fff;
  max-width: 1000px; margin: 2em auto; padding: 0 1em; overflow-wrap: anywhere; }
h1 { margin: 0; font-size: 1.7em; line-height: 1.2; }
h2 { margin: 2em 0 .5em; font-size: 1.25em; border-bottom: 1px solid #e3e6ec; }
h3, figcaption { margin: 0 0 .2em; font-size: 1em; font-weight: 600; }
p { margin: .5em 0; } small, dt, th, .note { color: #596273; font-weight: 400; }
.verdict { margin: 1em 0; padding: .6em 1em; border-left: 4px solid #b7791f; background: #fdf6e7; }
.verdict.gain { border-color: #1d7f55; background: #ebf7f0; }
.verdict p:first-child { font-size: 1.15em; font-weight: 600; }
.cards, .columns, .facts { display: grid; gap: 1.2em 2em; align-items: start;
  grid-template-columns: repeat(auto-fit, minmax(min(380px, 100%), 1fr)); }
.cards { grid-template-columns: repeat(auto-fit, minmax(min(260px, 100%), 1fr)); gap: .8em;
  align-items: stretch; margin: 1em 0; }
.card { border: 1px solid #d5dae3; border-radius: 8px; padding: .8em 1em; }
.card p { margin: .2em 0; } .figure { font-size: 1.6em; font-weight: 600; white-space: nowrap; }
.figure span { color: #596273; font-weight: 400; }
.facts { grid-template-columns: repeat(4, 1fr); gap: .6em 1.5em; }
dd { margin: 0; } .facts dt { font-size: .87em; }
.good { color: #17693f; } .bad { color: #b3261e; }
figure { margin: 0; } figcaption span { font-weight: 400; margin-left: .6em; white-space: nowrap; }
figcaption span::before { content: "● "; } figcaption .chosen::before { content: "¦ "; }
svg { max-width: 520px; } svg text { font-size: 12px; fill: #596273; text-anchor: middle; }
svg .up { text-anchor: end; dominant-baseline: middle; } .grid { stroke: #e3e6ec; }
svg .axis { font-size: 13px; fill: #1c2330; }
.chosen { stroke: #596273; stroke-dasharray: 4 3; color: #596273; }
polyline { fill: none; stroke: currentColor; stroke-width: 1.6; } circle { fill: currentColor; }
.c0 { color: #1f66c1; } .c1 { color: #c4570a; } .c2 { color: #1d7f55; } .c3 { color: #596273; }
.c4 { color: #8a43b8; } .c5 { color: #0e8292; }
img { width: 100%; height: 160px; image-rendering: pixelated; }
.wide { overflow-x: auto; } table { border-collapse: collapse; width: 100%; font-size: .93em; }
th, td { padding: .25em 0 .25em .7em; border-bottom: 1px solid #eceef3; text-align: right;
  white-space: nowrap; font-variant-numeric: tabular-nums; }
th:first-child, td:first-child { padding-left: 0; text-align: left; white-space: normal;
  min-width: 5em; }
.bar { display: inline-block; width: 64px; height: .7em; margin-right: .4em;
  background: linear-gradient(to left, #7fa9e0 var(--share), #0000 0); }
.bar + em { display: inline-block; min-width: 3.5em; font-style: normal; }
.dashed polyline { stroke-dasharray: 2 4; }
.matrix { width: auto; } .matrix th, .matrix td { padding: .3em .45em; text-align: center; }
.matrix td { min-width: 2.3em; border: 1px solid #eceef3; }
.matrix tr > :first-child { text-align: right; position: sticky; left: 0; background: #fff;
  white-space: nowrap; }
.matrix th { vertical-align: bottom; } .matrix.turned th bdi { writing-mode: vertical-rl; }
.example { padding: .7em 0; border-bottom: 1px solid #eceef3; break-inside: avoid; }
.example header { display: flex; flex-wrap: wrap; gap: .3em 1em; align-items: center;
  justify-content: space-between; }
.example dl { display: grid; grid-template-columns: 5.2em 1fr; gap: .15em .6em; margin: .4em 0 0; }
.example dt { font-size: .87em; line-height: 1.72; } audio { height: 36px; width: 300px; }
del, ins { text-decoration: none; border-radius: 3px; }
del { background: #d9e9fd; color: #124a96; }
ins { background: #fde0de; color: #9c1c12; }
details { margin: .8em 0; } summary { cursor: pointer; color: #1f66c1; padding: .2em 0; }
pre { background: #f5f6f9; padding: 1em; overflow-x: auto; font-size: .87em; }
@media (max-width: 480px) { body { margin: 1em auto; } h1 { font-size: 1.4em; }
  audio { width: 100%; } .bar { width: 30px; }
  .matrix { font-size: .75em; } .matrix th, .matrix td { padding: .3em .2em; min-width: 2em; }
  .example dl { display: block; } .example dt { margin-top: .3em; line-height: 1.2; } }
@media (max-width: 720px) { .facts { grid-template-columns: 1fr 1fr; } }
@media print { audio { display: none; } * { print-color-adjust: exact; } }
"""


def isolated(text: str, most: int = 200) -> str:
    """Returns a user's text, escaped and cut to `most` characters, in its own direction."""
    return f"<bdi>{escape(text if len(text) <= most else text[: most - 1] + '…')}</bdi>"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def bar(value: float, largest: float) -> str:
    """Returns a fraction as a percentage, after a bar that is full at `largest`."""
    share = min(max(value / (largest or 1), 0), 1)
    return f'<span class="bar" style="--share:{share:.0%}"></span><em>{value:.1%}</em>'


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Returns a table of cells that are HTML already."""
    body = "".join("\n<tr>" + "".join(f"<td>{cell}" for cell in row) for row in rows)
    head = "".join(f"<th>{each}" for each in headings)
    return f'<div class="wide"><table><tr>{head}{body}</table></div>'


def folded(summary: str, parts: Iterable[str]) -> str:
    return f"<details><summary>{summary}</summary>{''.join(parts)}</details>"
