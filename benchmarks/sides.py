"""Starts one side of a benchmark, and reads what it measured."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from benchmarks import work

ROOT = Path(__file__).parents[1]
PEERS = Path(os.environ.get("TORCH_PYTHON", ROOT / ".venv-torch/bin/python")).absolute()


def measure(module: str, function: str, one_core: bool = False) -> work.Measured:
    """Runs one side in the working folder. It takes its number of threads from its cores."""
    python, cores = PEERS if module.endswith("peers") else sys.executable, os.sched_getaffinity(0)
    paths = {"PYTHONPATH": ROOT, "ASRKIT_DATA": work.DATA, "ASRKIT_CACHE": Path.cwd() / "cache"}
    paths |= {"ASRKIT_SPEECH": work.SPEECH, "ASRKIT_RUNS": work.MINI_RUN.parents[1]}
    process = subprocess.run(
        [python, "-m", f"benchmarks.{module}", function],
        env=os.environ | {name: str(path) for name, path in paths.items()},
        preexec_fn=lambda: os.sched_setaffinity(0, [min(cores)] if one_core else cores),
        capture_output=True,
        text=True,
    )
    if process.returncode:
        sys.exit(f"{process.stderr}\n{function} failed in benchmarks/{module}.py")
    saved = dict(np.load("measured.npz"))
    seconds, audio = saved.pop("seconds").tolist(), saved.pop("audio_seconds").tolist()
    return work.Measured(seconds, {k.removeprefix("output "): v for k, v in saved.items()}, audio)
