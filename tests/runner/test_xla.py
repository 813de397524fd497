"""The accelerator path, as far as a CPU can show it."""

import collections
import re
import runpy

import numpy as np
import pytest
import tensorflow as tf

from asrkit import registry, testing
from asrkit.core import RunParams, Seed, TrainParams
from asrkit.hyperparams._tree import key_texts
from asrkit.optimizers import WeightGroup
from asrkit.runner.cluster._devices import Devices, Replicas
from asrkit.runner.train._gradients import Gradients
from benchmarks.accelerator.steps import MadeUpStep, small_params
from support.corpora import ROOT
from support.hlo import faults_in
from support.regression import X, batch, optimizer_of, regression, step_of

FORBIDDEN = r"\w\[[\d,]*(?:<=|\?)|set-dimension-size|f64\[|c128\[|custom-call|Asrkit"
POSITIVE_FLOAT = r"\b(0\.0*[1-9]\d*|[1-9]\d*\.\d+)"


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


def gradient_hlo(p):
    """Returns a step's gradient as a TPU gets it: traced for any shape, and lowered for one."""
    step = MadeUpStep(p)
    signature = tf.nest.map_structure(tf.TensorSpec.from_tensor, step.arguments)
    batch = tf.nest.map_structure(
        lambda x: tf.TensorSpec([*[None] * min(len(x.shape), 2), *x.shape[2:]], x.dtype),
        signature[0],
    )
    traced = tf.function(
        lambda *arguments: step.gradients.backward(*arguments),
        [batch, *signature[1:]],
        autograph=False,
        jit_compile=True,
    )
    return traced.experimental_get_compiler_ir(*step.arguments)(stage="hlo")


@pytest.fixture(scope="module")
def lowered():
    """The parts that have passed. Recipes share many, and tracing takes seconds."""
    return set()


@pytest.mark.parametrize("recipe", registry.built_in_recipes())
def test_every_recipe_lowers_with_static_shapes_and_no_custom_op_or_float64(lowered, recipe):
    p = small_params(recipe, "train.precision:bfloat16", dropout=0.1)
    parts = parts_of(p)
    new = {name for name, text in parts.items() if text not in lowered}
    if not new:
        return
    if "encoder" in parts.keys() - new and "num_blocks" in key_texts(p.task.encoder):
        p.task.encoder.num_blocks = 2 if getattr(p.task, "intermediate_blocks", ()) else 0
    if new == {"encoder"} and "heads" in key_texts(p.task) and not p.train.lora:
        p.task.FromText("heads:{'ctc':'CtcHead'};decode_with:None")

    text = gradient_hlo(p)

    assert "bf16[" in text
    has_no_lattice = recipe.endswith(("Classifier", "Keywords", "Whisper", "Pretrain"))
    sign_of_the_loss = " log(" if has_no_lattice else " while("
    assert sign_of_the_loss in text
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


def loss_and_gradient(overrides=""):
    return MadeUpStep(small_params("librispeech.ConformerCtc", overrides)).loss_and_gradient(8)


@pytest.fixture(scope="module")
def native():
    return loss_and_gradient()


@pytest.mark.parametrize(
    ("overrides", "least", "most"),
    [
        ("train.xla:True;train.precision:bfloat16;task.encoder.recompute:True", 1e-3, 0.1),
        ("train.precision:float16", 1e-4, 0.02),
    ],
)
def test_a_step_equals_the_native_one_as_closely_as_its_precision_allows(
    native, overrides, least, most
):
    """check_compiled.py and `make check-accelerator` compare the other heads."""
    loss, gradient = loss_and_gradient(overrides)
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
        loss_and_gradient(f"task.encoder.dropout:0.1;task.encoder.recompute:{r}")
        for r in (False, True)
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
    p = small_params("demo.Conformer", f"train.xla:True;task.encoder.num_blocks:2;{aids}")
    assert not re.findall(FORBIDDEN, gradient_hlo(p))


def test_xla_does_not_optimise_the_recomputation_away():
    def matrix_products(recompute, stage):
        p = small_params("demo.Conformer", f"task.encoder.recompute:{recompute}")
        encoder = p.task.encoder.Instantiate(24)

        @tf.function(autograph=False, jit_compile=True)
        def gradients(features, key):
            with tf.GradientTape() as tape:
                loss = tf.nn.l2_loss(encoder(features, Seed(key)).values)
            return loss, tape.gradient(loss, encoder.trainable_variables)

        compiled = gradients.experimental_get_compiler_ir(
            testing.random_padded([45, 21], 24), tf.constant([1, 2])
        )
        return compiled(stage).count(" dot(")

    assert matrix_products(True, "optimized_hlo") >= matrix_products(False, "hlo") + 8
