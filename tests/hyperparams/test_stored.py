"""Stored Params that had keys added by `Define`."""

from pathlib import Path

import pytest
import tensorflow as tf

from asrkit import UserError, registry
from asrkit._store.logdir import read_params
from asrkit.core import Layer
from asrkit.hyperparams import Params
from asrkit.hyperparams._stored import load_stored_text
from asrkit.inputs import Noise


def reloaded(value):
    text = Params().Define("own", value, "").ToText()
    load_stored_text(p := Params(), text, "params.txt")
    assert p.Copy().ToText() == text
    return p.own


@pytest.mark.parametrize(
    "value",
    [1e-5, (1, 2), "a;b # c\n", "Noise", ["Noise", "Words"], {"a": "Noise"}, [], None],
)
def test_a_plain_value_comes_back_even_if_it_spells_a_class(value):
    assert reloaded(value) == value


@pytest.mark.parametrize("value", [Noise.Params(), [Noise.Params()], {"a": Params()}, Params()])
def test_params_come_back(value):
    assert reloaded(value) == value


@pytest.mark.parametrize("value", [tf.float32, Path("lexicon.txt"), b"ab"])
def test_a_value_that_needs_code_comes_back_as_its_text(value):
    assert repr(reloaded(value)) == repr(value)


class Unfinished(Layer):
    def call(self, x):
        return x


def test_an_abstract_class_is_refused_with_the_method_that_it_lacks():
    with pytest.raises(UserError, match="does not define __call__"):
        registry.get_params("demo.Conformer").FromText(f"task.encoder:{__name__}.Unfinished")


@pytest.mark.parametrize(("key", "name"), [("noise", "Noise"), ("spec_augment", "SpecAugment")])
def test_inference_does_without_a_missing_class_of_augmentation(tmp_path, key, name):
    p = registry.get_params("demo.Conformer").FromText(f"input.{key}:{name}")
    (file := tmp_path / "params.txt").write_text(p.ToText().replace(f": {name}\n", ": gone.Own\n"))
    assert read_params(file, for_inference=True).task == p.task
