"""Runs the `trainer` command for a benchmark, and builds the model that it would."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import work

TRANSDUCER = "librispeech.ConformerS"
CTC = "librispeech.ConformerCtc"


def settings(dim: int = 144, step_seconds: float = work.STEP_SECONDS) -> str:
    """Returns the overrides that train on the whole of a manifest."""
    data = "train.data:Corpus;dev:Corpus;dev.split:train;test:None"
    return f"{data};task.encoder.dim:{dim};input.batch_seconds:{step_seconds}"


def manifest(utterances: Iterable[tuple[Path, str]], name: str = "train") -> Path:
    rows = (
        json.dumps({"id": str(number), "audio_filepath": str(file), "text": text})
        for number, (file, text) in enumerate(utterances)
    )
    (path := Path(f"{name}.jsonl").absolute()).write_text("\n".join(rows))
    return path


class Run(NamedTuple):
    first_step_seconds: float  # From the launch.
    peak_bytes: int
    metrics: list[dict[str, float]]


def train(recipe: str, data: Path, overrides: str, steps: int) -> Run:
    """Runs the trainer with an empty cache, and stops it before any checkpoint or score."""
    with tempfile.TemporaryDirectory() as logdir, tempfile.TemporaryFile("w+") as log:
        command = [
            str(Path(sys.executable).with_name("trainer")),
            f"--model={recipe}",
            f"--data_dir={data}",
            f"--logdir={logdir}",
            f"--model_params_override={overrides};train.summary_interval_steps:1",
        ]
        file, lines, first = Path(logdir, "train/metrics.jsonl"), list[str](), 0.0
        cache, start = {"ASRKIT_CACHE": f"{logdir}/cache"}, time.perf_counter()
        with subprocess.Popen(command, stderr=log, env=os.environ | cache) as process:
            while len(lines) < steps:
                if process.poll() is not None:
                    log.seek(0)
                    sys.exit(log.read())
                time.sleep(0.02)
                lines = file.read_text().split("\n")[:-1] if file.exists() else []
                first = first or (time.perf_counter() - start) * bool(lines)
            peak = work.peak_bytes(process.pid)
            process.kill()
    return Run(first, peak, [json.loads(line) for line in lines[:steps]])


def params_for(recipe: str, data: Path, overrides: str) -> Any:
    """Returns the Params that a recipe chooses for a corpus on a CPU."""
    from asrkit.corpus import DataOptions
    from asrkit.runner.config._choices import Hardware
    from asrkit.runner.config._experiment import experiment_of
    from asrkit.runner.config._overrides import overrides_of
    from asrkit.runner.config._run_params import for_inspection

    options = DataOptions(os.fspath(data), False)
    return for_inspection(
        experiment_of(recipe), overrides_of(overrides), options, lambda: Hardware("CPU", 1)
    )


def model_and_feed(
    recipe: str, overrides: str, share: Any = None, copies: int = 1, packed: bool = False
) -> tuple[Any, Any]:
    """Returns a new model and its training feed, on the LibriSpeech sample or a pack of it."""
    from asrkit import registry
    from asrkit._store.model import Model
    from asrkit.core import HostShare
    from asrkit.corpus import DataOptions, write_pack
    from asrkit.runner.config._datasets import Datasets
    from asrkit.runner.train._set_up import fit_assets

    p = registry.get_params(recipe).FromText(overrides)
    data = DataOptions(os.fspath(manifest([*work.librispeech().items()] * copies)), False)
    corpus = Datasets(p, data).get("train")
    if packed:
        write_pack(corpus, folder := tempfile.mkdtemp(dir="."), uncompressed=True)
        corpus = Datasets(p, DataOptions(os.path.abspath(folder), False)).get("train")
    model = Model(p, assets := fit_assets(p, {"main": corpus}))
    for name, content in assets.items():
        Path(name).write_bytes(content)
    return model, model.input.make_feed(corpus, model.task, p.train.seed, share or HostShare())
