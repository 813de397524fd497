"""The names and layouts of transformers' wav2vec2 tensors, beside those of asrkit's layers.

The encoder's names are without the model's prefix, which a checkpoint may lack.
"""

from typing import Any

import numpy as np

from asrkit._pretrained import tensor_table as links
from asrkit._pretrained.hub import Tensors
from asrkit._pretrained.tensor_table import Link, Order, Table
from asrkit._store.source import Weights

PREFIXES = {"wav2vec2": "wav2vec2.", "wav2vec2-conformer": "wav2vec2_conformer."}
"""By `model_type`."""


def encoder(layout: Any) -> Table:
    """Links the weights of a Wav2Vec2 with this layout."""
    for number, channels in enumerate(layout.channels):
        layer = f"feature_extractor.conv_layers.{number}"
        yield links.transposed(f"encoder.features.kernels.{number}", f"{layer}.conv.weight")
        yield _optional(f"encoder.features.biases.{number}", f"{layer}.conv.bias", channels)
        if number == 0 or layout.convolution_norm == "layer":
            yield from links.norm(f"encoder.features.norms.{number}", f"{layer}.layer_norm")
    yield from links.norm("encoder.feature_norm", "feature_projection.layer_norm")
    yield links.linear("encoder.projection", "feature_projection.projection")
    yield _optional("encoder.mask", "masked_spec_embed", layout.dim)
    yield from links.norm("encoder.norm", "encoder.layer_norm")
    positions = "encoder.pos_conv_embed.conv"
    if layout.blocks == "conformer":
        yield _unused_positions(positions, layout.dim)
    else:
        yield _positions("encoder.positions.kernel", positions)
        yield links.same("encoder.positions.bias", f"{positions}.bias")
    for number in range(layout.num_blocks):
        name, module = f"encoder.blocks.{number}", f"encoder.layers.{number}"
        if layout.blocks == "conformer":
            yield links.same(f"{name}.attention.speeds", "encoder.embed_positions.inv_freq")
            yield from _conformer_block(name, module)
        else:
            yield from _transformer_block(name, module)


def head(name: str, order: Order) -> Table:
    """Links the weights of a CtcHead."""
    return links.logits(f"{name}.output", "lm_head", order)


def _optional(ours: str, theirs: str, size: int) -> Link:
    """Links a vector that is zeros where the checkpoint lacks it."""

    def load(read: Tensors) -> Weights:
        try:
            value = read(theirs)
        except KeyError:
            value = np.zeros(size, np.float32)
        yield ours, value

    return links.same(ours, theirs)._replace(load=load)


def _positions(ours: str, theirs: str) -> Link:
    """Links the kernel that gives positions, whose weight norm asrkit has multiplied out."""

    def load(read: Tensors) -> Weights:
        size, direction = (
            links.first_of(read, f"{theirs}.{old}", f"{theirs}.parametrizations.weight.{new}")
            for old, new in (("weight_g", "original0"), ("weight_v", "original1"))
        )
        wide = direction.astype(np.float64)
        kernel = size * wide / np.linalg.norm(wide, axis=(0, 1), keepdims=True)
        yield ours, kernel.T.astype(np.float32)

    def save(read: Tensors) -> Weights:
        direction = read(ours).T
        size = np.linalg.norm(direction.astype(np.float64), axis=(0, 1), keepdims=True)
        yield f"{theirs}.weight_g", size.astype(np.float32)
        yield f"{theirs}.weight_v", direction

    return Link(load, save)


def _unused_positions(theirs: str, dim: int) -> Link:
    """A Conformer stores this convolution, but never uses it. It is saved with a width of 1."""

    def save(read: Tensors) -> Weights:
        yield f"{theirs}.weight_g", np.zeros([1, 1, 1], np.float32)
        yield f"{theirs}.weight_v", np.ones([dim, 1, 1], np.float32)
        yield f"{theirs}.bias", np.zeros(dim, np.float32)

    return Link(lambda read: iter(()), save)


def _attention(name: str, norm: str, query: str, key: str, value: str, out: str) -> Table:
    yield from links.norm(f"{name}.norm", norm)
    yield links.linear(f"{name}.query_key", query, key)
    yield links.linear(f"{name}.value", value)
    yield links.linear(f"{name}.output", out)


def _feed_forward(name: str, norm: str, module: str) -> Table:
    yield from links.norm(f"{name}.norm", norm)
    yield links.linear(f"{name}.hidden", f"{module}.intermediate_dense")
    yield links.linear(f"{name}.output", f"{module}.output_dense")


def _transformer_block(name: str, module: str) -> Table:
    projections = (f"{module}.attention.{each}_proj" for each in ("q", "k", "v", "out"))
    yield from _attention(f"{name}.attention", f"{module}.layer_norm", *projections)
    yield from _feed_forward(
        f"{name}.feed_forward", f"{module}.final_layer_norm", f"{module}.feed_forward"
    )


def _conformer_block(name: str, module: str) -> Table:
    projections = (f"{module}.self_attn.linear_{each}" for each in ("q", "k", "v", "out"))
    yield from _attention(f"{name}.attention", f"{module}.self_attn_layer_norm", *projections)
    for ours, theirs in (("feed_forward_in", "ffn1"), ("feed_forward_out", "ffn2")):
        own = f"{module}.{theirs}"
        yield from _feed_forward(f"{name}.{ours}", f"{own}_layer_norm", own)
    yield from _convolution(f"{name}.convolution", f"{module}.conv_module")
    yield from links.norm(f"{name}.norm", f"{module}.final_layer_norm")


def _convolution(name: str, module: str) -> Table:
    gate, output = f"{module}.pointwise_conv1", f"{module}.pointwise_conv2"
    yield from links.norm(f"{name}.norm", f"{module}.layer_norm")
    yield links.linear(f"{name}.gate", gate, unbiased=[gate], kernel_axes=1)
    yield links.depthwise(f"{name}.kernel", f"{module}.depthwise_conv.weight")
    yield links.batch_norm(f"{name}.inner_norm", f"{module}.batch_norm")
    yield links.linear(f"{name}.output", output, unbiased=[output], kernel_axes=1)
