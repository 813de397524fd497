"""Line charts as inline SVG."""

import html
import math
from collections.abc import Callable, Mapping

import numpy as np

_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 420, 240, 66, 22, 12, 44
_MAX_POINTS = 400
_COLORS = {"Dev": 0, "Test": 1, "Guard": 2}  # The same in every chart.

Series = Mapping[int, float]  # By step.


def chart(
    title: str,
    axis: str,
    curves: Mapping[str, Series],
    style: str = "g",
    log: bool = False,
    chosen: int | None = None,
) -> str:
    """Returns an HTML figure with a line for each named curve, and a rule at the `chosen` step.

    `axis` labels the values, and `style` formats them. `log` asks for a log scale where they span
    a factor of 20.
    """
    title = html.escape(title)
    points = {name: _downsampled(series) for name, series in curves.items()}
    points = {name: each for name, each in points.items() if each}
    if not points:
        return f"<figure><figcaption>{title}</figcaption><p>None yet.</p></figure>"
    steps, values = zip(*(point for each in points.values() for point in each), strict=True)
    log = log and min(values) > 0 and max(values) > 20 * min(values)
    x_ticks = _ticks(0, max(steps), min_gap=1)
    y_ticks = _log_ticks(min(values), max(values)) if log else _ticks(min(*values, 0), max(values))
    x = _scale(x_ticks, _LEFT, _WIDTH - _RIGHT, float)
    y = _scale(y_ticks, _HEIGHT - _BOTTOM, _TOP, math.log if log else float)

    shapes, legend = [], []
    for tick in y_ticks:
        shapes.append(f'<path class="grid" d="M{_LEFT} {y(tick)}H{_WIDTH - _RIGHT}"/>')
        shapes.append(f'<text x="{_LEFT - 6}" y="{y(tick)}" class="up">{tick:{style}}</text>')
    shapes += [f'<text x="{x(tick)}" y="{_HEIGHT - 26}">{tick:,.0f}</text>' for tick in x_ticks]
    across, up = (_LEFT + _WIDTH - _RIGHT) // 2, (_TOP + _HEIGHT - _BOTTOM) // 2
    axis = html.escape(axis) + (" (log scale)" if log else "")
    shapes.append(f'<text class="axis" x="{across}" y="{_HEIGHT - 5}">Training step</text>')
    shapes.append(f'<text class="axis" transform="rotate(-90)" x="-{up}" y="13">{axis}</text>')
    if chosen is not None and chosen <= x_ticks[-1]:
        shapes.append(f'<path class="chosen" d="M{x(chosen)} {_TOP}V{_HEIGHT - _BOTTOM}"/>')
        legend.append(' <span class="chosen">chosen</span>')
    for number, (name, each) in enumerate(points.items()):
        line = " ".join(f"{x(step)},{y(value)}" for step, value in each)
        dots = "".join(
            f'<circle cx="{x(step)}" cy="{y(value)}" r="3">'
            f"<title>step {step:,.0f}: {value:{style}}</title></circle>"
            for step, value in (each if len(each) <= 40 else ())
        )
        color = f"c{_COLORS.get(name, number + len(_COLORS)) % 6}"
        dashed = " dashed" * (len(each) == 2)  # Such as Test, of which nothing between is known.
        shapes.append(f'<g class="{color}{dashed}"><polyline points="{line}"/>{dots}</g>')
        if name:
            legend.insert(number, f' <span class="{color}">{html.escape(name)}</span>')
    return (
        f"<figure><figcaption>{title}{''.join(legend)}</figcaption>"
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{title} by step">'
        f"{''.join(shapes)}</svg></figure>"
    )


def _downsampled(series: Series) -> list[tuple[float, float]]:
    """Returns a curve's finite (step, value) points, averaging neighbours if there are too many."""
    points = np.array([each for each in series.items() if math.isfinite(each[1])], float)
    parts = np.array_split(points, min(len(points), _MAX_POINTS)) if len(points) else []
    return [tuple(part.mean(axis=0)) for part in parts]


def _ticks(low: float, high: float, min_gap: float = 0) -> list[float]:
    """Returns about six round numbers that span the range."""
    span = high - low or 1
    unit = 10.0 ** math.floor(math.log10(span / 5))
    gap = max(next(unit * k for k in (1, 2, 5, 10) if span / (unit * k) <= 5), min_gap)
    return [gap * k for k in range(math.floor(low / gap), math.ceil((low + span) / gap) + 1)]


def _log_ticks(low: float, high: float) -> list[float]:
    """Returns the powers of ten that span the range."""
    return [10.0**k for k in range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)]


def _scale(
    ticks: list[float], start: float, end: float, warp: Callable[[float], float]
) -> Callable[[float], float]:
    """Returns the map from values to pixels that puts the outer ticks at `start` and `end`."""
    first, last = warp(ticks[0]), warp(ticks[-1])
    return lambda value: round(start + (end - start) * (warp(value) - first) / (last - first), 1)
