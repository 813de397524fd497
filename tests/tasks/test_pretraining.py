"""BEST-RQ: its targets, its measures, and a run whose encoder a recogniser takes over."""

import collections

import numpy as np
import pytest
import tensorflow as tf

from asrkit import testing
from asrkit.core import Padded, Seed
from asrkit.layers import Conformer
from asrkit.tasks.pretrain import BestRqTask
from support import own_recipes
from support.corpora import score_file
from support.tones import write_tones

TINY = Conformer.Params(dim=8, num_blocks=0, num_heads=2, subsampling_channels=2)


def test_it_keeps_the_contract_of_a_task():
    testing.check_task(BestRqTask.Params(encoder=TINY, codebook_size=16, mask_frames=2))


def test_the_measures_of_the_codes_are_those_of_counting():
    task = BestRqTask.Params(encoder=TINY, codebook_size=8).Instantiate(5, 2)
    values = np.random.default_rng(0).normal(3, 2, [2, 203, 5]).astype(np.float32)
    features = Padded(tf.constant(values), tf.constant([203, 90]))
    codes, metrics = task.codes(features), task.loss(features, None, None)

    assert codes.lengths.numpy().tolist() == [51, 23]
    own = codes.values[1, :23].numpy().tolist()
    alone = task.codes(Padded(tf.constant(7 * values[1:, :90] - 1), tf.constant([90])))
    assert alone.values[0].numpy().tolist() == own
    same = [a == b for m, a in enumerate(own) for n, b in enumerate(own) if m != n]
    ratio = {name: float(each.total[1] / each.weight[1]) for name, each in metrics.items()}
    assert ratio["codes_in_use"] == pytest.approx(1 / np.mean(same))
    assert ratio["chance_accuracy"] == pytest.approx(max(collections.Counter(own).values()) / 23)


def test_loudness_does_not_use_up_the_codebook():
    task = BestRqTask.Params(encoder=TINY, codebook_size=256).Instantiate(40, 2)
    random = np.random.default_rng(0)
    level = random.normal(0, 10, [1, 500, 1]).repeat(4, axis=1)
    values = np.float32(level + random.normal(0, 1, [1, 2000, 40]))
    codes = task.codes(Padded(tf.constant(values), tf.constant([2000]))).values.numpy()
    assert np.bincount(codes[0]).max() < 0.05 * codes.size


@pytest.mark.parametrize("seed", [None, Seed(tf.constant([1, 2]))], ids=["scoring", "training"])
def test_the_encoder_sees_none_of_the_frames_that_it_is_scored_on(seed):
    class Spy(own_recipes.Projection):
        def __call__(self, x, seed=None):
            self.hidden = np.abs(x.values.numpy()).max(-1) < 1
            return super().__call__(x, seed)

    task = BestRqTask.Params(encoder=Spy.Params(), codebook_size=8).Instantiate(3, 2)
    features = Padded(tf.random.uniform([4, 500, 3], 5, 6, seed=1), tf.fill([4], 500))
    scored = task.loss(features, None, seed)["loss"].weight.numpy()
    assert scored.tolist() == task.encoder.hidden.sum(1).tolist()
    assert scored.mean() / 500 == pytest.approx(0.4, abs=0.06)


def test_a_run_needs_no_text_and_gives_its_encoder_to_a_recogniser(tmp_path, trainer):
    corpus = write_tones(tmp_path / "corpus", "train", 40, 0)
    small = (
        "task.encoder.num_blocks:0;task.encoder.dim:16;train.warmup_steps:2;input.batch_seconds:4"
    )
    flags = f"--model_params_override={small};task.codebook_size:16;train.max_steps:40"
    trainer(
        "--model=custom.Pretrain",
        f"--data_dir={corpus / 'clips'}",
        f"--logdir={tmp_path / 'a'}",
        flags,
    )
    assert score_file(tmp_path / "a/eval_dev/score-00000040.txt")["codes_in_use"] > 1

    start = f"train.init_from:{tmp_path / 'a'};train.inherit:('task.encoder','input.frontend')"
    flags = [f"--logdir={tmp_path / 'b'}", f"--model_params_override={start};train.max_steps:1"]
    log = trainer(
        "--model=support.own_recipes.Tiny", f"--data_dir={corpus}", "--job=trainer", *flags
    ).err
    assert "Loaded: encoder.*" in log
