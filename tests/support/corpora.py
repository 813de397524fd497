"""Small corpora and small runs for the tests."""

import functools
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import soundfile

from asrkit.core import HostShare
from asrkit.corpus import _detect
from asrkit.tasks.asr import AsrTask

ROOT = Path(__file__).parents[2]
BIN = Path(os.environ.get("ASRKIT_BIN") or Path(sys.executable).parent)

# Makes any recipe small enough to trace and train in seconds.
TINY = (
    "task.encoder.dim:16;task.encoder.num_blocks:1;task.encoder.num_heads:2;"
    "task.encoder.subsampling_channels:4;input.batch_seconds:6"
)
NO_BLOCKS = TINY.replace("num_blocks:1", "num_blocks:0")  # The quickest to trace.


def open_corpus(path, **options):
    return _detect.open_corpus(str(path), **options)


def never_lost(row, reason):
    """An `on_lost` that fails the test."""
    raise AssertionError(reason)


def fitted(p, material):
    """Builds an input from a corpus, or a tokenizer from texts."""
    return p.Instantiate(p.cls.fit_assets(p, material))


@functools.cache
def _small_ctc_task():
    return AsrTask.Params().FromText("encoder.num_blocks:0").Instantiate(80, 4)


def feed_of(pipeline, corpus, task=None, **share):
    """Returns an input's training steps with the seed 1, by default for a CTC task."""
    return pipeline.make_feed(corpus, task or _small_ctc_task(), 1, HostShare(**share))


def age(folder):
    """Backdates a folder's files, since brand new ones are not trusted to stay unchanged."""
    for path in [folder, *folder.rglob("*")]:
        os.utime(path, (1e9, 1e9))


def noise(seconds, seed=0, rate=16000):
    return np.random.default_rng(seed).normal(0, 0.1, round(seconds * rate))


def write_subset(folder, utterances):
    """Writes {"speaker-chapter-number": (seconds, text)} in LibriSpeech's layout."""
    for seed, (name, (seconds, text)) in enumerate(utterances.items()):
        speaker, chapter, _ = name.split("-")
        where = folder / speaker / chapter
        where.mkdir(parents=True, exist_ok=True)
        # FLAC cannot hold zero samples.
        soundfile.write(
            where / f"{name}.{'flac' if seconds else 'wav'}", noise(seconds, seed), 16000
        )
        with (where / f"{speaker}-{chapter}.trans.txt").open("a") as file:
            file.write(f"{name} {text}\n")
    return folder


def some_utterances(speakers, each=4):
    """Returns utterances of about a second, all of different lengths, for `write_subset`."""
    texts = ["THE CAT SAT", "A DOG RAN", "THE DOG SAT DOWN", "A CAT"]
    return {
        f"{speaker}-1-{n:04}": (0.9 + 0.1 * n + 0.01 * speaker, texts[n % 4])
        for speaker in speakers
        for n in range(each)
    }


def metrics(logdir):
    lines = (logdir / "train/metrics.jsonl").read_text().splitlines()
    return [json.loads(line) for line in lines]


def score_file(path):
    pairs = (line.split(": ") for line in path.read_text().splitlines())
    return {name: float(value) for name, value in pairs}


def start(command, *arguments, **options):
    """Starts an installed command, in a user's environment."""
    environment = {k: v for k, v in os.environ.items() if k != "TF_CPP_MIN_LOG_LEVEL"}
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "env": environment, **options}
    return subprocess.Popen([BIN / command, *map(str, arguments)], text=True, **options)


def finish(process, status=0, timeout=400):
    """Waits for a process to end with this status, and returns its stdout and stderr."""
    try:
        out, err = process.communicate(timeout=timeout)
    finally:
        process.kill()
    assert process.returncode == status, err
    return out, err
