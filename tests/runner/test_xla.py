"""The accelerator path, as far as a CPU can show it."""

import re
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf

from asrkit import registry, testing
from asrkit.core import Batch, Padded, Step, named_weights
from asrkit.core._input import batch_spec
from asrkit.runner.cluster._devices import Devices, Replicas
from asrkit.runner.train._gradients import Gradients
from asrkit.runner.train._optimizer import Optimizer

FORBIDDEN = r"\w\[[\d,]*(?:<=|\?)|set-dimension-size|f64\[|c128\[|custom-call|Asrkit"
BINS, TOKENS = 24, 9
LABELS = Padded(tf.constant([[1, 2, 2], [4, 0, 0], [7, 3, 0]]), tf.constant([3, 1, 2]))
BATCH = Batch(testing.random_padded([45, 21, 33], BINS), LABELS)
SAMPLES = Batch(testing.random_padded([3000, 2100, 2500], 1), LABELS)


def spec_for(bins):
    return batch_spec(SimpleNamespace(feature_dim=bins, column_types=dict))


def gradients_of(recipe, overrides, blocks=1):
    p, bins, depth = registry.get_params(recipe), BINS, "task.encoder.num_blocks"
    if recipe.endswith("Wav2Vec2"):
        bins, depth = 1, "task.encoder.layout:Wav2Vec2Layout;task.encoder.layout.num_blocks"
    p.FromText(f"{depth}:{blocks};{overrides}")
    tf.random.set_seed(0)
    task = p.task.Instantiate(bins, TOKENS)
    input = SimpleNamespace(feature_dim=bins, column_types=dict)
    model = SimpleNamespace(task=task, weights=named_weights(task), input=input)
    return Gradients(p, model, Replicas(Devices()))


def hlo(gradients):
    """Of a whole step, as a TPU would get it: traced for any shape, and compiled for this one."""
    optimizer = Optimizer(gradients._p.train, named_weights(gradients._task))

    def step(batch, count, key, number):
        metrics = gradients.backward(batch, count, key, number, False)
        optimizer.update(gradients._reduce(number)[0], number, number, number)
        return metrics

    rest = (tf.constant(2), tf.constant([1, 2], tf.int64), tf.constant(1.0))
    bins = gradients._task.encoder.input_dim
    signature = [spec_for(bins), *map(tf.TensorSpec.from_tensor, rest)]
    traced = tf.function(step, signature, autograph=False, jit_compile=True)
    return traced.experimental_get_compiler_ir(BATCH if bins == BINS else SAMPLES, *rest)


@pytest.mark.parametrize("recipe", registry.built_in_recipes())
def test_every_recipe_lowers_with_static_shapes_and_no_custom_op_or_float64(recipe):
    text = hlo(gradients_of(recipe, "train.xla:True;train.precision:bfloat16"))(stage="hlo")

    assert "bf16[" in text
    assert (" log(" if "Classifier" in recipe else " while(") in text  # The loss is there.
    assert not re.findall(FORBIDDEN, text)


@pytest.mark.parametrize("flawed", [lambda x: x[x > 0], lambda x: tf.cast(x, tf.float64)])
def test_that_check_sees_a_dynamic_dimension_and_float64(flawed):
    traced = tf.function(flawed, autograph=False, jit_compile=True)
    assert re.findall(FORBIDDEN, traced.experimental_get_compiler_ir(tf.ones([3]))(stage="hlo"))


SMALL = (
    "task.encoder.dim:16;task.encoder.num_heads:2;task.encoder.subsampling_channels:4;"
    "task.heads.transducer.dim:8;train.clip_norm:None"
)
NO_DROPOUT = "task.encoder.dropout:0;task.heads.transducer.dropout:0"


def loss_and_gradient(overrides):
    gradients = gradients_of("librispeech.Conformer", f"{SMALL};{overrides}")
    gradients.dry_run(BATCH)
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


def test_recomputing_repeats_the_same_dropout():
    (_, kept), (_, again) = (
        loss_and_gradient(f"task.encoder.recompute:{r}") for r in (False, True)
    )
    np.testing.assert_allclose(again, kept, atol=1e-5)


@pytest.mark.parametrize("xla", [False, True])
def test_weight_noise_changes_the_gradient_in_its_time_and_leaves_the_weights_alone(native, xla):
    noise = f"train.xla:{xla};train.weight_noise:0.05;train.weight_noise_after_steps:1"
    gradients = gradients_of("librispeech.Conformer", f"{SMALL};{NO_DROPOUT};{noise}")
    before = [each.numpy() for each in gradients._weights]
    gradients.dry_run(BATCH)
    clean, noisy, again, other = (
        gradients.compute(Step([BATCH], [2], 0, 0), step, 1).values.numpy() for step in (1, 2, 2, 3)
    )
    np.testing.assert_allclose(clean, native[1], atol=1e-3)
    np.testing.assert_array_equal(noisy, again)
    assert min(np.abs(noisy - each).max() for each in (clean, other)) > 0.01
    np.testing.assert_equal([each.numpy() for each in gradients._weights], before)


def test_the_aids_to_training_lower_too():
    aids = (
        "task.consistency:Consistency;task.intermediate_blocks:(1,);train.weight_noise:0.01;"
        "task.encoder.subsampling:8;task.encoder.depthwise_subsampling:True"
    )
    text = hlo(gradients_of("demo.Conformer", f"train.xla:True;{aids}", blocks=2))(stage="hlo")
    assert not re.findall(FORBIDDEN, text)


def test_xla_does_not_optimise_the_recomputation_away():
    def products(recompute):
        settings = f"task.encoder.subsampling_channels:4;task.encoder.recompute:{recompute}"
        text = hlo(gradients_of("demo.Conformer", f"train.xla:True;{settings}"))("optimized_hlo")
        return text.count(" dot(")

    assert products(True) >= products(False) + 8
