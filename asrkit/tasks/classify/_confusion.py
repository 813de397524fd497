"""How often each label was taken for each other."""

import collections
from collections.abc import Sequence

_NONE = "(none)"  # For a clip that could not be read.


class Confusion:
    def __init__(self, references: Sequence[str], hypotheses: Sequence[str]) -> None:
        said, heard = ([text or _NONE for text in each] for each in (references, hypotheses))
        self._pairs = collections.Counter(zip(said, heard, strict=True))
        self._said, self._heard = collections.Counter(said), collections.Counter(heard)
        self.labels = sorted(self._said | self._heard)

    def figures(self) -> dict[str, float]:
        """Of the matrix, only the cells that are not 0."""
        right = sum(self._pairs[label, label] for label in self.labels if label != _NONE)
        figures = {"accuracy": right / max(self._said.total(), 1)}
        for label in self.labels:
            figures |= {f"{name}/{label}": value for name, value in self._of(label).items()}
        return figures | {f"confusion/{a}/{b}": n for (a, b), n in sorted(self._pairs.items())}

    def table(self) -> str:
        rows = [["true \\ heard", *self.labels, "precision", "recall", "f1"]]
        for label in self.labels:
            counts = (str(self._pairs[label, other] or ".") for other in self.labels)
            rows.append([label, *counts, *(f"{each:.1%}" for each in self._of(label).values())])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.rjust, row, widths)) for row in rows)

    def _of(self, label: str) -> dict[str, float]:
        """A share of nothing is 0."""
        right, said, heard = self._pairs[label, label], self._said[label], self._heard[label]
        return {
            "precision": right / max(heard, 1),
            "recall": right / max(said, 1),
            "f1": 2 * right / (said + heard),
        }
