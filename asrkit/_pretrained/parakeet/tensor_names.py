"""From the names and layouts of transformers' Parakeet tensors to those of asrkit's layers."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asrkit._pretrained.hub import Tensors
from asrkit._store.source import Weights

_IMPOSSIBLE = -1e4  # The logit of a token that the checkpoint lacks.
_BATCH_NORM_EPSILON = np.float32(1e-5)

Order = Sequence[int | None]
"""The checkpoint's id of each of the task's tokens, or None for one that it lacks."""


def encoder(tensors: Tensors, layout: Any, config: dict[str, Any]) -> Weights:
    """Yields the weights of a FastConformer. `config` is the checkpoint's `encoder_config`."""
    yield from _subsampling(tensors, "encoder.subsampling", layout)
    has_bias = config.get("attention_bias", True)
    for number in range(layout.num_blocks):
        ours, theirs = f"encoder.blocks.{number}", f"encoder.layers.{number}"
        for side, n in (("in", 1), ("out", 2)):
            name, module = f"{ours}.feed_forward_{side}", f"{theirs}.feed_forward{n}"
            yield from _norm(tensors, f"{name}.norm", f"{theirs}.norm_feed_forward{n}")
            yield from _linear(tensors, f"{name}.hidden", f"{module}.linear1", has_bias)
            yield from _linear(tensors, f"{name}.output", f"{module}.linear2", has_bias)
        yield from _norm(tensors, f"{ours}.attention.norm", f"{theirs}.norm_self_att")
        yield from _attention(tensors, f"{ours}.attention", f"{theirs}.self_attn", has_bias)
        yield from _norm(tensors, f"{ours}.convolution.norm", f"{theirs}.norm_conv")
        yield from _convolution(
            tensors, f"{ours}.convolution", f"{theirs}.conv", config.get("convolution_bias", True)
        )
        yield from _norm(tensors, f"{ours}.norm", f"{theirs}.norm_out")


def ctc_head(tensors: Tensors, order: Order) -> Weights:
    """Yields the weights of the CtcHead."""
    matrix, bias = _matrix(tensors, "ctc_head"), tensors("ctc_head.bias")
    yield from _output("heads.ctc.output", matrix, bias, order)


def transducer_head(tensors: Tensors, name: str, head: Any, order: Order) -> Weights:
    """Yields the weights of a TdtHead with the Params `head`."""
    yield from _linear(tensors, f"{name}.from_frames", "encoder_projector")
    yield f"{name}.predictor.embedding", _reordered(tensors("decoder.embedding.weight"), order, 0)
    for number in range(head.num_layers):
        for ours, theirs in (("from_input", "ih"), ("from_state", "hh")):
            layer = f"{name}.predictor.layers.{number}.{ours}"
            yield f"{layer}.kernel", tensors(f"decoder.lstm.weight_{theirs}_l{number}").T
            yield f"{layer}.bias", tensors(f"decoder.lstm.bias_{theirs}_l{number}")
    yield from _linear(tensors, f"{name}.predictor.output", "decoder.decoder_projector")
    matrix, bias = _matrix(tensors, "joint.head"), tensors("joint.head.bias")
    tokens = len(matrix) - len(head.durations)  # The durations' logits follow the tokens'.
    yield from _output(f"{name}.output", matrix[:tokens], bias[:tokens], order)
    if head.durations:
        yield f"{name}.duration_output.kernel", matrix[tokens:].T
        yield f"{name}.duration_output.bias", bias[tokens:]


def _output(
    ours: str, matrix: NDArray[np.float32], bias: NDArray[np.float32], order: Order
) -> Weights:
    """Yields the Linear that gives logits, with its columns in the task's order."""
    yield f"{ours}.kernel", _reordered(matrix, order, 0).T
    yield f"{ours}.bias", _reordered(bias, order, _IMPOSSIBLE)


def _reordered(rows: NDArray[np.float32], order: Order, absent: float) -> NDArray[np.float32]:
    if len(rows) != sum(id is not None for id in order):
        raise ValueError(f"{len(rows)} rows, which is not one for each output")
    chosen = rows[[id or 0 for id in order]]
    chosen[[id is None for id in order]] = absent
    return chosen


def _matrix(tensors: Tensors, module: str) -> NDArray[np.float32]:
    """Returns the weight of a dense layer or of a pointwise convolution, [outputs, inputs]."""
    matrix = tensors(f"{module}.weight")
    return matrix.reshape(matrix.shape[:2])


def _linear(tensors: Tensors, ours: str, theirs: str, has_bias: bool = True) -> Weights:
    matrix = _matrix(tensors, theirs)
    yield f"{ours}.kernel", matrix.T
    yield f"{ours}.bias", tensors(f"{theirs}.bias") if has_bias else np.zeros(len(matrix), "f4")


def _norm(tensors: Tensors, ours: str, theirs: str) -> Weights:
    yield f"{ours}.scale", tensors(f"{theirs}.weight")
    yield f"{ours}.bias", tensors(f"{theirs}.bias")


def _subsampling(tensors: Tensors, name: str, layout: Any) -> Weights:
    # Their list is a convolution and a ReLU, then again and again depthwise, pointwise and a ReLU.
    for number in range(layout.subsampling_factor.bit_length() - 1):
        module = f"{name}.layers.{max(3 * number - 1, 0)}"
        axes = (2, 3, 0, 1) if number else (2, 3, 1, 0)
        yield f"{name}.kernels.{number}", tensors(f"{module}.weight").transpose(axes)
        yield f"{name}.biases.{number}", tensors(f"{module}.bias")
        if number:
            pointwise = f"{name}.layers.{3 * number}"
            yield from _linear(tensors, f"{name}.pointwise.{number - 1}", pointwise)
    # They flatten a frame by channel and then by bin, and asrkit the other way round.
    matrix = _matrix(tensors, f"{name}.linear")
    by_bin = matrix.reshape(len(matrix), layout.subsampling_channels, -1).transpose(0, 2, 1)
    yield f"{name}.output.kernel", by_bin.reshape(matrix.shape).T
    yield f"{name}.output.bias", tensors(f"{name}.linear.bias")


def _attention(tensors: Tensors, ours: str, theirs: str, has_bias: bool) -> Weights:
    for part in ("query", "key", "value", "output"):
        yield from _linear(tensors, f"{ours}.{part}", f"{theirs}.{part[0]}_proj", has_bias)
    positions = _matrix(tensors, f"{theirs}.relative_k_proj").T  # Sines and cosines alternate.
    yield f"{ours}.from_sines", positions[0::2]
    yield f"{ours}.from_cosines", positions[1::2]
    yield f"{ours}.content_bias", tensors(f"{theirs}.bias_u")
    yield f"{ours}.position_bias", tensors(f"{theirs}.bias_v")


def _convolution(tensors: Tensors, ours: str, theirs: str, has_bias: bool) -> Weights:
    """Yields a convolution module. Its batch norm takes in its statistics and the bias before."""
    yield from _linear(tensors, f"{ours}.gate", f"{theirs}.pointwise_conv1", has_bias)
    kernel = tensors(f"{theirs}.depthwise_conv.weight")
    yield f"{ours}.kernel", kernel.transpose(1, 2, 0)[..., np.newaxis]
    deviation = np.sqrt(tensors(f"{theirs}.norm.running_var") + _BATCH_NORM_EPSILON)
    scale = tensors(f"{theirs}.norm.weight") / deviation
    shift = tensors(f"{theirs}.depthwise_conv.bias") if has_bias else 0
    shift = shift - tensors(f"{theirs}.norm.running_mean")
    yield f"{ours}.inner_norm.scale", scale
    yield f"{ours}.inner_norm.bias", tensors(f"{theirs}.norm.bias") + scale * shift
    yield from _linear(tensors, f"{ours}.output", f"{theirs}.pointwise_conv2", has_bias)
