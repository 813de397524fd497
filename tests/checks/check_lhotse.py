"""AN4's test set as Lhotse's own writers write it. `make check-lhotse` runs this."""

import json
import os
import subprocess

import numpy as np
import pytest
import soundfile

from asrkit.corpus import _audio
from support import formats
from support.corpora import ROOT, open_corpus


@pytest.fixture(scope="module")
def spoken(real_data):
    return formats.an4(real_data("an4"), "test")


@pytest.fixture(scope="module")
def written(spoken, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lhotse")
    subprocess.run(
        [os.environ["TORCH_PYTHON"], ROOT / "tests/support/lhotse_writer.py", folder],
        input=json.dumps([each._asdict() for each in spoken], default=str).encode(),
        check=True,
    )
    return folder


@pytest.mark.parametrize(
    "name", ["pair", "cuts.jsonl.gz", "cuts.json", "kaldi", "long.jsonl.gz", "trimmed.jsonl.gz"]
)
def test_ids_texts_durations_and_samples(cli, spoken, written, name):
    formats.assert_lists(formats.listed(cli, written / name), spoken)
    corpus, paths = open_corpus(written / name), {each.id: each.path for each in spoken}
    for row, id in enumerate(corpus.ids):
        samples = _audio.read(_audio.Clip.of(corpus, row))
        np.testing.assert_allclose(samples, soundfile.read(paths[id])[0], atol=1e-4)


@pytest.mark.parametrize(
    ("name", "named"), [("mixed", "mixed cut"), ("padded", "mixed cut"), ("faster", "(Speed)")]
)
def test_what_cannot_be_honoured_is_named(cli, written, name, named):
    assert named in cli("inspect", written / f"{name}.jsonl.gz", status=2).err
