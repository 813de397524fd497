"""Runs the steps that dump.py wrote, on a machine that has JAX and no TensorFlow."""

import importlib.util
import json
import os
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.accelerator.results import Report, share_of_peak

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch needs the card too.
import jax
from jax.extend import backend, mlir
from jaxlib import _jax


class DumpedProgram:
    """A program, compiled for JAX's first device, with its inputs there."""

    def __init__(self, file: Path) -> None:
        saved, self.device = np.load(file), jax.devices()[0]
        self.about, random = json.loads(str(saved["about"])), np.random.default_rng(0)
        shapes = self.about["shapes"]
        self.arrays = [np.resize(saved[f"arr_{at}"], shapes[at]) for at in range(len(saved) - 2)]
        drawn = (0.03 * random.standard_normal(x, np.float32) for x in shapes[len(self.arrays) :])
        with jax.enable_x64():  # For the seed.
            self._inputs = [jax.device_put(x, self.device) for x in (*self.arrays, *drawn)]
        self.program = self.device.client.compile_and_load(
            mlir.hlo_to_stablehlo(saved["hlo"].tobytes()),
            _jax.DeviceList((self.device,)),
            backend.get_compile_options(1, 1),
        )

    def __call__(self) -> list[Any]:
        """Returns the results, once the device has them."""
        outputs = self.program.execute_sharded(self._inputs)
        results = [x for (x,) in outputs.disassemble_into_single_device_arrays()]
        for place in reversed(self.about["changed"]):  # It took their memory.
            self._inputs[place] = results.pop()
        results[-1].block_until_ready()
        return results


def median_seconds(run: Callable[[], object]) -> float:
    """Times five calls or three seconds of them, whichever is more, after two that warm up."""
    seconds: list[float] = []
    while len(seconds) < 7 or sum(seconds[2:]) < 3:
        began = time.perf_counter()
        run()
        seconds.append(time.perf_counter() - began)
    return float(np.median(seconds[2:]))


def time_step(report: Report, step: DumpedProgram) -> None:
    features, lengths, *_ = step.arrays
    recipe, blocks = step.about["recipe"], step.about["blocks"]
    audio, seconds = lengths.sum() / 100, median_seconds(step)
    memory = step.program.get_compiled_memory_stats()
    size = memory.temp_size_in_bytes + memory.argument_size_in_bytes
    words = f"{1000 * seconds:,.1f} ms, {audio / seconds:,.0f} s of audio a second"
    words += f", {size / 1e9:.1f} GB"
    if recipe == "librispeech.Conformer" and not blocks:
        words += f", {share_of_peak(audio / seconds, step.device.device_kind)} of the peak"
    name = recipe + f" with {blocks} blocks" * bool(blocks)
    is_finite = bool(np.isfinite(step()[0]))
    report.add(f"{name}, {len(features)} x {features.shape[1] / 100:g} s", words, is_finite)
    if recipe == "librispeech.ConformerCtc" and importlib.util.find_spec("torch"):
        from benchmarks.accelerator import peer

        words = "not timed: this PyTorch cannot use the device"
        if found := peer.step_on(step.device.platform, step.arrays[:4], blocks or 16):
            theirs = median_seconds(found)
            words = f"{1000 * theirs:,.1f} ms: asrkit is {theirs / seconds:.2f} times as fast"
        report.add(f"the same in {peer.NAME}", words)


def check_features(report: Report, features: DumpedProgram, expected: Any) -> None:
    (found,), (rows, frames, _) = features(), expected.shape
    # Slowing a clip empties its top two bins, which leaves only float32's rounding in them.
    error = float(np.abs(np.asarray(found)[:rows, :frames] - expected)[:, :, :-2].max())
    words = f"{1000 * median_seconds(features):,.1f} ms, and within {error:.1e} of the C++ ops'"
    name = f"speeds, features and masks, {len(found)} x {frames / 100:.0f} s"
    report.add(name, words, error < 1e-3)


def main(folder: Path) -> int:
    if not (folder / "features.npz").exists():
        sys.exit(f"{folder} has no steps. `make accelerator-steps` writes them, with TensorFlow.")
    device = jax.devices()[0]
    kind, on_tpu = "cpu" if device.platform == "cpu" else "accelerator", device.platform == "tpu"
    where = "the CPU, since JAX has no accelerator" if kind == "cpu" else device.device_kind
    report = Report(f"asrkit's compiled steps in JAX {jax.__version__}, on {where}")
    with ThreadPoolExecutor(os.cpu_count()) as pool:  # Compiling takes most of the time.
        programs = [
            pool.map(DumpedProgram, sorted(folder.glob(f"{pattern}.npz")))
            for pattern in (f"timed-{kind}-*", f"update-{kind}", "features", "compared-*")
        ]
    timed, (update,), (features,), compared = programs
    for step in compared:
        expected = np.load(folder / f"reference-{step.about['recipe']}.npz")
        pair = expected["loss"], expected["gradient"]
        report.compare(str(expected["name"]), step.about["precision"], step(), pair, on_tpu)
    check_features(report, features, np.load(folder / "reference-features.npy"))
    for step in timed:
        time_step(report, step)
    report.add(
        "the first one's clip, update and average", f"{1000 * median_seconds(update):.1f} ms"
    )
    report.add("input wait", "none: the batches are on the device")
    return report.finish()


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
