"""LoRA, checkpoints that hold only changes, and what a run inherits from its base."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf

import asrkit
from asrkit import registry
from asrkit._base.errors import UserError
from asrkit._pretrained.find import find_source
from asrkit._store.logdir import Logdir
from asrkit._store.restoring import value_of
from asrkit.core import Metric, RunParams, TrainParams, named_weights, weight
from asrkit.core._train_params import saves_changes_only
from asrkit.hyperparams._stored import load_stored_text
from asrkit.layers import Linear
from asrkit.optimizers import Lora, WeightGroup
from asrkit.runner.cluster._devices import Devices, Replicas
from asrkit.runner.config._inheritance import with_inherited
from asrkit.runner.config._overrides import overridden, overrides_of
from asrkit.runner.score._checkpoint_model import CheckpointModel
from asrkit.runner.train import _freezing, _lora, _set_up
from asrkit.runner.train._gradients import Gradients
from asrkit.runner.train._groups import WeightGroups
from support import own_recipes, parakeet_models, whisper_models
from support.regression import X, batch, optimizer_of, regression, step_of


class Mixed(tf.Module):
    """Reads matrices in each way that a layer may, and knows nothing of LoRA."""

    def __init__(self):
        super().__init__()
        self.below, self.dense, self.frozen = Linear(3, 3), Linear(3, 4), Linear(4, 4)
        self.raw, self.table, self.again = (weight([4, 4], 4) for _ in range(3))
        raw = self.raw
        self.closure = lambda x: x @ raw + raw[0]

    def loss(self, features, labels, seed):
        x = self.frozen(tf.tanh(self.dense(self.below(features.values[:, 0]))))
        x = self.closure(x) * tf.gather(self.table, labels.values[:, 0])
        x = tf.recompute_grad(lambda x: tf.tanh(tf.matmul(x, self.again)))(x)
        return {"loss": Metric(tf.reduce_sum(tf.square(x - 1), 1), 1)}


def adapted(task, p):
    """Returns a stand-in for the model of a task, with LoRA's factors."""
    weights = named_weights(task)
    input = SimpleNamespace(feature_dim=3, column_types=dict)
    model = SimpleNamespace(task=task, weights=weights | _lora.new_factors(p, weights), input=input)
    model.of_task = lambda name: model
    return model


@pytest.mark.parametrize("xla", [False, True])
def test_the_gradient_is_that_of_the_merged_matrices(xla):
    matrices = ("dense.kernel", "raw", "table", "again")
    lora = Lora.Params(weights=matrices, full_weights=("frozen.bias",), rank=2, alpha=3)
    p = TrainParams(lora=lora, xla=xla, clip_norm=None)
    tf.random.set_seed(0)
    model = adapted(Mixed(), p)
    weights = model.weights
    for name in matrices:
        weights[f"{name}:lora_b"].assign(tf.random.normal([2, 4], stddev=0.3))
    gradients = Gradients(RunParams(train=p), model, Replicas(Devices()))
    gradients.dry_run({"main": batch(X)})
    found = gradients.compute(step_of(X), 1, 1.0).values

    factors = {x: [weights[f"{x}:lora_{side}"].numpy() for side in "ab"] for x in matrices}
    for name, (a, b) in factors.items():
        weights[name].assign_add(1.5 * a @ b)
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(model.task.loss(*batch(X)[:2], None)["loss"].total)
    full = tape.gradient(loss, {name: weights[name] for name in [*matrices, "frozen.bias"]})
    expected = {"frozen.bias": full["frozen.bias"].numpy()}
    for name, (a, b) in factors.items():
        by_matrix = 1.5 * tf.convert_to_tensor(full[name]).numpy()
        expected |= {f"{name}:lora_a": by_matrix @ b.T, f"{name}:lora_b": a.T @ by_matrix}
    trained = _freezing.trained(p, weights)
    assert trained.keys() == expected.keys()
    expected = np.concatenate([expected[name].ravel() for name in trained])
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-6)

    if not xla:  # Only the two factors of `dense` get the op that makes a kernel's gradient.
        graph = gradients._rounds["main", False].get_concrete_function().graph
        ops = [op for op in graph.get_operations() if op.type == "AsrkitLinearGradient"]
        assert sorted(op.inputs[1].shape.as_list() for op in ops) == [[2, 4], [3, 2]]
        # Of the frozen products' backward passes, only that above the lowest factor ever runs.
        run, waiting = set(), [*graph.control_outputs, *(each.op for each in graph.outputs)]
        while waiting:
            run.add(op := waiting.pop())
            waiting += {*op.control_inputs, *(each.op for each in op.inputs)} - run
        assert [op.inputs[1].shape for op in run if op.type == "AsrkitRowProducts"] == [[4, 4]]


def test_a_matrix_that_lora_cannot_reach_is_refused():
    task = Mixed()
    traced = tf.function(task.closure, autograph=False)
    task.closure = traced.get_concrete_function(tf.TensorSpec([None, 4]))
    p = TrainParams(lora=Lora.Params(weights=("raw",)))
    gradients = Gradients(RunParams(train=p), adapted(task, p), Replicas(Devices()))
    with pytest.raises(UserError, match="cannot adapt raw"):
        gradients.dry_run({"main": batch(X)})


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("lora.weights:('dens.*',)", "matches no weight"),
        ("lora.weights:('*.bias',)", "matches no matrix"),
        ("lora.full_weights:('norm',)", "full_weights has 'norm'"),
        ("freeze:('*.kernel',)", "no matrix to adapt"),
    ],
)
def test_patterns_that_reach_nothing_are_refused(keys, message):
    with pytest.raises(UserError, match=message):
        adapted(Mixed(), TrainParams().FromText(f"lora:Lora;{keys}"))


def test_freezing_and_groups_follow_a_factors_matrix():
    group = WeightGroup.Params(weights=("dense.kernel",), exclude=("*:lora_a",))
    lora = Lora.Params(full_weights=("frozen.*",))
    p = TrainParams(lora=lora, freeze=("below.*", "frozen.bias"), groups={"own": group})
    treatments = WeightGroups(p, adapted(Mixed(), p).weights).treatments
    groups = {name: each.group for name, each in treatments.items()}
    assert groups == {"frozen.kernel": 0, "dense.kernel:lora_a": 0, "dense.kernel:lora_b": 1}


def test_a_users_own_keys_and_weights_keep_their_names():
    p = TrainParams().Define("lora", 4, "Theirs.").Define("save_changes_only", True, "Theirs.")
    task = Mixed()
    task.dense.lora_a = weight([3, 4])
    model = adapted(task, p)
    assert _freezing.trained(p, model.weights).keys() == named_weights(task).keys()
    assert not saves_changes_only(p)
    assert load_stored_text(stored := TrainParams(), "lora : 4", "params.txt") == ["lora"]
    assert (stored.lora, saves_changes_only(stored)) == (4, False)
    Gradients(RunParams(train=p), model, Replicas(Devices()))._refuse_unadapted([])


def test_a_frozen_weight_is_its_own_average():
    weights = regression().weights
    variables = optimizer_of(TrainParams(freeze=("kernel",), average_decay=0.9), weights).variables
    assert variables["average/kernel"] is weights["kernel"]
    assert variables["average/bias"] is not weights["bias"]


def weights_of(name):
    return dict(find_source(str(name)).weights())


@pytest.fixture(scope="module")
def runs(tiny_corpus, tmp_path_factory):
    """A base, and a LoRA run from it that was scored on Dev along the way."""
    folder = tmp_path_factory.mktemp("lora")

    def train(name, overrides, job="trainer"):
        where = {"data_dir": tiny_corpus, "logdir": folder / name}
        return asrkit.train(own_recipes.Tiny, overrides=overrides, job=job, **where)

    train("base", "train.max_steps:1;train.hold_out_share:0.5")  # Its statistics are its own.
    keys = f"train.init_from:{folder}/base;train.keep_tokens:True;train.save_interval_steps:2;"
    lora = f"{keys}train.score_start:True;train.lora:Lora;train.lora.rank:2;"
    lora += "train.lora.full_weights:('heads.*.bias',);train.lora.merged_share:0.75"
    train("run", lora, "trainer,evaler_dev")
    return SimpleNamespace(folder=folder, train=train, keys=keys, lora=lora)


def test_a_checkpoint_holds_the_changes_and_loads_merged(runs):
    logdir, base = Logdir(runs.folder / "run"), weights_of(runs.folder / "base")
    saved, bias = logdir.checkpoints.read(4), "heads.ctc.output.bias"
    assert saved["version"] == 2
    assert not [name for name in saved if name.endswith((".kernel", "linear.bias"))]
    expected = base | {bias: saved[f"weights/{bias}"]}
    for name in ("encoder.linear.kernel", "heads.ctc.output.kernel"):
        a, b = (saved[f"weights/{name}:lora_{side}"] for side in "ab")
        assert b.any()
        expected[name] = base[name] + 0.75 * 8 * a @ b
    found = weights_of(logdir.checkpoints.prefix(4))
    assert found.keys() == expected.keys()
    for name in found:
        np.testing.assert_allclose(found[name], expected[name], atol=1e-6)
    np.testing.assert_equal(weights_of(logdir.checkpoints.prefix(0)), base)
    assert logdir.assets() == Logdir(runs.folder / "base").assets()


@pytest.mark.parametrize("step", [0, 2])
def test_resuming_and_scoring_change_nothing(runs, step):
    """The first run lent its base's memory to the evaler, and this one does not."""
    logdir = Logdir(shutil.copytree(runs.folder / "run", runs.folder / f"from-{step}"))
    for later in range(step + 2, 5, 2):
        for file in logdir.checkpoints.files(later):
            file.unlink()
    runs.train(f"from-{step}", runs.lora)
    unbroken = Logdir(runs.folder / "run").checkpoints.read(4)
    np.testing.assert_equal(logdir.checkpoints.read(4), unbroken)


def test_the_base_is_in_memory_once(runs):
    logdir, name = Logdir(runs.folder / "run"), "encoder.linear.kernel"
    model, base = _set_up.resumed_model(logdir.params(), logdir)
    scored = CheckpointModel(logdir.params(), logdir)

    def held():
        return [bool(value_of(each.weights[name]).any()) for each in (model, scored.model)]

    during = []
    base.lending_to(lambda: during.extend([scored.load(4), *held()]))()
    assert (during, held()) == ([4, False, True], [True, False])
    scored.load(4)
    merged = weights_of(logdir.checkpoints.prefix(4))[name]
    np.testing.assert_equal(value_of(scored.model.weights[name]), merged)


def test_a_base_that_has_moved_or_changed_is_explained(runs, tmp_path):
    run, base = (shutil.copytree(runs.folder / x, tmp_path / x) for x in ("run", "base"))
    pin = run / "train/base.json"

    def load_from(location):
        pin.write_text(json.dumps(json.loads(pin.read_text()) | {"location": str(location)}))
        return weights_of(run)

    np.testing.assert_equal(load_from(base), weights_of(runs.folder / "run"))
    with pytest.raises(UserError, match=f'cannot be loaded: .*gone.* set "location" in {pin}'):
        load_from(tmp_path / "gone")
    with pytest.raises(UserError, match="this run itself"):
        load_from(run)
    checkpoints, name = Logdir(base).checkpoints, "weights/encoder.linear.kernel"
    saved = checkpoints.read(1)
    checkpoints.save(1, saved | {name: saved[name].T})
    with pytest.raises(UserError, match=r"has changed .* encoder\.linear\.kernel has other"):
        load_from(base)
    pin.unlink()
    with pytest.raises(UserError, match=r"base\.json is missing"):
        weights_of(run)


def test_plain_freezing_can_save_changes_only(runs):
    keys = "train.freeze:('encoder.*',);train.average_decay:0.5;train.save_changes_only:True"
    logdir = Logdir(runs.folder / "frozen")
    runs.train("frozen", runs.keys + keys)
    saved, found = logdir.checkpoints.read(4), weights_of(logdir.path)
    assert not [name for name in saved if "encoder" in name]
    averages = {name: saved[f"average/{name}"] for name in found if name.startswith("heads")}
    np.testing.assert_equal(found, weights_of(runs.folder / "base") | averages)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("train.lora:Lora;train.init_from:None", "needs a model to start from"),
        ("train.lora:Lora;input.tokenizer:Characters", r"random start.*: heads\.\*\. Add them"),
        ("train.save_changes_only:True", "nothing to leave out"),
    ],
)
def test_a_run_with_no_use_for_its_base_is_refused(runs, keys, message):
    start = "" if "init_from" in keys else runs.keys
    with pytest.raises(UserError, match=message):
        runs.train("refused", start + keys)


def settled(*texts):
    recipe = registry.get_params("demo.Conformer")
    overrides = [each for text in texts for each in overrides_of(text)]
    return overridden(recipe, with_inherited(recipe, overrides, None))


@pytest.mark.parametrize(
    "write", [whisper_models.write, lambda at: parakeet_models.write(at, "tdt")]
)
def test_a_run_inherits_keys_from_its_base(write, tmp_path):
    start = f"train.init_from:{write(tmp_path / 'base')}"
    base = find_source(str(tmp_path / "base")).params()
    p = settled("train.inherit:('task','input');task.encoder.dropout:0.3", start)
    assert (p.task, p.input) == (base.task.Set(**{"encoder.dropout": 0.3}), base.input)
    tokenizer = settled(start, "input.tokenizer:HuggingFaceTokenizer").input.tokenizer
    assert tokenizer == base.input.tokenizer
    for key, message in (("train", "only keys of task and input"), ("task.head", "no such key")):
        with pytest.raises(UserError, match=message):
            settled(start, f"train.inherit:('{key}',)")
