"""The step that stays on the device, and the choices of `train.fit_device`."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf

from asrkit._base import xla_cache
from asrkit.core import TrainParams
from asrkit.optimizers import UpdateRule, WeightGroup
from asrkit.runner.cluster._devices import Replicas
from asrkit.runner.score import _pacing
from asrkit.runner.train import _updates
from asrkit.runner.train._replica_graph import ReplicaGraphs
from support.corpora import metrics
from support.own_recipes import Projection
from support.own_rules import Assorted
from support.regression import X, learn, regression, step_of
from support.tones import write_tones

STEPS = [step_of(X[:3], X[3:]), step_of(X[:3] * np.nan), step_of(), step_of(X[3:]), step_of(X[:3])]


def trained(**keys):
    p = TrainParams(learning_rate=0.1, warmup_steps=1, weight_decay=0.5, average_decay=0.6, **keys)
    results = [(x.metrics, x.is_finite, state) for x, _, state in learn(regression(), p, STEPS)]
    return [each[:2] for each in results], {k: v.numpy() for k, v in results[-1][2].items()}


def assert_as_native(**keys):
    (outcomes, state), expected = (trained(xla=xla, **keys) for xla in (True, False))
    assert [(bool(x), finite) for x, finite in outcomes] == [(bool(x), y) for x, y in expected[0]]
    for ours, theirs in zip(
        tf.nest.flatten((outcomes, state)), tf.nest.flatten(expected), strict=True
    ):
        np.testing.assert_allclose(np.float64(ours), np.float64(theirs), rtol=1e-4, atol=1e-6)


def test_the_compiled_update_clips_skips_and_waits_as_the_native_one_does(monkeypatch):
    monkeypatch.setattr(_updates, "_BUCKET_VALUES", 3)
    own = WeightGroup.Params(weights=("bias",), update_rule=Assorted.Params())
    assert_as_native(groups={"own": own}, freeze_at_first=("kernel",), freeze_steps=1)


class Spelt(UpdateRule):
    def update(self, weight, gradient, slots, rate, step):
        weight.assign_sub(rate * tf.strings.to_number(tf.as_string(gradient)))


def test_a_rule_that_xla_cannot_compile_still_works(caplog):
    assert_as_native(update_rule=Spelt.Params())
    assert "XLA cannot compile Spelt" in caplog.text


def test_the_host_waits_once_in_a_step(monkeypatch):
    steps = learn(regression(), TrainParams(xla=True), [step_of(X[:2], X[2:4], X[4:])] * 3)
    next(steps)
    kind, reads = type(tf.ones([])), []
    monkeypatch.setattr(kind, "_numpy", lambda x, read=kind._numpy: reads.append(x) or read(x))
    assert len(list(steps)) == len(reads) == 2


@pytest.fixture
def card(trainer, tmp_path, monkeypatch):
    """Trains on a device with bfloat16, whose memory holds `card.frames` frames at a time."""
    data, graph_of = write_tones(tmp_path / "data", "train", 60, 0), ReplicaGraphs.graph

    def limited(self, *definition):
        graph = graph_of(self, *definition)

        def call(batches, *rest):
            size = int(np.prod(batches[0].features.values.shape[:2]))
            if size > run.frames(int(rest[1][0, 1])):
                raise tf.errors.ResourceExhaustedError(None, None, "no memory")
            run.sizes.append(size)
            return graph(batches, *rest)

        return call

    def run(frames, keys="", logdir="run", status=0):
        run.frames, run.sizes = frames if callable(frames) else lambda step: frames, []
        keys = f"train.fit_device:True;input.batch_seconds:8;{keys}"
        flags = [f"--data_dir={data}", f"--logdir={tmp_path / logdir}", "--job=trainer"]
        flags += ["--model=support.own_recipes.Tiny", f"--model_params_override={keys}"]
        return trainer(*flags, status=status).err

    run.choices = lambda: json.loads((tmp_path / "run/train/device.json").read_text())
    monkeypatch.setattr(ReplicaGraphs, "graph", limited)
    monkeypatch.setattr(Replicas, "has_bfloat16", True)
    monkeypatch.setattr("asrkit._base.shutdown.skip_cleanup", lambda: None)
    return run


def test_a_run_finds_the_largest_micro_batch_and_keeps_it(card):
    log = card(300)
    seconds = card.choices()["micro_batch_seconds"]["main"]
    assert f"Choosing train.precision:bfloat16, input.micro_batch_seconds:{seconds:g}" in log
    assert 300 / 2**0.25 - 36 < max(card.sizes) <= 300  # Sizes go by that factor, in whole rows.
    assert log.count("Trying the costliest") <= 7
    assert "If memory runs out" not in log

    assert f"micro_batch_seconds:{seconds:g}" in (log := card(10**6, "train.max_steps:6"))
    assert "Keeping train.precision:bfloat16" in log
    assert max(card.sizes) <= 300


def test_a_run_goes_on_with_the_same_steps_when_memory_runs_out_later(card, tmp_path):
    keys = "train.precision:float32;train.max_steps:9"
    assert "Choosing train.precision:float32" in card(10**6, keys, "roomy")
    assert "memory ran out" in card(lambda step: 500 if step < 3 else 200, keys)
    losses = ([line["loss"] for line in metrics(tmp_path / run)] for run in ("run", "roomy"))
    np.testing.assert_allclose(*losses, rtol=1e-4)
    assert card.choices()["micro_batch_seconds"]["main"] < 3


@pytest.mark.parametrize(("frames", "keys"), [(10, ""), (300, "input.micro_batch_seconds:8")])
def test_a_size_that_cannot_or_may_not_shrink_is_an_error(card, frames, keys):
    assert "error: out of memory on a batch of" in card(frames, keys, status=1)


def test_a_layer_without_bfloat16_gets_float32(card, monkeypatch):
    call = Projection.__call__
    monkeypatch.setattr(
        Projection,
        "__call__",
        lambda self, x, seed=None: call(self, x._replace(values=x.values * tf.ones([]))),
    )
    assert "cannot use bfloat16, so it trains in float32" in card(10**6)
    assert card.choices()["precision"] == "float32"


def test_scoring_takes_at_most_its_share_of_the_time(monkeypatch):
    now, calls = [0.0], []
    monkeypatch.setattr(_pacing.time, "monotonic", lambda: now[0])
    score = _pacing.at_most_a_share(lambda: calls.append(now.insert(0, now[0] + 5)), 0.1)
    for _ in range(90):
        score()
        now[0] += 10
    assert len(calls) == 18
    assert 5 * len(calls) / now[0] <= 0.1


def test_the_cache_of_programs_is_another_after_a_change_of_driver(tmp_path, monkeypatch):
    def folder(driver):
        xla_cache._DRIVER.write_text(driver)
        monkeypatch.setenv("TF_XLA_FLAGS", "")
        xla_cache.switch_on()
        return xla_cache.folder()

    monkeypatch.setattr(xla_cache, "_DRIVER", tmp_path / "version")
    monkeypatch.setattr(xla_cache, "sys", SimpleNamespace(modules={}, path=[]))
    found = [folder(each) for each in ("550.1", "550.1", "560.2")]
    assert found[0] == found[1] != found[2]
