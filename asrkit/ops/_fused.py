"""The layers' arithmetic: a kernel of `fused/` where one can run, and else its plain form.

Each function computes what its namesake in `_plain_layers` does, where the shapes are given.
"""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from asrkit.core._padded import Padded, one_row
from asrkit.ops import _plain_layers as plain
from asrkit.ops._library import hides_kernels, is_native, kernels, threads


def linear(x: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
    if not is_native(x, "AsrkitLinear"):
        return plain.linear(x, kernel, bias)
    return _at_any_rank(kernels().asrkit_linear, x, kernel, bias)


def layer_norm(x: tf.Tensor, scale: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
    if not is_native(x, "AsrkitLayerNorm"):
        return plain.layer_norm(x, scale, bias)
    return _at_any_rank(kernels().asrkit_layer_norm, x, scale, bias)


def swish(x: tf.Tensor) -> tf.Tensor:
    return _at_any_rank(kernels().asrkit_swish, x) if is_native(x) else plain.swish(x)


def gelu(x: tf.Tensor) -> tf.Tensor:
    return _at_any_rank(kernels().asrkit_gelu, x) if is_native(x, "AsrkitGelu") else plain.gelu(x)


def dropout(x: tf.Tensor, seed: tf.Tensor, least: int, scale: float) -> tf.Tensor:
    if not is_native(x):
        return plain.dropout(x, seed, least, scale)
    return _at_any_rank(kernels().asrkit_dropout, x, seed, least=least, scale=scale)


def add_dropped(
    x: tf.Tensor, seed: tf.Tensor, onto: tf.Tensor, least: int, scale: float
) -> tf.Tensor:
    """Returns onto + dropout(x), for [B, T, D] only."""
    if not is_native(x):
        return plain.add_dropped(x, seed, onto, least, scale)
    return kernels().asrkit_add_dropped(x, seed, onto, least=least, scale=scale, threads=threads())


def gated_convolution(x: Padded, kernel: tf.Tensor, before: int) -> tf.Tensor:
    if not is_native(x.values):
        return plain.gated_convolution(x, kernel, before)
    return kernels().asrkit_gated_convolution(*x, kernel, before=before, threads=threads())


def depthwise_convolution(x: Padded, kernel: tf.Tensor, before: int) -> tf.Tensor:
    if not is_native(x.values):
        return plain.depthwise_convolution(x, kernel, before)
    open_gate = tf.fill(tf.shape(x.values), 30.0)  # Its sigmoid is 1 in float32.
    y = gated_convolution(Padded(tf.concat([x.values, open_gate], 2), x.lengths), kernel, before)
    y.set_shape(x.values.shape)
    return y


def convolution(x: Padded, kernel: tf.Tensor, bias: tf.Tensor, window: plain.Window) -> tf.Tensor:
    if not is_native(x.values):
        return plain.convolution(x, kernel, bias, window)
    y = kernels().asrkit_convolution(*x, kernel, bias, **window._asdict(), threads=threads())
    y.set_shape([None, None, -(-x.values.shape[2] // window.stride), None])
    return y


def strided_convolution(x: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor, stride: int) -> tf.Tensor:
    if not is_native(x):
        kernel = plain.hidden(kernel, x) if hides_kernels() else kernel
        return plain.strided_convolution(x, kernel, bias, stride)
    return kernels().asrkit_strided_convolution(x, kernel, bias, stride=stride, threads=threads())


def row_by_row(work: Callable[[Padded], tf.Tensor], x: Padded, dim: int) -> tf.Tensor:
    """Returns `work(x)`, [B, T, dim], computed on a CPU a row at a time to save memory.

    Each row comes without its padding, so the result's padding may be shorter, and is zeros.
    """
    if not is_native(x.values):
        return work(x)

    def one(row: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
        return work(one_row(row[0][: row[1]]))[0]

    spec = tf.RaggedTensorSpec([None, dim], ragged_rank=0, row_splits_dtype=tf.int32)
    rows = tf.map_fn(one, tuple(x), parallel_iterations=1, fn_output_signature=spec)
    return tf.ensure_shape(rows.to_tensor(), [None, None, dim])


def self_attention(
    x: Padded,
    num_heads: int,
    past: tf.Tensor | int,
    span: plain.AttentionSpan,
    rotary: bool = True,
    past_lengths: tf.Tensor | None = None,
) -> tf.Tensor:
    is_simple = not rotary and all(each is None for each in span) and past_lengths is None
    op = "AsrkitAttention" if is_simple and isinstance(past, int) and not past else ""
    # The kernel takes one length of the past for the whole batch.
    if not is_native(x.values, op) or (past_lengths is not None and x.values.shape[0] != 1):
        return plain.self_attention(x, num_heads, past, span, rotary, past_lengths)
    if past_lengths is not None:
        unused, past = past - past_lengths[0], past_lengths[0]
        x = Padded(x.values[:, unused:], x.lengths - unused)
    dim = x.values.shape[2] // 3
    angles = plain.angles(0, tf.shape(x.values)[1], plain.rotary_speeds(dim // num_heads))
    angles = angles if rotary else tf.zeros_like(angles)
    bounds = tf.stack([past, *(tf.int32.max if each is None else each for each in span)])
    y = kernels().asrkit_attention(
        *x, bounds, tf.cos(angles), tf.sin(angles), heads=num_heads, threads=threads()
    )
    y.set_shape([None, None, dim])
    return y


def _at_any_rank(op: Callable[..., tf.Tensor], x: tf.Tensor, *rest: Any, **attrs: Any) -> tf.Tensor:
    """Applies to [..., D] an op that takes [B, T, D] and treats each position alone."""
    if x.shape.rank == 3:
        return op(x, *rest, **attrs, threads=threads())
    shape = tf.shape(x)
    flat = tf.reshape(x, [1, tf.reduce_prod(shape[:-1]), shape[-1]])
    y = op(flat, *rest, **attrs, threads=threads())
    result = tf.reshape(y, tf.concat([shape[:-1], tf.shape(y)[2:]], 0))
    result.set_shape([*x.shape[:-1], y.shape[2]])
    return result


def _attrs(op: tf.Operation, *names: str) -> dict[str, Any]:
    return {name: op.get_attr(name) for name in (*names, "threads")}


@tf.RegisterGradient("AsrkitLinear")
def _linear_gradient(op: tf.Operation, upstream: tf.Tensor) -> Any:
    return kernels().asrkit_linear_gradient(*op.inputs, upstream, **_attrs(op))


@tf.RegisterGradient("AsrkitLayerNorm")
def _layer_norm_gradient(op: tf.Operation, upstream: tf.Tensor) -> Any:
    return kernels().asrkit_layer_norm_gradient(*op.inputs, upstream, **_attrs(op))


@tf.RegisterGradient("AsrkitSwish")
def _swish_gradient(op: tf.Operation, upstream: tf.Tensor) -> Any:
    return kernels().asrkit_swish_gradient(*op.inputs, upstream, **_attrs(op))


@tf.RegisterGradient("AsrkitGelu")
def _gelu_gradient(op: tf.Operation, upstream: tf.Tensor) -> Any:
    return kernels().asrkit_gelu_gradient(*op.inputs, upstream, **_attrs(op))


@tf.RegisterGradient("AsrkitStridedConvolution")
def _strided_convolution_gradient(op: tf.Operation, upstream: tf.Tensor) -> Any:
    return kernels().asrkit_strided_convolution_gradient(
        *op.inputs, upstream, **_attrs(op, "stride")
    )


@tf.RegisterGradient("AsrkitDropout")
def _dropout_gradient(op: tf.Operation, upstream: tf.Tensor) -> Any:
    return kernels().asrkit_dropout(upstream, op.inputs[1], **_attrs(op, "least", "scale")), None


@tf.RegisterGradient("AsrkitAddDropped")
def _add_dropped_gradient(op: tf.Operation, upstream: tf.Tensor) -> Any:
    return *_dropout_gradient(op, upstream), upstream


@tf.RegisterGradient("AsrkitGatedConvolution")
def _gated_convolution_gradient(op: tf.Operation, upstream: tf.Tensor) -> Any:
    attrs = _attrs(op, "before")
    by_x, by_kernel = kernels().asrkit_gated_convolution_gradient(*op.inputs, upstream, **attrs)
    return by_x, None, by_kernel


@tf.RegisterGradient("AsrkitConvolution")
def _convolution_gradient(op: tf.Operation, upstream: tf.Tensor) -> Any:
    tensors, attrs = (*op.inputs, *op.outputs, upstream), _attrs(op, *plain.Window._fields)
    by_x = kernels().asrkit_convolution_input_gradient(*tensors, **attrs)
    return by_x, None, *kernels().asrkit_convolution_weight_gradient(*tensors, **attrs)


@tf.RegisterGradient("AsrkitAttention")
def _attention_gradient(op: tf.Operation, upstream: tf.Tensor) -> Any:
    by_x = kernels().asrkit_attention_gradient(*op.inputs, upstream, **_attrs(op, "heads"))
    return by_x, None, None, None, None
