"""The report's tables of where the errors are, and of what is mistaken for what."""

import collections
import heapq
from collections.abc import Iterator, Sequence
from html import escape

import numpy as np

from asrkit._scoring.confusion import Confusion
from asrkit._scoring.tallies import ACCURACY, label_of
from asrkit._store.about import MOST_VALUES, About, as_numbers
from asrkit.runner.monitor._markup import bar, counted, folded, isolated, table
from asrkit.runner.monitor._transcripts import Transcripts

_SHOWN, _MOST_GROUPS, _MOST_IN_MATRIX = 10, 200, 30
_NO_VALUE = "(none)"

Groups = dict[str, list[int]]  # Rows, by the group's name.


def breakdown(about: About, before: Transcripts | None, after: Transcripts) -> Iterator[str]:
    """Yields the errors by speaker, length and column, and the confusions."""
    if after.measure == ACCURACY:
        yield from _of_labels(before, after)
    yield '<div class="columns">'
    for title, (groups, is_ordered) in _groupings(about, after).items():
        if len(groups) > 1:
            yield f"<div><h3>By {isolated(title, 40)}</h3>"
            yield _by_group(groups, is_ordered, before, after) + "</div>"
    if after.confusions:
        yield f"<div><h3>Commonest confusions</h3>{_confusions(before, after)}</div>"
    yield "</div>"


def _groupings(about: About, after: Transcripts) -> dict[str, tuple[Groups, bool]]:
    """Returns each way to group the rows, and whether its groups have an order of their own."""
    found = {"speaker": (_by_value(about.speakers), False)}
    if about.seconds:
        found["length"] = _by_quartile(about.seconds, " s"), True
    else:
        found["length"] = _by_quartile([len(x.split()) for x in after.refs], " words"), True
    for name, values in about.columns.items():
        numbers, title = as_numbers(values), f"the column {name}" if name in found else name
        if numbers is None:
            found[title] = _by_value(values), False
        elif len(set(values)) > MOST_VALUES:
            found[title] = _by_quartile(numbers, ""), True
        else:
            keys, groups = np.nan_to_num(numbers, nan=np.inf), _by_value(values).items()
            found[title] = dict(sorted(groups, key=lambda group: keys[group[1][0]])), True
    return found


def _by_value(values: Sequence[str]) -> Groups:
    groups = collections.defaultdict(list)
    for row, value in enumerate(values):
        groups[value or _NO_VALUE].append(row)
    return groups


def _by_quartile(numbers: Sequence[float], unit: str) -> Groups:
    values, groups = np.array(numbers, float), Groups()
    if (known := np.isfinite(values)).any():
        edges = np.quantile(values[known], [0.25, 0.5, 0.75])
        quarters = np.where(known, np.searchsorted(edges, values), -1)
        for quarter in np.unique(quarters[known]):
            rows = np.flatnonzero(quarters == quarter)
            ends = (
                f"{x:.3g}" if abs(x) < 999 else f"{x:,.0f}" for x in np.sort(values[rows])[[0, -1]]
            )
            groups.setdefault(" to ".join(dict.fromkeys(ends)) + unit, []).extend(rows.tolist())
    return groups | ({} if known.all() else {_NO_VALUE: np.flatnonzero(~known).tolist()})


def _by_group(
    groups: Groups, is_ordered: bool, before: Transcripts | None, after: Transcripts
) -> str:
    values = {name: after.tally.value(rows) for name, rows in groups.items()}
    sign = -1 if after.measure == ACCURACY else 1
    names = list(groups) if is_ordered else sorted(groups, key=lambda name: -sign * values[name])
    largest, rows = max(values.values()), []
    for name in names[:_MOST_GROUPS]:
        earlier, figure = [], bar(values[name], largest)
        if before:
            was = before.tally.value(groups[name])
            earlier = [f"{was:.1%}"]
            if sign * (values[name] - was) > 0:
                figure = f'<span class="bad" title="worse than before">{figure}</span>'
        rows.append([isolated(name, 20), f"{len(groups[name]):,}", *earlier, figure])
    label = label_of(after.measure)
    figures = ["Before", "After"] if before else [label[0].upper() + label[1:]]
    return _long_table(["" if is_ordered else "Worst first", "Clips", *figures], rows, len(names))


def _long_table(headings: Sequence[str], rows: Sequence[Sequence[object]], total: int) -> str:
    """Shows the first rows, and folds the others away."""
    if len(rows) <= MOST_VALUES:
        return table(headings, rows)
    summary = f"{len(rows) - _SHOWN} more" + f", of {total:,} in all" * (total > len(rows))
    return table(headings, rows[:_SHOWN]) + folded(summary, [table(headings, rows[_SHOWN:])])


def _confusions(before: Transcripts | None, after: Transcripts) -> str:
    def shown(unit: str) -> str:
        return (
            isolated(unit, 30)
            if unit.strip()
            else f"<small>{'space' if unit else 'nothing'}</small>"
        )

    commonest = heapq.nsmallest(_SHOWN, after.confusions.items(), key=lambda x: (-x[1], x[0]))
    rows = [
        [f"{shown(ref)} → {shown(hyp)}", *([before.confusions[ref, hyp]] if before else []), count]
        for (ref, hyp), count in commonest
    ]
    return table(["Reference → model", *(["Before", "After"] if before else ["Times"])], rows)


def _of_labels(before: Transcripts | None, after: Transcripts) -> Iterator[str]:
    """Yields a classifier's confusion matrix, and the figures for each label."""
    confusion, earlier = (x and Confusion(x.refs, x.hyps) for x in (after, before))
    assert confusion
    labels = sorted(confusion.labels, key=lambda label: confusion.scores_of(label)["f1"])
    yield "<h3>Confusion matrix</h3>"
    if len(labels) > _MOST_IN_MATRIX:
        yield f'<p class="note">The {_MOST_IN_MATRIX} worst of {counted(len(labels), "label")}.</p>'
    yield _matrix(confusion, sorted(labels[:_MOST_IN_MATRIX]))
    rows = []
    for label in labels[:_MOST_GROUPS]:
        figures = [f"{each:.1%}" for each in confusion.scores_of(label).values()]
        if earlier:
            is_known = label in earlier.labels
            figures.append(f"{earlier.scores_of(label)['f1']:.1%}" if is_known else "")
        rows.append([isolated(label, 30), f"{confusion.true[label]:,}", *figures])
    headings = ["Worst first", "Clips", "Precision", "Recall", "F1", *["F1 before"] * bool(earlier)]
    yield f"<br><h3>By label</h3>{_long_table(headings, rows, len(labels))}<br>"


def _matrix(confusion: Confusion, labels: Sequence[str]) -> str:
    def cell(true: str, predicted: str) -> str:
        if not (count := confusion.pairs[true, predicted]):
            return "<td>"
        color = "31 102 193" if true == predicted else "214 60 45"
        shade = 0.12 + 0.5 * count / confusion.true[true]
        title = escape(f"{true[:30]} → {predicted[:30]}")
        return f'<td style="background:rgb({color}/{shade:.2f})" title="{title}">{count:,}'

    turned = " turned" * (max(map(len, labels)) > 4)
    head = "".join(f"<th>{isolated(label, 20)}" for label in labels)
    body = "".join(
        f"\n<tr><td>{isolated(true, 20)}{''.join(cell(true, each) for each in labels)}"
        for true in labels
    )
    return (
        '<p class="note">A row is the true label, and a column is the predicted one.</p>'
        f'<div class="wide"><table class="matrix{turned}"><tr><th>{head}{body}</table></div>'
    )
