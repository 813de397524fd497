"""A classifier's confusion matrix, and the scores that follow from it."""

import collections
from collections.abc import Sequence

_NONE = "(none)"  # For a clip that could not be read.


class Confusion:
    """Counts how often each true label was given each predicted label."""

    def __init__(self, references: Sequence[str], hypotheses: Sequence[str]) -> None:
        true, predicted = ([text or _NONE for text in each] for each in (references, hypotheses))
        self.pairs = collections.Counter(zip(true, predicted, strict=True))
        self.true, self._predicted = collections.Counter(true), collections.Counter(predicted)
        self.labels = sorted(self.true | self._predicted)

    def figures(self) -> dict[str, float]:
        """Returns the accuracy, each label's scores, and the matrix's cells that are not 0."""
        right = sum(self.pairs[label, label] for label in self.labels if label != _NONE)
        figures = {"accuracy": right / max(self.true.total(), 1)}
        for label in self.labels:
            figures |= {f"{name}/{label}": value for name, value in self.scores_of(label).items()}
        return figures | {f"confusion/{a}/{b}": n for (a, b), n in sorted(self.pairs.items())}

    def table(self) -> str:
        """Returns the matrix as text, with a row for each true label."""
        rows = [["true \\ predicted", *self.labels, "precision", "recall", "f1"]]
        for label in self.labels:
            counts = (str(self.pairs[label, other] or ".") for other in self.labels)
            rows.append(
                [label, *counts, *(f"{each:.1%}" for each in self.scores_of(label).values())]
            )
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.rjust, row, widths)) for row in rows)

    def scores_of(self, label: str) -> dict[str, float]:
        """Returns a label's precision, recall and F1. Each is 0 where it is undefined."""
        right = self.pairs[label, label]
        true, predicted = self.true[label], self._predicted[label]
        return {
            "precision": right / max(predicted, 1),
            "recall": right / max(true, 1),
            "f1": 2 * right / (true + predicted),
        }
