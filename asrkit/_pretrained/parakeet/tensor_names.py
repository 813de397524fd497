"""The names and layouts of transformers' Parakeet tensors, beside those of asrkit's layers."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from asrkit._pretrained import tensor_table as links
from asrkit._pretrained.hub import Tensors
from asrkit._pretrained.tensor_table import IMPOSSIBLE, Link, Order, Table
from asrkit._store.source import Weights


def encoder(layout: Any, config: dict[str, Any]) -> Table:
    """Links the weights of a FastConformer. `config` is the checkpoint's `encoder_config`."""
    yield from _subsampling("encoder.subsampling", layout)
    has_bias = config.get("attention_bias", True)
    for number in range(layout.num_blocks):
        ours, theirs = f"encoder.blocks.{number}", f"encoder.layers.{number}"
        for side, n in (("in", 1), ("out", 2)):
            name, module = f"{ours}.feed_forward_{side}", f"{theirs}.feed_forward{n}"
            yield from links.norm(f"{name}.norm", f"{theirs}.norm_feed_forward{n}")
            yield _linear(f"{name}.hidden", f"{module}.linear1", has_bias)
            yield _linear(f"{name}.output", f"{module}.linear2", has_bias)
        yield from links.norm(f"{ours}.attention.norm", f"{theirs}.norm_self_att")
        yield from _attention(f"{ours}.attention", f"{theirs}.self_attn", has_bias)
        yield from links.norm(f"{ours}.convolution.norm", f"{theirs}.norm_conv")
        yield from _convolution(
            f"{ours}.convolution", f"{theirs}.conv", config.get("convolution_bias", True)
        )
        yield from links.norm(f"{ours}.norm", f"{theirs}.norm_out")


def ctc_head(name: str, order: Order) -> Table:
    """Links the weights of a CtcHead."""
    return links.logits(f"{name}.output", "ctc_head", order, kernel_axes=1)


def transducer_head(name: str, head: Any, order: Order) -> Table:
    """Links the weights of a TdtHead with the Params `head`."""
    yield links.linear(f"{name}.from_frames", "encoder_projector")
    yield links.by_token(f"{name}.predictor.embedding", "decoder.embedding.weight", order, 0)
    for number in range(head.num_layers):
        for ours, theirs in (("from_input", "ih"), ("from_state", "hh")):
            layer = f"{name}.predictor.layers.{number}.{ours}"
            yield links.transposed(f"{layer}.kernel", f"decoder.lstm.weight_{theirs}_l{number}")
            yield links.same(f"{layer}.bias", f"decoder.lstm.bias_{theirs}_l{number}")
    yield links.linear(f"{name}.predictor.output", "decoder.decoder_projector")
    yield _joint(name, "kernel", "joint.head.weight", len(head.durations), order)
    yield _joint(name, "bias", "joint.head.bias", len(head.durations), order)


def _joint(name: str, part: str, theirs: str, durations: int, order: Order) -> Link:
    """Links the kernel or the bias of the joint's output, where durations follow the tokens."""
    of_tokens, of_durations = f"{name}.output.{part}", f"{name}.duration_output.{part}"

    def load(read: Tensors) -> Weights:
        rows = read(theirs)
        tokens, absent = len(rows) - durations, IMPOSSIBLE if part == "bias" else 0
        yield of_tokens, links.in_our_order(rows[:tokens], order, absent).T
        if durations:
            yield of_durations, rows[tokens:].T

    def save(read: Tensors) -> Weights:
        rows = links.in_their_order(read(of_tokens).T, order)
        yield theirs, np.concatenate([rows, read(of_durations).T]) if durations else rows

    return Link(load, save)


def _linear(ours: str, theirs: str, has_bias: bool, kernel_axes: int = 0) -> Link:
    return links.linear(ours, theirs, unbiased=[theirs] * (not has_bias), kernel_axes=kernel_axes)


def _subsampling(name: str, layout: Any) -> Table:
    # Their list is a convolution and a ReLU, then again and again depthwise, pointwise and a ReLU.
    for number in range(layout.subsampling_factor.bit_length() - 1):
        module = f"{name}.layers.{max(3 * number - 1, 0)}"
        axes = (2, 3, 0, 1) if number else (2, 3, 1, 0)
        yield links.transposed(f"{name}.kernels.{number}", f"{module}.weight", axes)
        yield links.same(f"{name}.biases.{number}", f"{module}.bias")
        if number:
            pointwise = f"{name}.layers.{3 * number}"
            yield links.linear(f"{name}.pointwise.{number - 1}", pointwise, kernel_axes=2)

    # They flatten a frame by channel and then by bin, and asrkit the other way round.
    def swapped(matrix: NDArray[np.float32], *sizes: int) -> NDArray[np.float32]:
        return matrix.reshape(len(matrix), *sizes).transpose(0, 2, 1).reshape(matrix.shape)

    yield links.converted(
        f"{name}.output.kernel",
        f"{name}.linear.weight",
        lambda x: swapped(x, layout.subsampling_channels, -1).T,
        lambda x: swapped(x.T, -1, layout.subsampling_channels),
    )
    yield links.same(f"{name}.output.bias", f"{name}.linear.bias")


def _attention(ours: str, theirs: str, has_bias: bool) -> Table:
    for part in ("query", "key", "value", "output"):
        yield _linear(f"{ours}.{part}", f"{theirs}.{part[0]}_proj", has_bias)
    yield _positions(ours, f"{theirs}.relative_k_proj")
    yield links.same(f"{ours}.content_bias", f"{theirs}.bias_u")
    yield links.same(f"{ours}.position_bias", f"{theirs}.bias_v")


def _positions(ours: str, theirs: str) -> Link:
    """Links the projection of the distances, in whose inputs their sines and cosines alternate."""
    sines, cosines = f"{ours}.from_sines", f"{ours}.from_cosines"

    def load(read: Tensors) -> Weights:
        kernel = links.matrix_in(read, theirs).T
        yield sines, kernel[0::2]
        yield cosines, kernel[1::2]

    def save(read: Tensors) -> Weights:
        pairs = np.stack([read(sines), read(cosines)], 1)
        yield f"{theirs}.weight", pairs.reshape(-1, pairs.shape[2]).T

    return Link(load, save)


def _convolution(ours: str, theirs: str, has_bias: bool) -> Table:
    yield _linear(f"{ours}.gate", f"{theirs}.pointwise_conv1", has_bias, kernel_axes=1)
    yield links.depthwise(f"{ours}.kernel", f"{theirs}.depthwise_conv.weight")
    bias = f"{theirs}.depthwise_conv.bias" if has_bias else None
    yield links.batch_norm(f"{ours}.inner_norm", f"{theirs}.norm", bias)
    yield _linear(f"{ours}.output", f"{theirs}.pointwise_conv2", has_bias, kernel_axes=1)
