"""The accelerator path, as far as a CPU can show it."""

import collections
import re
import runpy
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf

from asrkit import registry, testing
from asrkit.core import Batch, Padded, RunParams, Seed, Step, TrainParams, named_weights
from asrkit.core._input import batch_spec
from asrkit.hyperparams._tree import key_texts
from asrkit.optimizers import WeightGroup
from asrkit.runner.cluster._devices import Devices, Replicas
from asrkit.runner.train._gradients import Gradients
from support.corpora import ROOT
from support.hlo import faults_in
from support.regression import X, batch, optimizer_of, regression, step_of

FORBIDDEN = r"\w\[[\d,]*(?:<=|\?)|set-dimension-size|f64\[|c128\[|custom-call|Asrkit"
POSITIVE_FLOAT = r"\b(0\.0*[1-9]\d*|[1-9]\d*\.\d+)"
BINS, TOKENS = 24, 9
LABELS = Padded(tf.constant([[1, 2, 2], [4, 0, 0], [7, 3, 0]]), tf.constant([3, 1, 2]))
BATCH = Batch(testing.random_padded([45, 21, 33], BINS), LABELS)
SAMPLES = Batch(testing.random_padded([3000, 2100, 2500], 1), LABELS)
SIZES = {"num_blocks": 1, "num_layers": 1, "num_heads": 2, "subsampling_channels": 4}
SIZES |= {"dim": 16, "attention_dim": 8, "kernel_size": 3, "feed_forward_ratio": 2}
SIZES |= {"residual_convolutions": 1}


def tiny_params(recipe, overrides=""):
    """Returns a recipe's Params with one block, one decoder layer and small widths."""
    p = registry.get_params(recipe)
    if recipe.endswith("Wav2Vec2"):
        p.FromText("task.encoder.layout:Wav2Vec2Layout")
    for key in filter(lambda key: key.startswith("task."), key_texts(p)):
        if (name := key.rpartition(".")[2]) in SIZES and p.Get(key):
            p.Set(**{key: SIZES[name]})
    return p.FromText(overrides)


def parts_of(p):
    """Returns the text of the encoder's Params, of each head's, and of the task's other keys.

    Positive floats, such as weights and dropout, are made alike: they do not change the graph.
    """
    parts = collections.defaultdict(str)
    for key, text in sorted(key_texts(p.task).items()):
        if key != "heads" and not key.startswith(("search", "decode_with", "metric")):
            part = re.match(r"encoder|heads\.\w+|", key)[0]
            parts[part] += f"{key}:{re.sub(POSITIVE_FLOAT, '+', text)};"
    parts[""] += p.task.cls.__name__
    return parts


def gradients_of(p):
    """Returns the trainer's Gradients for a new model, and that model."""
    bins = 1 if p.model.endswith("Wav2Vec2") else BINS
    tf.random.set_seed(0)
    task = p.task.Instantiate(bins, TOKENS)
    input = SimpleNamespace(feature_dim=bins, column_types=dict)
    model = SimpleNamespace(task=task, weights=named_weights(task), input=input)
    model.of_task = lambda name: model
    return Gradients(p, model, Replicas(Devices())), model


def gradient_hlo(p):
    """Returns a step's gradient as a TPU gets it: traced for any shape, and lowered for one."""
    gradients, model = gradients_of(p)

    def step(batch, count, key, scale):
        return gradients.backward(batch, count, key, scale, False), gradients.drain()

    rest = (tf.constant(2), tf.constant([1, 2], tf.int64), tf.constant(1.0))
    signature = [batch_spec(model.input), *map(tf.TensorSpec.from_tensor, rest)]
    traced = tf.function(step, signature, autograph=False, jit_compile=True)
    batch = BATCH if model.input.feature_dim == BINS else SAMPLES
    return traced.experimental_get_compiler_ir(batch, *rest)(stage="hlo")


@pytest.fixture(scope="module")
def lowered():
    """The parts that have passed. Recipes share many, and tracing takes seconds."""
    return set()


@pytest.mark.parametrize("recipe", registry.built_in_recipes())
def test_every_recipe_lowers_with_static_shapes_and_no_custom_op_or_float64(lowered, recipe):
    p = tiny_params(recipe, "train.xla:True;train.precision:bfloat16;train.freeze:()")
    parts = parts_of(p)
    new = {name for name, text in parts.items() if text not in lowered}
    if not new:
        return
    if "encoder" not in new and "num_blocks" in key_texts(p.task.encoder):
        p.task.encoder.num_blocks = 0
    if new == {"encoder"} and "heads" in key_texts(p.task):
        p.task.FromText("heads:{'ctc':'CtcHead'};decode_with:None")

    text = gradient_hlo(p)

    assert "bf16[" in text
    assert (" log(" if "Classifier" in recipe else " while(") in text  # The loss is there.
    assert not re.findall(FORBIDDEN, text)
    lowered.update(parts.values())


def test_the_update_lowers_too_with_muon_decay_an_average_and_a_users_rule():
    shapes = {"matrix": (16, 24), "kernel": (3, 3, 2, 16), "bias": (5,), "own": (4, 4)}
    weights = {name: tf.Variable(tf.ones(shape)) for name, shape in shapes.items()}
    lion = runpy.run_path(ROOT / "examples/own_optimizer.py")["Lion"].Params()
    p = TrainParams(muon_weights=("matrix", "kernel"), weight_decay=0.1, average_decay=0.9)
    p.Set(groups={"own": WeightGroup.Params(weights=("own",), update_rule=lion)})
    update = tf.function(optimizer_of(p, weights).update, autograph=False, jit_compile=True)
    arguments = tf.ones([sum(map(np.prod, shapes.values()))]), tf.ones([2]), tf.ones([]), False

    text = update.experimental_get_compiler_ir(*arguments)(stage="hlo")

    assert all(f" {op}(" in text for op in ("dot", "sqrt", "sign"))  # Muon, AdamW and Lion.
    assert not re.findall(FORBIDDEN, text)


@pytest.mark.parametrize("flawed", [lambda x: x[x > 0], lambda x: tf.cast(x, tf.float64)])
def test_that_check_sees_a_dynamic_dimension_and_float64(flawed):
    traced = tf.function(flawed, autograph=False, jit_compile=True)
    assert re.findall(FORBIDDEN, traced.experimental_get_compiler_ir(tf.ones([3]))(stage="hlo"))


NO_DROPOUT = "task.encoder.dropout:0;task.heads.transducer.dropout:0"


def loss_and_gradient(overrides):
    p = tiny_params("librispeech.Conformer", f"train.clip_norm:None;{overrides}")
    gradients, _ = gradients_of(p)
    gradients.dry_run({"main": BATCH})
    values, metrics, _ = gradients.compute(Step([BATCH], [2], 0, 0), 1, loss_scale=8)
    return metrics["loss"], values.numpy()


@pytest.fixture(scope="module")
def native():
    return loss_and_gradient(NO_DROPOUT)


@pytest.mark.parametrize(
    ("overrides", "least", "most"),
    [
        ("train.xla:True", 0, 1e-4),
        ("train.xla:True;train.precision:bfloat16;task.encoder.recompute:True", 1e-3, 0.1),
        ("train.precision:float16", 1e-4, 0.02),
    ],
)
def test_a_step_equals_the_native_one_as_closely_as_its_precision_allows(
    native, overrides, least, most
):
    loss, gradient = loss_and_gradient(f"{NO_DROPOUT};{overrides}")
    np.testing.assert_allclose(loss, native[0], rtol=most / 10)
    assert least <= np.linalg.norm(gradient - native[1]) / np.linalg.norm(native[1]) < most


@pytest.mark.parametrize(
    "flawed",
    [
        lambda x: tf.while_loop(lambda y: y[0] < 9, lambda y: [2 * y], [x]),
        lambda x: tf.cond(x[0] > 0, lambda: tf.sort(x), lambda: tf.cumsum(x)),
    ],
)
def test_the_reader_of_optimised_programs_sees_what_needs_the_host(flawed):
    traced = tf.function(flawed, autograph=False, jit_compile=True)
    assert faults_in(traced.experimental_get_compiler_ir(tf.ones([3]))(stage="optimized_hlo"))


def test_recomputing_repeats_the_same_dropout():
    (_, kept), (_, again) = (
        loss_and_gradient(f"task.encoder.recompute:{r}") for r in (False, True)
    )
    np.testing.assert_allclose(again, kept, atol=1e-5)


@pytest.mark.parametrize("xla", [False, True])
def test_weight_noise_changes_the_gradient_in_its_time_and_leaves_the_weights_alone(xla):
    def gradients_at(steps, **keys):
        p, model = RunParams(train=TrainParams(xla=xla, clip_norm=None, **keys)), regression()
        gradients = Gradients(p, model, Replicas(Devices()))
        gradients.dry_run({"main": batch(X)})
        found = [gradients.compute(step_of(X), step, 1).values.numpy() for step in steps]
        np.testing.assert_array_equal(model.weights["kernel"], regression().weights["kernel"])
        return found

    clean, noisy, again, other = gradients_at(
        (1, 2, 2, 3), weight_noise=0.05, weight_noise_after_steps=1
    )
    np.testing.assert_allclose(clean, gradients_at([1])[0], rtol=1e-6)
    np.testing.assert_array_equal(noisy, again)
    assert min(np.abs(noisy - each).max() for each in (clean, other)) > 0.01


def test_the_aids_to_training_lower_too():
    aids = (
        "task.consistency:Consistency;task.intermediate_blocks:(1,);train.weight_noise:0.01;"
        "task.encoder.subsampling:8;task.encoder.depthwise_subsampling:True"
    )
    p = tiny_params("demo.Conformer", f"train.xla:True;task.encoder.num_blocks:2;{aids}")
    assert not re.findall(FORBIDDEN, gradient_hlo(p))


def test_xla_does_not_optimise_the_recomputation_away():
    def matrix_products(recompute, stage):
        p = tiny_params("demo.Conformer", f"task.encoder.recompute:{recompute}")
        encoder = p.task.encoder.Instantiate(BINS)

        @tf.function(autograph=False, jit_compile=True)
        def gradients(features, key):
            with tf.GradientTape() as tape:
                loss = tf.nn.l2_loss(encoder(features, Seed(key)).values)
            return loss, tape.gradient(loss, encoder.trainable_variables)

        compiled = gradients.experimental_get_compiler_ir(BATCH.features, tf.constant([1, 2]))
        return compiled(stage).count(" dot(")

    assert matrix_products(True, "optimized_hlo") >= matrix_products(False, "hlo") + 8
