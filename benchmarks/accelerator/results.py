"""What both modes measure and print. It needs NumPy alone."""

import dataclasses
from typing import Any

import numpy as np

FLOPS_PER_AUDIO_SECOND = 6.4e9  # Of training librispeech.Conformer. See `host_cores`.
# The makers' figures for dense bfloat16, by a part of the name. The first that matches counts.
_PEAK_FLOPS = {
    "H100 PCIe": 756e12,
    "H100 NVL": 835e12,
    "H100": 989e12,
    "H200 NVL": 835e12,
    "H200": 989e12,
    "A100": 312e12,
    "L40S": 362e12,
    "TPU v4": 275e12,
    "TPU v5 lite": 197e12,
    "TPU v6 lite": 918e12,
}
# The most relative error in a loss and in a gradient. A GPU rounds float32 products to 10 bits.
_TOLERANCES = {"float32": (1e-3, 2e-2), "bfloat16": (2e-2, 0.2)}


@dataclasses.dataclass
class Report:
    """Two Markdown tables, and whether all is well."""

    heading: str
    agreements: list[tuple[str, ...]] = dataclasses.field(default_factory=list)
    figures: list[tuple[str, ...]] = dataclasses.field(default_factory=list)
    has_failed: bool = False

    def compare(self, name: str, precision: str, found: Any, expected: Any, on_tpu: bool) -> None:
        """Adds a row for a loss and a gradient beside the CPU's."""
        pairs = zip(found, expected, strict=True)
        errors = [float(np.linalg.norm(np.subtract(x, y)) / np.linalg.norm(y)) for x, y in pairs]
        limits = _TOLERANCES[
            "bfloat16" if on_tpu else precision
        ]  # A TPU multiplies in nothing else.
        verdict = self._verdict(bool(np.all(np.less(errors, limits))))
        self.agreements.append((name, precision, *(f"{x:.1e}" for x in errors), verdict))

    def add(self, name: str, value: str, is_good: bool | None = None) -> None:
        self.figures.append((name, value, "" if is_good is None else self._verdict(is_good)))

    def finish(self) -> int:
        """Prints the tables, and returns the exit status."""
        columns = ("Family", "Precision", "Error of the loss", "Of the gradient", "")
        print(self.heading)
        for titles, rows in ((columns, self.agreements), (("Figure", "", ""), self.figures)):
            print(
                "",
                *(f"| {' | '.join(x)} |" for x in (titles, ["---"] * len(titles), *rows)),
                sep="\n",
            )
        return int(self.has_failed)

    def _verdict(self, is_good: bool) -> str:
        self.has_failed |= not is_good
        return "ok" if is_good else "**FAILED**"


def share_of_peak(audio_rate: float, card: str, count: int = 1) -> str:
    """Returns the share of the cards' arithmetic that librispeech.Conformer uses."""
    peak = next((flops for name, flops in _PEAK_FLOPS.items() if name in card), None)
    rate = audio_rate * FLOPS_PER_AUDIO_SECOND / count
    return f"{rate / peak:.1%}" if peak else f"{rate / 1e12:.1f} TFLOP/s of an unknown peak"
