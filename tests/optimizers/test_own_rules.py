"""Users' schedules, update rules and groups of weights, on one device."""

import logging
import shutil

import numpy as np
import pytest
import tensorflow as tf

from asrkit import UserError
from asrkit.core import TrainParams
from asrkit.optimizers import AdamW, Muon, Schedule, UpdateRule, Warmup, WeightGroup
from asrkit.runner.train import _groups
from asrkit.runner.train._groups import WeightGroups
from asrkit.testing import check_schedule, check_update_rule
from support.clusters import assert_same_training, update_counts
from support.corpora import NO_BLOCKS, metrics, some_utterances, write_subset
from support.own_rules import Assorted, Halving
from support.regression import X, learn, optimizer_of, regression, step_of


class Sgd(UpdateRule):
    def update(self, weight, gradient, slots, rate, step):
        return weight.assign_sub(rate * gradient)


def rule_with(**methods):
    """Returns the Params of a subclass of Sgd that has these methods."""
    return type("Mine", (Sgd,), {"__module__": __name__, **methods}).Params()


def schedule_with(rate):
    """Returns the Params of a schedule whose `rate` is this function."""
    return type("Mine", (Schedule,), {"__module__": __name__, "rate": rate}).Params()


def group(*weights, **keys):
    return WeightGroup.Params(weights=weights, **keys)


def test_a_run_with_a_users_parts_reports_each_rate_and_resumes_exactly(trainer, tmp_path):
    data = write_subset(tmp_path / "data/train-a", some_utterances([1, 2, 3]))
    overrides = (
        f"{NO_BLOCKS};train.max_steps:5;train.save_interval_steps:3;train.summary_interval_steps:1;"
        "train.schedule:support.own_rules.Halving;train.schedule.every:2;train.learning_rate:0.04;"
        "train.groups:{'head':'WeightGroup'};train.groups.head.weights:('heads.*',);"
        "train.groups.head.update_rule:support.own_rules.Assorted;"
        "train.groups.head.learning_rate:0.002"
    )
    flags = ["--model=librispeech.ConformerCtc", f"--data_dir={data}", "--job=trainer"]
    flags.append(f"--model_params_override={overrides}")
    whole, resumed = tmp_path / "whole", tmp_path / "resumed"

    log = trainer(*flags, f"--logdir={whole}").err
    shutil.copytree(whole, resumed, ignore=shutil.ignore_patterns("ckpt-00000005.*"))
    assert "Resuming from step 3" in trainer(*flags, f"--logdir={resumed}").err

    assert_same_training(resumed, whole)
    assert update_counts(whole) == {5}
    rates = [(line["learning_rate"], line["learning_rate_head"]) for line in metrics(whole)]
    assert rates == [(0.04 / n, 0.002 / n) for n in (1, 2, 2, 4, 4)]
    assert "train.cosine_steps: no effect, because train.schedule is set" in log


@pytest.mark.parametrize("rate", [{"learning_rate": 0.02}, {"relative_rate": 0.2}])
def test_each_group_steps_at_its_own_rate_and_decay(rate):
    p = TrainParams(update_rule=Sgd.Params(), schedule=Halving.Params(every=2), clip_norm=None)
    matrices = group("*", exclude=("bias",), weight_decay=3, **rate)
    p.Set(learning_rate=0.1, weight_decay=9, groups={"matrices": matrices})
    model, kernel, bias = regression(), np.full([3, 2], 0.5), np.ones(2)

    list(learn(model, p, [step_of(X)] * 4))

    for share in (1, 0.5, 0.5, 0.25):
        slopes = 2 * (X @ kernel + bias - 3) / len(X)
        kernel = kernel * (1 - 0.02 * share * 3) - 0.02 * share * X.T @ slopes
        bias = bias - 0.1 * share * slopes.sum(0)
    np.testing.assert_allclose(model.weights["kernel"], kernel, rtol=1e-5)
    np.testing.assert_allclose(model.weights["bias"], bias, rtol=1e-5)


def test_a_group_with_a_relative_rate_may_be_frozen_whole():
    model, groups = regression(), {"a": group("bias", relative_rate=0.5)}
    list(learn(model, TrainParams(groups=groups, freeze=("bias",)), [step_of(X)]))
    np.testing.assert_array_equal(model.weights["bias"], 1)
    assert np.all(model.weights["kernel"].numpy() != 0.5)


def test_the_built_in_classes_as_params_train_as_the_plain_keys_do():
    shape = {"warmup_steps": 2, "decay": "cosine", "cosine_steps": 5}
    plain = TrainParams(learning_rate=0.1, adam_betas=(0.5, 0.6), adam_epsilon=0.1, **shape)
    chosen = TrainParams(
        schedule=Warmup.Params(peak=0.1, **shape),
        update_rule=Muon.Params(fallback=AdamW.Params(betas=(0.5, 0.6), epsilon=0.1)),
    )
    (*_, (_, _, expected)), (*_, (_, _, variables)) = (
        learn(regression(), p, [step_of(X)] * 4) for p in (plain, chosen)
    )
    np.testing.assert_equal(*({k: v.numpy() for k, v in x.items()} for x in (variables, expected)))


def test_a_rule_that_ignores_the_rate_cannot_move_a_weight_that_is_still_frozen():
    rule = rule_with(update=lambda self, weight, *_: weight.assign_add(tf.ones_like(weight)))
    p = TrainParams(update_rule=rule, freeze_at_first=("bias",), freeze_steps=2)
    history = [v["weights/bias"].numpy()[0] for _, _, v in learn(regression(), p, [step_of(X)] * 4)]
    assert history == [1, 1, 2, 3]


@pytest.mark.parametrize(
    ("run_peak", "keys", "expected"),
    [
        (None, {}, 1),
        (2, {}, 2),
        (2, {"schedule": Halving.Params()}, 2),
        (2, {"learning_rate": 0}, 0),
        (2, {"learning_rate": 3, "schedule": Halving.Params()}, 3),
        (2, {"schedule": Halving.Params(peak=4)}, 4),
    ],
)
def test_the_nearest_peak_wins(run_peak, keys, expected):
    p = TrainParams(learning_rate=1, schedule=Halving.Params(peak=run_peak))
    groups = WeightGroups(p.Set(groups={"b": group("bias", **keys)}), regression().weights)
    assert groups.rates(1) == {"learning_rate": run_peak or 1, "learning_rate_b": expected}


SHAPE_KEYS, ADAM_KEYS = {"warmup_steps", "decay", "cosine_steps"}, {"adam_betas", "adam_epsilon"}


@pytest.mark.parametrize(
    ("keys", "idle"),
    [
        ({"muon_weights": ("kernel",), "weight_decay": 1}, set()),
        ({"learning_rate": 0}, set()),
        ({"groups": {"b": group("bias", learning_rate=1, update_rule=Sgd.Params())}}, set()),
        ({"schedule": Halving.Params()}, SHAPE_KEYS),
        ({"schedule": Halving.Params(peak=1)}, {"learning_rate", *SHAPE_KEYS}),
        ({"schedule": schedule_with(lambda *_: 0.1)}, {"learning_rate", *SHAPE_KEYS}),
        ({"update_rule": Sgd.Params(), "muon_weights": ("kernel",)}, {"muon_weights", *ADAM_KEYS}),
        (
            {"groups": {"k": group("kernel", update_rule=Sgd.Params())}, "muon_weights": ("k",)},
            {"muon_weights"},
        ),
        ({"groups": {"all": group("*", learning_rate=1)}}, {"learning_rate"}),
        ({"groups": {"all": group("*", schedule=Halving.Params())}}, SHAPE_KEYS),
        ({"groups": {"all": group("*", update_rule=Sgd.Params())}}, ADAM_KEYS),
        ({"groups": {"all": group("*", weight_decay=0)}, "weight_decay": 1}, {"weight_decay"}),
    ],
)
def test_a_warning_names_exactly_the_keys_that_reach_no_weight(monkeypatch, caplog, keys, idle):
    monkeypatch.setattr(_groups, "_log", logging.getLogger(__name__))  # asrkit's may not propagate.
    WeightGroups(TrainParams(**keys), regression().weights).log()
    warnings = [each.message for each in caplog.records if each.levelno == logging.WARNING]
    named = {key for each in warnings for key in each.partition(": no effect")[0].split(", ")}
    assert named == {f"train.{key}" for key in idle}


OUTSIDE = tf.Variable(0.0)


def updating(change):
    """Returns the keys for a rule that subtracts `change(gradient, step)` from each weight."""
    return {"update_rule": rule_with(update=lambda _, w, g, s, r, t: w.assign_sub(change(g, t)))}


def with_slots(slots):
    return {"update_rule": rule_with(slots=lambda *_: slots)}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"groups": {"a": group("bais")}}, "train.groups.a.weights has 'bais', which matches no"),
        ({"groups": {"a": group("*", exclude=("x",))}}, "train.groups.a.exclude has 'x'"),
        ({"groups": {"a": group()}}, "train.groups.a has no weight to train"),
        ({"groups": {"a": group("bias")}, "freeze": ("bias",)}, "a has no weight to train"),
        ({"groups": {"a": group("*"), "b": group("b*")}}, "bias is in both train.groups.a and"),
        ({"groups": {"a": group("*", learning_rate=1, schedule=Halving.Params(peak=1))}}, "both"),
        ({"schedule": schedule_with(lambda *_: None)}, r"Mine.rate\(1\) must be a finite number"),
        ({"schedule": schedule_with(lambda _, step: 500 - step)}, r"rate\(1000\).* is -500"),
        ({"schedule": schedule_with(lambda *_: 1 / 0)}, r"(?s)your code.*test_own_rules.*ZeroDiv"),
        (with_slots({"weights": 0.0}), "'weights', which could collide"),
        (with_slots({"average": 0.0}), "'average', which could collide"),
        (with_slots({"weights/a": 0.0}), "'weights/a', which could collide"),
        (with_slots([0.0]), "must return a dict"),
        (with_slots({"a": "text"}), "finite numbers for 'a' of kernel"),
        (with_slots({"a": np.inf}), "finite numbers"),
        (with_slots({"a": None}), "finite numbers"),
        ({"update_rule": rule_with(update=lambda _, w, g, *rest: w - g)}, "returned a value"),
        (updating(lambda g, t: g * OUTSIDE), "a variable of its own"),
        (updating(lambda g, t: g * tf.Variable(1.0)), "a variable of its own"),
        (updating(lambda g, t: tf.random.normal(g.shape)), "draws random numbers"),
        (updating(lambda g, t: tf.cond(t > 9, lambda: tf.random.shuffle(g), lambda: g)), "random"),
        (updating(lambda g, t: tf.numpy_function(np.sign, [g], g.dtype)), "back into Python"),
        (updating(lambda g, t: tf.transpose(g, [1, 0]) @ g), r"(?s)your code.*update of kernel"),
        (updating(lambda g, t: tf.debugging.check_numerics(g / (t - 1), "")), "your code failed"),
    ],
)
def test_what_cannot_be_honoured_is_refused_before_any_step(keys, message):
    with pytest.raises(UserError, match=message):
        optimizer_of(TrainParams(**keys), regression().weights)


def test_the_built_in_parts_and_a_users_pass_their_checks():
    for schedule in (Warmup.Params(), Warmup.Params(decay="cosine"), Halving.Params()):
        check_schedule(schedule.Instantiate())
    check_update_rule(Muon.Params().Instantiate(), [(), (16, 24)])  # The scalar is AdamW's.
    check_update_rule(Assorted.Params().Instantiate(), [(5,)])


def counting(self, *_):
    """Returns the number of times that it has been called on this object."""
    self.calls = getattr(self, "calls", 0) + 1
    return self.calls


@pytest.mark.parametrize(
    ("rate", "message"),
    [
        (lambda self, step: self.p.peak / counting(self), "more than the step"),
        (lambda self, step: 0.1, "does not follow"),
        (lambda self, step: self.p.peak * (1 - step / 5000), "at least 0"),
    ],
)
def test_the_check_of_a_schedule_finds_each_fault(rate, message):
    with pytest.raises(AssertionError, match=message):
        check_schedule(schedule_with(rate).Instantiate())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda self, g: -g, "do not lower"),
        (lambda self, g: g / tf.norm(g), "gradient of zeros"),
        (lambda self, g: g / counting(self), "traced and resumed"),
        (lambda self, g: tf.strings.to_number(tf.as_string(g)), "XLA"),
    ],
)
def test_the_check_of_a_rule_finds_each_fault(change, message):
    rule = rule_with(update=lambda self, w, g, s, rate, t: w.assign_sub(rate * change(self, g)))
    with pytest.raises(AssertionError, match=message):
        check_update_rule(rule.Instantiate(), [(5,)])
