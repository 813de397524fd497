"""`asrkit.train` and `asrkit.Run`."""

import json
import logging

import numpy as np
import pytest
import tensorflow as tf

import asrkit
from asrkit import UserError, registry
from asrkit.inputs import Characters
from asrkit.layers import BiLstm
from asrkit.runner.config._overrides import overridden, overrides_of
from support import own_recipes
from support.corpora import ROOT, metrics, score_file


def test_it_trains_as_the_command_does_and_returns_plain_data(own_trainer, tiny_corpus, tmp_path):
    own_trainer("Tiny", "input.tokenizer:Characters;input.tokenizer.min_count:2;train.seed:3")

    class Unregistered(own_recipes.Tiny):
        pass

    overrides = {"input.tokenizer": Characters.Params(min_count=2), "train.seed": np.int64(3)}
    run = asrkit.train(
        Unregistered, data_dir=tiny_corpus, logdir=tmp_path / "python", overrides=overrides
    )

    assert [x["loss"] for x in run.metrics()] == [x["loss"] for x in metrics(tmp_path / "run")]
    files = (tmp_path / f"run/{job}_dev/score-00000004.txt" for job in ("eval", "decoder"))
    assert run.scores() == {4: score_file(next(files)) | score_file(next(files))}
    assert json.loads(json.dumps(run.scores()))["4"]["wer"] >= 0
    assert (run.step, run.best_step, run.scores("test")) == (4, 4, {})
    example = ROOT / "examples/digits.flac"
    assert run.load().transcribe(example) == asrkit.load(tmp_path / "run").transcribe(example)
    assert not logging.getLogger("asrkit").handlers


def test_a_tree_of_params_trains_resumes_and_is_left_alone(tiny_corpus, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    p = registry.get_params("support.own_recipes.Tiny")
    first = asrkit.train(p, data_dir=tiny_corpus, job="trainer", overrides="train.max_steps:2")
    assert (first.logdir, first.step) == ("runs/support.own_recipes.Tiny", 2)
    assert asrkit.train(p, data_dir=tiny_corpus, job="trainer").step == p.train.max_steps == 4
    p.train.learning_rate = 0.5
    with pytest.raises(UserError, match=r"\+ train.learning_rate : 0.5"):
        asrkit.train(p, data_dir=tiny_corpus)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: asrkit.train("demo.Confromer"), "Did you mean demo.Conformer"),
        (lambda: asrkit.train(Characters.Params()), "must be a recipe's name"),
        (lambda: asrkit.train("demo.Conformer", overrides={"train.sede": 1}), "train.seed"),
        (lambda: asrkit.train("demo.Conformer", job="trianer"), "Did you mean trainer"),
        (
            lambda: tf.zeros([]) + asrkit.train("demo.Conformer", worker_cpus=7),
            "no longer be chosen",
        ),
        (lambda: asrkit.train("demo.Conformer", overrides=["train.seed:1"]), "text or a dict"),
        (lambda: asrkit.Run("absent"), "there is no run in absent"),
    ],
)
def test_a_mistake_is_a_user_error(call, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match=message):
        call()
    assert not list(tmp_path.iterdir())


def test_a_dict_may_give_params_with_a_key_below_them_or_a_class():
    given = {"task.encoder.dim": 6, "task.encoder": BiLstm.Params(), "input.tokenizer": Characters}
    p = overridden(registry.get_params("demo.Conformer"), overrides_of(given))
    assert (p.task.encoder, p.input.tokenizer) == (BiLstm.Params(dim=6), Characters.Params())
