"""A large index, a whole epoch's plan, and a long run.

Too slow for `make test`: `make check-scale` runs them.
"""

import json
import os
import shutil
import subprocess
import sys
import time

import numpy as np
import pytest
import soundfile

from support.corpora import open_corpus
from support.padding import LibriSpeechPlans

ROWS = 3_000_000
LOAD_AND_PLAN = """
import sys, time
from asrkit.corpus import DataOptions
from asrkit.corpus import Corpus
from asrkit.inputs import SpeechInput
from asrkit.core._assets import dump
from asrkit.inputs._plan import BatchPlan

assets = {
    "tokens.json": dump(tokens=["<blank>", "<unk>"]),
    "statistics.json": dump(mean=[0] * 80, stddev=[1] * 80),
}
input = SpeechInput.Params().Instantiate(assets)
began = time.monotonic()
corpus = Corpus.Params().Instantiate().build_index(DataOptions(sys.argv[1]))
loaded = time.monotonic()
lengths = (corpus.num_samples * input.sample_rate // corpus.sample_rates)[None]
plan = BatchPlan(lengths, 2000 * input.sample_rate, 0.05, seed=1)
planned = sum(len(plan[step].rows) for step in range(plan.steps_per_epoch))
print(planned, loaded - began, time.monotonic() - began)
print(*(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""
TRAIN_AND_WATCH = """
import ctypes, gc, os, sys
from asrkit.cli import _trainer
from asrkit.runner.monitor._summaries import Progress

class Heap(ctypes.Structure):  # glibc's mallinfo2: 4 is in large blocks, and 7 in all the others.
    _fields_ = [("sizes", ctypes.c_size_t * 10)]

libc, summarise = ctypes.CDLL(None), Progress.summarise
libc.mallinfo2.restype = Heap

def watch(self, step, scalars):
    summarise(self, step, scalars)
    if step % 500 == 450:  # The first score, at step 400, builds the graph for decoding.
        resident = int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGESIZE")
        gc.collect()  # Finished tf.data graphs are cycles, which Python frees only now and then.
        sizes = libc.mallinfo2().sizes
        print("memory", step, resident // 10**6, (sizes[4] + sizes[7]) // 10**6)

Progress.summarise = watch
sys.exit(_trainer.main(sys.argv[1:]))
"""


def test_three_million_rows_load_and_are_planned_in_under_1_5_gb(tmp_path):
    """A file for each row, and texts of LibriSpeech's length. The files are hard links."""
    random = np.random.default_rng(0)
    with (tmp_path / "train.json").open("w") as manifest:
        for speaker in range(ROWS // 1000):
            folder, seconds = tmp_path / f"{speaker:04}", random.uniform(2, 17)
            folder.mkdir()
            soundfile.write(folder / "0.flac", np.zeros(int(1000 * seconds)), 1000)
            for number in range(1000):
                os.link(folder / "0.flac", path := folder / f"{speaker}-1-{number:04}.flac")
                row = {"audio_filepath": str(path), "text": "WORD " * 36, "speaker": folder.name}
                manifest.write(json.dumps(row) + "\n")
    time.sleep(3)  # A brand new file is not trusted to stay as it is.
    try:
        began = time.monotonic()
        assert len(open_corpus(tmp_path / "train.json")) == ROWS
        print(f"indexed in {time.monotonic() - began:.0f} s")
        command = [sys.executable, "-c", LOAD_AND_PLAN, tmp_path / "train.json"]
        rows, loading, seconds, kilobytes = map(float, subprocess.check_output(command).split())
    finally:
        shutil.rmtree(tmp_path)
    print(f"loaded in {loading:.1f} s, planned after {seconds:.1f} s, {kilobytes * 1024e-9:.2f} GB")
    assert rows == ROWS
    assert kilobytes * 1024 < 1.5e9


@pytest.mark.parametrize(("static", "most"), [(False, 0.03), (True, 0.08)])
def test_padding_over_a_whole_epoch_of_960_hours(real_data, static, most):
    plans = LibriSpeechPlans(real_data("LibriSpeech"))
    for devices, micro_batch_seconds in [(1, 40), (1, 2000), (8, 40), (8, 250)]:
        padding, shapes = plans.measure(static, devices, micro_batch_seconds, stride=1)
        print(f"{devices} x {micro_batch_seconds} s: padding {padding:.2%}, {shapes} shapes")
        assert padding <= most


def test_memory_is_flat_over_2000_steps_of_changing_shapes(real_data, tmp_path):
    """Resident memory also holds what malloc has free, which wanders by some 40 MB."""
    steps = os.environ.get("ASRKIT_STEPS", "2500")
    overrides = f"train.max_steps:{steps};train.save_interval_steps:400"
    flags = [f"--data_dir={real_data('an4')}", f"--model_params_override={overrides}"]
    flags += ["--model=an4.Conformer", f"--logdir={tmp_path}", "--job=trainer,decoder_dev"]

    out = subprocess.check_output([sys.executable, "-c", TRAIN_AND_WATCH, *flags], text=True)

    rows = [line.split()[1:] for line in out.splitlines() if line.startswith("memory")]
    _, resident, in_use = np.array(rows, int).T
    print(f"MB every 500 steps: resident {resident}, allocated {in_use}")
    assert len(rows) >= 5
    assert in_use.max() < 1.03 * in_use[0]
    assert resident.max() < 1.1 * resident[0]
