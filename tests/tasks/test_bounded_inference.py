"""Parakeet and Whisper as they run on a GPU, compiled in a few shapes, against the CPU's ops."""

import numpy as np
import pytest
import tensorflow as tf

import asrkit
from asrkit.core import _bounded_shapes
from support import parakeet_models, whisper_models


@pytest.mark.parametrize(
    ("family", "layout", "most"),
    [(parakeet_models, "tdt", 2), (whisper_models, "multilingual", 4)],
    ids=["parakeet", "whisper"],
)
def test_few_shapes_give_the_same_words_and_times(family, layout, most, tmp_path, monkeypatch):
    shapes, compiled_by_xla = set(), _bounded_shapes.compiled_by_xla

    def counted(function, *signature):
        graph = compiled_by_xla(function, *signature)

        def call(*arguments):
            shapes.add(tuple(tuple(each.shape) for each in tf.nest.flatten(arguments)))
            return graph(*arguments)

        return call

    def recognized():
        decoder = asrkit.load(folder, guards=False)._decoder
        batches = (clips[:2], [x[:9000] for x in clips[:3]])
        features = (decoder.features_of(each, 16000) for each in batches)
        return [x for each in features for x in decoder.transcriber.transcribe(each, True)]

    folder, clips = family.write(tmp_path / "model", layout), [x[:30000] for x in family.clips()]
    expected = recognized()
    monkeypatch.setattr(_bounded_shapes, "compiles_inference", lambda: True)
    monkeypatch.setattr(_bounded_shapes, "compiled_by_xla", counted)
    monkeypatch.setattr(_bounded_shapes, "_FRAMES_AT_ONCE", 1024)
    found = recognized()

    assert any(each.words for each in expected)
    assert [each.text for each in found] == [each.text for each in expected]
    for ours, theirs in zip(found, expected, strict=True):
        numbers = ([(x.start, x.end, x.confidence) for x in each.words] for each in (ours, theirs))
        np.testing.assert_allclose(*numbers, atol=1e-3)
        assert ours.score == pytest.approx(theirs.score, rel=1e-3)
    assert 2 <= len(shapes) <= most
