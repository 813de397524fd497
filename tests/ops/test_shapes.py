import importlib.resources
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from asrkit import ops
from asrkit.core import Padded
from asrkit.ops._library import kernels

LABELS = Padded(tf.constant([[1], [2]]), tf.constant([1, 1]))
# Each op as a function of one Padded, the shape that it takes, and the rank that it gives.
OPS = {
    "log_mel": (lambda x: ops.log_mel(x).values, [2, 500], 3),
    "resample": (lambda x: ops.resample(x, [8000, 8000], 16000).values, [2, 500], 2),
    "spec_augment": (lambda x: ops.spec_augment(x, [1, 2], time_mask_count=1).values, [2, 9, 4], 3),
    "ctc_loss": (lambda x: ops.ctc_loss(x, LABELS), [2, 9, 4], 1),
    "transducer_loss": (lambda x: ops.transducer_loss(x, LABELS), [2, 9, 2, 4], 1),
}
each_op = pytest.mark.parametrize(("op", "shape", "rank"), OPS.values(), ids=OPS)


def trace(op, shape, lengths=(None,)):
    spec = Padded(tf.TensorSpec(shape), tf.TensorSpec(lengths, tf.int32))
    return tf.function(op, autograph=False).get_concrete_function(spec)


def example(shape):
    return Padded(tf.random.stateless_normal(shape, [0, 0]), tf.constant([shape[1], 3]))


@each_op
def test_a_wrong_rank_is_refused_when_the_graph_is_built(op, shape, rank):
    actual = re.escape(str([*shape, 3]))
    with pytest.raises(ValueError, match=rf"must have shape \[batch, time.*but has shape {actual}"):
        trace(op, [*shape, 3])
    with pytest.raises(ValueError, match=r"lengths .* shape \[2\], but has shape \[3\]"):
        trace(op, shape, lengths=[3])


@each_op
@pytest.mark.parametrize("extra_axis", [[], [1]])
@pytest.mark.parametrize("known", [True, False])
def test_unknown_rank_and_a_channel_axis_work(op, shape, rank, extra_axis, known):
    x = example(shape)
    traced = trace(op, shape + extra_axis) if known else trace(op, None, None)
    assert traced.output_shapes.rank == rank
    result = traced(Padded(tf.reshape(x.values, shape + extra_axis), x.lengths))
    np.testing.assert_array_equal(result, op(x))


@each_op
def test_a_wrong_rank_that_is_unknown_at_first_is_refused_when_run(op, shape, rank):
    with pytest.raises(tf.errors.InvalidArgumentError, match="must have shape"):
        trace(op, None)(example([*shape, 3]))


@each_op
@pytest.mark.parametrize("lengths", [[3, 501], [-1, 3], [3], [3, 3, 3]])
def test_wrong_lengths_are_refused_when_run(op, shape, rank, lengths):
    traced = trace(op, [None] * len(shape))
    with pytest.raises(tf.errors.InvalidArgumentError, match="must"):
        traced(Padded(example(shape).values, tf.constant(lengths)))


def test_the_ops_follow_py_function_in_a_dataset():
    def prepare(x):
        samples = tf.py_function(lambda each: each, [x], tf.float32)
        lengths = tf.py_function(lambda: np.int32([800]), [], tf.int32)
        return ops.spec_augment(ops.log_mel(Padded(samples, lengths)), [0])

    dataset = tf.data.Dataset.from_tensors(tf.ones([1, 800])).map(prepare)
    assert dataset.element_spec.values.shape.as_list() == [1, None, 80]
    assert next(iter(dataset)).values.shape == (1, 3, 80)


def test_wrong_sizes_name_the_expected_and_the_actual_shape():
    with pytest.raises(ValueError, match=r"mean must have shape \[80\], but has shape \[40\]"):
        trace(lambda x: ops.log_mel(x, mean=tf.zeros([40])), [2, 500])
    with pytest.raises(
        ValueError, match=r"\[batch, time, 2, classes\], but has shape \[2, 9, 5, 4"
    ):
        trace(OPS["transducer_loss"][0], [2, 9, 5, 4])
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"must have size 2.*has size 5"):
        kernels().asrkit_transducer_loss(*example([2, 9, 5, 4]), *LABELS, threads=1)


def test_the_kernels_have_shape_functions_of_their_own():
    def raw(x):
        return kernels().asrkit_ctc_loss(*x, *LABELS, threads=1)

    shapes = [each.as_list() for each in trace(raw, [None, 9, 4]).output_shapes]
    assert shapes == [[2], [2, 9], [2, 9, None]]
    with pytest.raises(
        ValueError, match=r"logits must have shape \[B, T, V\], but has shape \[2, 9\]"
    ):
        trace(raw, [2, 9])
    with pytest.raises(
        ValueError, match=r"labels must have shape \[5, U\], but has shape \[2, 1\]"
    ):
        trace(raw, [5, 9, 4])


def test_our_declarations_of_the_c_api_are_tensorflows():
    header = Path(str(importlib.resources.files("asrkit.ops") / "tf_c_api.h"))
    theirs = ("kernels.h", "ops.h", "tf_tstring.h")
    source = "".join(f'#include "tensorflow/c/{name}"\n' for name in theirs)
    # Inside extern "C", a different second declaration is an error. A new name would not be.
    for name in set(re.findall(r"\b(TF_\w+)\(", header.read_text())):
        source += f"using Has{name} = decltype(&{name});\n"
    for name, value in re.findall(r"(TF_\w+) = (\d+)", header.read_text()):
        source += f"static_assert({name} == {value});\n"
    source += f'#include "{header}"\n'
    command = [
        "c++",
        "-std=c++17",
        "-fsyntax-only",
        f"-I{tf.sysconfig.get_include()}",
        "-xc++",
        "-",
    ]
    result = subprocess.run(command, input=source, text=True, capture_output=True)
    assert result.returncode == 0, result.stderr
