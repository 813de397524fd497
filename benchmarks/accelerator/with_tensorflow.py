"""Checks and times the trainer on this machine's GPUs, or on the TPU that $TPU names.

Each stage has a new process, since one chooses its devices once, and keeps their memory.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import asrkit
from benchmarks.accelerator.noise import noise_corpus
from benchmarks.accelerator.results import Report, share_of_peak

_TPU = os.environ.get("TPU") or None
_COMPILED = "train.xla:True;train.features_on_device:True;train.fit_device:True"
_DEMO = f"{_COMPILED};train.deterministic:True;input.max_shapes:2"
_CLIPS = 300


def compute(folder: Path) -> dict[str, Any]:
    """Saves each family's loss and gradient from the first device, and describes the devices."""
    from asrkit._base import tf_import

    tf = tf_import.import_quietly()
    from asrkit.runner.cluster._devices import Devices, Replicas, choose_devices
    from benchmarks.accelerator.dump import PRECISIONS
    from benchmarks.accelerator.steps import FAMILIES, MadeUpStep, small_params

    devices = choose_devices(None, None, None, _TPU)
    replicas = Replicas(devices if _TPU else Devices(devices.kind, devices.names[:1]))
    for recipe in FAMILIES.values():
        for precision in PRECISIONS:
            p = small_params(recipe, f"train.xla:True;train.precision:{precision}")
            with tf.device("CPU"):  # A GPU would draw other weights from the same seed.
                weights = MadeUpStep(p).weights
            step = MadeUpStep(p, replicas=replicas)
            for name, weight in step.weights.items():
                weight.assign(weights[name].numpy())
            loss, gradient = step.loss_and_gradient()
            np.savez(folder / f"found-{recipe}-{precision}.npz", loss=loss, gradient=gradient)
    count = replicas.devices if _TPU else len(devices.names)
    return {"kind": devices.kind, "name": devices.description, "count": count, "tf": tf.__version__}


def train(recipe: str, logdir: Path, overrides: str, job: str, data: str = "") -> dict[str, Any]:
    """Trains, and returns the run's metrics, its last WER on Dev and the peak of its memory."""
    where = {"logdir": logdir, "data_dir": data or None, "tpu": _TPU}
    run = asrkit.train(recipe, overrides=overrides, job=job, **where)  # type: ignore[arg-type]
    import tensorflow as tf

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    if _TPU or tf.config.get_visible_devices("GPU"):
        peak = tf.config.experimental.get_memory_info("TPU:0" if _TPU else "GPU:0")["peak"]
    return {
        "metrics": run.metrics(),
        "wer": run.scores().get(run.step, {}).get("wer"),
        "peak": peak,
    }


def stage(function: Any, *arguments: Any) -> Any:
    """Calls `compute` or `train` in a new process."""
    with tempfile.NamedTemporaryFile("r") as result:
        command = ["-m", __spec__.name, function.__name__, result.name, *map(str, arguments)]
        if subprocess.run([sys.executable, *command], stdout=sys.stderr).returncode:
            sys.exit(f"The stage `{function.__name__}` failed. Its own message is above.")
        return json.load(result)


def compare_families(report: Report, folder: Path) -> None:
    for reference in sorted(folder.glob("reference-*.npz")):
        expected, recipe = np.load(reference), reference.stem.removeprefix("reference-")
        for file in sorted(folder.glob(f"found-{recipe}-*.npz"), reverse=True):
            found, wanted = ((x["loss"], x["gradient"]) for x in (np.load(file), expected))
            report.compare(
                str(expected["name"]), file.stem.split("-")[-1], found, wanted, bool(_TPU)
            )


def train_demo(report: Report, folder: Path) -> None:
    """Trains the demo in two parts, and its beginning again in one."""

    def programs() -> set[Path]:
        return set(folder.glob("cache/xla/*/*"))

    demo = "demo.Conformer"
    stage(train, demo, folder / "resumed", f"{_DEMO};train.max_steps:20", "trainer")
    before = programs()
    whole = stage(train, demo, folder / "whole", f"{_DEMO};train.max_steps:40", "trainer")
    rest = f"{_DEMO};train.max_steps:1200;train.save_interval_steps:1200"
    resumed = stage(train, demo, folder / "resumed", rest, "trainer,decoder_dev")
    losses = [[x["loss"] for x in each["metrics"] if x["step"] <= 40] for each in (whole, resumed)]
    is_same = losses[0] == losses[1]
    report.add(
        "the demo's losses, resumed and unbroken", "equal" if is_same else f"{losses}", is_same
    )
    report.add("the demo's WER on Dev", f"{resumed['wer']:.1%}", resumed["wer"] < 0.1)
    if not _TPU:
        new = len(programs() - before)
        words = f"{new}, after {len(before)} at first"
        report.add("programs that restarts compiled", words, bool(before) and not new)


def time_training(report: Report, folder: Path, devices: dict[str, Any]) -> None:
    recipe, is_cpu = "librispeech.Conformer", devices["kind"] == "CPU"
    keys = f"{_COMPILED};train.data:Corpus;dev:Corpus;dev.split:train;test:None;input.max_shapes:1"
    keys += f";train.summary_interval_steps:2;train.max_steps:{10 if is_cpu else 60}"
    keys += ";task.encoder.num_blocks:2;input.batch_seconds:32" * is_cpu
    run = stage(train, recipe, folder / "timed", keys, "trainer", noise_corpus(folder, _CLIPS))
    rate, wait = (
        float(np.median([line[name] for line in run["metrics"][2:]]))
        for name in ("audio_seconds_per_second", "input_wait_share")
    )
    choices = json.loads((folder / "timed/train/device.json").read_text())
    micro_batch = choices["micro_batch_seconds"]["main"]
    name = f"{recipe}{' with 2 blocks of its 16' * is_cpu}, in {choices['precision']}"
    report.add(f"{name}: seconds of audio a second", f"{rate:,.1f}")
    share = "none" if is_cpu else share_of_peak(rate, devices["name"], devices["count"])
    report.add("its share of the cards' peak", share)
    report.add(f"its memory, at a micro-batch of {micro_batch:g} s", f"{run['peak'] / 1e9:.1f} GB")
    report.add(f"its input wait, from FLAC on {os.cpu_count()} cores", f"{wait:.1%}")


def main() -> int:
    with tempfile.TemporaryDirectory() as name:
        os.environ["ASRKIT_CACHE"] = str((folder := Path(name)) / "cache")
        references = [
            sys.executable,
            "-m",
            "benchmarks.accelerator.dump",
            name,
            "--references_only",
        ]
        subprocess.run(references, env={"TF_CPP_MIN_LOG_LEVEL": "3", **os.environ}, check=True)
        devices = stage(compute, folder)
        where = devices["name"] + ", since there is no accelerator" * (devices["kind"] == "CPU")
        report = Report(f"asrkit {asrkit.__version__} in TensorFlow {devices['tf']}, on {where}")
        compare_families(report, folder)
        train_demo(report, folder)
        time_training(report, folder, devices)
        return report.finish()


if __name__ == "__main__":
    if not sys.argv[1:]:
        sys.exit(main())
    _, function, out, first, *others = sys.argv
    result = (
        compute(Path(first))
        if function == "compute"
        else train(first, Path(others[0]), *others[1:])
    )
    Path(out).write_text(json.dumps(result))
