"""Holds the stored outputs of the tiny Parakeet checkpoints to transformers itself."""

import json
import os
import subprocess

import numpy as np

from support import parakeet_models
from support.corpora import ROOT

GOLDEN = ROOT / "tests/golden/parakeet_outputs.json"


def test_the_stored_outputs_are_those_of_transformers(tmp_path):
    for layout in parakeet_models.LAYOUTS:
        parakeet_models.write(tmp_path / layout, layout)
    np.savez(tmp_path / "clips.npz", *parakeet_models.clips())
    command = [os.environ["TORCH_PYTHON"], ROOT / "tests/support/parakeet_runner.py", tmp_path]
    (fresh := tmp_path / GOLDEN.name).write_bytes(subprocess.check_output(command))
    theirs, stored = (json.loads(each.read_text()) for each in (fresh, GOLDEN))
    advice = f"If the checkpoints have changed, copy {fresh} to tests/golden/"
    for layout, clips in theirs.items():
        for found, expected in zip(clips, stored[layout], strict=True):
            assert found.pop("text") == expected["text"], advice
            for name, values in found.items():
                np.testing.assert_allclose(values, expected[name], atol=3e-4, err_msg=advice)
