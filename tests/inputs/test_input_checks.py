"""The checks of input parts pass the built-in ones, and catch faulty ones."""

import itertools
import runpy

import numpy as np
import pytest
import soundfile
import tensorflow as tf

from asrkit import inputs, registry
from asrkit.core import Padded, SpecialIds
from asrkit.testing import check_augmentation, check_frontend, check_tokenizer
from support.corpora import ROOT, noise

TEXTS = ["THE CAT'S HAT", "a naïve ﬁsh", "日本 語", ""]


def subclass(base, **members):
    return type("Faulty", (base,), members).Params()


def test_the_built_in_parts_pass(tmp_path):
    soundfile.write(tmp_path / "x.wav", noise(0.1, rate=8000), 8000)
    for cls in (inputs.Characters, inputs.Words, inputs.Labels, inputs.SentencePieces):
        check_tokenizer(cls.Params(), TEXTS)
    for cls in (inputs.LogMel, inputs.LingvoLogMel, inputs.Waveform):
        check_frontend(cls.Params())
    for cls in (inputs.Noise, inputs.Reverberation):
        check_augmentation(cls.Params(folder=str(tmp_path)))
    check_augmentation(inputs.SpecAugment.Params(time_warp_max_frames=5))


def test_the_examples_pass(monkeypatch):
    registry.import_built_in_recipes()  # The examples' own recipes stay out of the registry.
    monkeypatch.setattr(registry, "RegisterSingleTaskModel", lambda recipe: recipe)
    check_tokenizer(runpy.run_path(ROOT / "examples/own_tokenizer.py")["BytePairs"].Params(), TEXTS)
    steps = runpy.run_path(ROOT / "examples/own_augmentation.py")
    check_augmentation(steps["Echo"].Params())
    check_augmentation(steps["FrameDropout"].Params())


def test_faulty_tokenizers_fail():
    ascii_only = {
        "special_ids": SpecialIds(),
        "encode": lambda _, text: list(text.encode("ascii", "ignore")),
        "token_bytes": lambda _: [bytes([byte]) for byte in range(128)],
    }
    calls = itertools.count()
    check_tokenizer(subclass(inputs.Tokenizer, **ascii_only), TEXTS, lossless=False)
    for members, message in [
        ({}, "comes back as 'a nave sh'"),
        ({"decode": lambda _, ids: bytes(ids).decode().lower()}, "but token_bytes"),
        ({"encode": lambda _, text: [next(calls)]}, "from call to call"),
        ({"encode": lambda _, text: list(text.encode())}, "the id 195"),
    ]:
        with pytest.raises(AssertionError, match=message):
            check_tokenizer(subclass(inputs.Tokenizer, **ascii_only | members), TEXTS)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: x.values - tf.reduce_max(x.values), "on the other rows"),
        (lambda x: x.values - x.values[:, :1], "outside its window"),
        (lambda x: tf.math.log(x.values), "not all finite"),
    ],
)
def test_faulty_front_ends_fail(change, message):
    def compute_features(self, audio):
        features = inputs.LogMel.compute_features(self, audio)
        return Padded(change(features), features.lengths)

    with pytest.raises(AssertionError, match=message):
        check_frontend(subclass(inputs.LogMel, compute_features=compute_features))


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"augment_utterance": lambda _, x, seed: x + tf.random.normal([])}, "from its seed"),
        (
            {"augment_utterance": lambda _, x, seed: x + np.random.default_rng().normal()},
            "its seed",
        ),
        ({"augment_utterance": lambda _, x, seed: x / tf.norm(x)}, "not all finite"),
        ({"augment_utterance": lambda _, x, seed: x[::2]}, "changes an utterance's length"),
        ({"__call__": lambda _, x, seeds: Padded(x.zeroed()[::-1], x.lengths)}, "the other rows"),
    ],
)
def test_faulty_steps_fail(members, message):
    with pytest.raises(AssertionError, match=message):
        check_augmentation(subclass(inputs.Augmentation, applies_to="features", **members))
