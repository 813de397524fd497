"""Runs the steps that dump.py wrote, on a machine that has JAX and no TensorFlow."""

import importlib.util
import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.accelerator.results import Report, share_of_peak

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch needs the card too.
import jax
from jax.extend import backend, mlir
from jaxlib import _jax


class DumpedStep:
    """A step, compiled for JAX's first device, with its arguments there."""

    def __init__(self, file: Path) -> None:
        saved, self.device = np.load(file), jax.devices()[0]
        self.about = json.loads(str(saved["about"]))
        self.arrays = [saved[f"arr_{at}"] for at in range(len(saved) - 2)]
        random = np.random.default_rng(0)
        drawn = [random.normal(0, 0.03, x).astype(np.float32) for x in self.about["shapes"]]
        with jax.enable_x64():  # For the seed.
            self._arguments = [jax.device_put(x, self.device) for x in self.arrays + drawn]
        self.program = self.device.client.compile_and_load(
            mlir.hlo_to_stablehlo(saved["hlo"].tobytes()),
            _jax.DeviceList((self.device,)),
            backend.get_compile_options(1, 1),
        )

    def __call__(self) -> tuple[Any, Any]:
        """Returns the loss and the gradient, once the device has them."""
        results = self.program.execute_sharded(self._arguments)
        loss, gradient, *sums = (x for (x,) in results.disassemble_into_single_device_arrays())
        for place, each in zip(self.about["sums"], sums, strict=True):  # It took their memory.
            self._arguments[place] = each
        return loss, gradient.block_until_ready()


def median_seconds(run: Callable[[], object]) -> float:
    """Times five calls or three seconds of them, whichever is more, after two that warm up."""
    seconds: list[float] = []
    while len(seconds) < 7 or sum(seconds[2:]) < 3:
        began = time.perf_counter()
        run()
        seconds.append(time.perf_counter() - began)
    return float(np.median(seconds[2:]))


def time_step(report: Report, step: DumpedStep) -> None:
    (features, lengths, *_), (recipe, blocks) = (
        step.arrays,
        map(step.about.get, ("recipe", "blocks")),
    )
    audio, is_cpu = lengths.sum() / 100, step.device.platform == "cpu"
    rate = audio / median_seconds(step)
    name = f"{recipe} of {blocks} blocks, on {len(features)} x {features.shape[1] / 100:g} s"
    report.add(f"{name}: seconds of audio a second", f"{rate:,.1f}")
    memory = step.program.get_compiled_memory_stats()
    size = memory.temp_size_in_bytes + memory.argument_size_in_bytes
    report.add("its memory", f"{size / 1e9:.2f} GB")
    if recipe == "librispeech.Conformer" and not is_cpu:
        report.add("its share of the peak", share_of_peak(rate, step.device.device_kind))
    if recipe == "librispeech.ConformerCtc" and importlib.util.find_spec("torch"):
        from benchmarks.accelerator import peer

        if found := peer.step_on(step.device.platform, step.arrays[:4], blocks):
            theirs = audio / median_seconds(found)
            report.add(
                f"the same in {peer.NAME}",
                f"{theirs:,.1f}: asrkit has {rate / theirs:.2f} times that",
            )
        else:
            report.add("the same in PyTorch", "not timed: this PyTorch cannot use the device")


def main(folder: Path) -> int:
    if not (files := sorted(folder.glob("compared-*.npz"))):
        sys.exit(f"{folder} has no steps. `make accelerator-steps` writes them, with TensorFlow.")
    device = jax.devices()[0]
    where = (
        "the CPU, since JAX has no accelerator" if device.platform == "cpu" else device.device_kind
    )
    report = Report(f"asrkit's compiled steps in JAX {jax.__version__}, on {where}")
    for step in map(DumpedStep, files):
        expected = np.load(folder / f"reference-{step.about['recipe']}.npz")
        pair, on_tpu = (expected["loss"], expected["gradient"]), device.platform == "tpu"
        report.compare(str(expected["name"]), step.about["precision"], step(), pair, on_tpu)
    size = "cpu" if device.platform == "cpu" else "accelerator"
    for file in sorted(folder.glob(f"timed-{size}-*.npz")):
        time_step(report, DumpedStep(file))
    report.add("input wait", "none: the batch is on the device, and there is no update")
    return report.finish()


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
