"""Holds the stored outputs of the tiny Whisper checkpoints to transformers itself."""

import json
import os
import subprocess

import numpy as np

from support import whisper_models
from support.corpora import ROOT


def test_the_stored_outputs_are_those_of_transformers(tmp_path):
    models = tmp_path / "models"
    for layout in whisper_models.LAYOUTS:
        folder = whisper_models.write(models / layout, layout)
        seconds = json.loads((folder / "preprocessor_config.json").read_text())["chunk_length"]
        np.savez(folder / "clips.npz", *whisper_models.clips(seconds))
        options = whisper_models.OPTIONS if layout == "multilingual" else {}
        (folder / "options.json").write_text(json.dumps({"default": {}} | options))
    command = [os.environ["TORCH_PYTHON"], ROOT / "tests/support/whisper_runner.py", models]
    (fresh := tmp_path / whisper_models.GOLDEN.name).write_bytes(subprocess.check_output(command))
    theirs, stored = (json.loads(each.read_text()) for each in (fresh, whisper_models.GOLDEN))
    advice = f"If the checkpoints have changed, copy {fresh} to tests/golden/"
    assert theirs.keys() == stored.keys(), advice
    for name, rows in theirs.items():
        for row, expected in zip(rows, stored[name], strict=True):
            np.testing.assert_allclose(row, expected, atol=1e-4, err_msg=advice)
