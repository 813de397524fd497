"""The wav2vec 2.0 encoder (Baevski et al. 2020), from samples to frames."""

import functools
from typing import Any

import tensorflow as tf

from asrkit._base.errors import UserError
from asrkit.core import Layer, MemoryEstimator, Padded, Seed, StagedLayer, fold, weight
from asrkit.core._padded import checked, within_bounds
from asrkit.hyperparams import Define
from asrkit.layers._basic import LayerNorm, Linear, dropout
from asrkit.layers._wav2vec2_blocks import ConformerBlock, Positions, TransformerBlock
from asrkit.layers._wav2vec2_features import FeatureEncoder
from asrkit.layers._wav2vec2_layout import Wav2Vec2Layout


class Wav2Vec2(StagedLayer, MemoryEstimator):
    """wav2vec 2.0: convolutions over the samples, then Transformer or Conformer blocks."""

    class Params(Layer.Params):
        layout: Wav2Vec2Layout.Params | None = Define(
            None,
            "Sizes and structure. None is that of train.init_from, or else the base model's.",
            role="inherited",
        )
        dropout: float = Define(
            0.1, "The dropout rate on each module's output.", at_least=0, at_most=0.99
        )
        time_mask_share: float = Define(
            0.05, "About this share of the frames is masked in training.", at_least=0, at_most=1
        )
        time_mask_frames: int = Define(10, "Encoded frames in one mask.", at_least=1, at_most=10**6)
        recompute: bool = Define(
            False,
            "Save memory: run each block again for its gradient, and keep only its input.",
            role="runtime",
        )

    p: Params

    def __init__(self, p: Params, input_dim: int) -> None:
        super().__init__(p, input_dim)
        self._layout = layout = _checked(p.layout or Wav2Vec2Layout.Params(), input_dim)
        self.output_dim = layout.dim
        self.features = FeatureEncoder(layout)
        self.feature_norm = LayerNorm(layout.channels[-1])
        self.projection = Linear(layout.channels[-1], layout.dim)
        self.mask = weight([layout.dim])
        is_conformer = layout.blocks == "conformer"
        self.positions = None if is_conformer else Positions(layout)
        self.norm = LayerNorm(layout.dim)
        block = ConformerBlock if is_conformer else TransformerBlock
        self.blocks = [block(layout, p.dropout) for _ in range(layout.num_blocks)]

    @property
    def stage_count(self) -> int:
        return len(self.blocks)

    def output_lengths(self, lengths: Any) -> Any:
        return self.features.output_lengths(lengths)

    def __call__(self, x: Padded, seed: Seed | None = None) -> Padded:
        frames, lengths = self.features(within_bounds(checked(x, "features", 1)))
        y = dropout(self.projection(self.feature_norm(frames)), self.p.dropout, fold(seed, "input"))
        if seed:
            y = self._masked(y, seed.fold("mask"))
        if self.positions:
            y += self.positions(Padded(y, lengths))
        norm_is_first = self._layout.blocks == "norm_after"
        y = self.norm(y) if norm_is_first else y
        for number, block in enumerate(self.blocks):
            apply = functools.partial(block, lengths=lengths, seed=fold(seed, number))
            y = tf.recompute_grad(apply)(y) if self.p.recompute and seed else apply(y)
            self.report_stage(Padded(y if norm_is_first else self.norm(y), lengths))
        return Padded(y if norm_is_first else self.norm(y), lengths)

    def _masked(self, frames: tf.Tensor, seed: Seed) -> tf.Tensor:
        """Puts the learned `mask` in place of random spans. Any frame may start one."""
        span, shape = self.p.time_mask_frames, tf.shape(frames)[:2]
        starts = tf.random.stateless_uniform(shape, seed.tensor) < self.p.time_mask_share / span
        begun = tf.cumsum(tf.cast(starts, tf.int32), 1)
        ended = tf.pad(begun, [[0, 0], [span, 0]])[:, : shape[1]]
        return tf.where(tf.expand_dims(begun > ended, 2), tf.cast(self.mask, frames.dtype), frames)

    def estimate_memory(self, frames: Any, tokens: Any) -> Any:
        p, time = self._layout, self.output_lengths(frames)
        block = 14 * p.dim + 2 * p.feed_forward_dim + 3 * p.num_heads * time
        return 3 * frames * p.channels[0] // p.strides[0] + time * p.num_blocks * block


def _checked(p: Wav2Vec2Layout.Params, input_dim: int) -> Wav2Vec2Layout.Params:
    """Returns the layout, or raises a UserError if no encoder can be built from it."""
    if input_dim != 1:
        raise UserError("a Wav2Vec2 encoder reads samples: set input.frontend:Waveform")
    if not 0 < len(p.channels) == len(p.widths) == len(p.strides):
        raise UserError("the encoder's layout needs as many channels as widths and strides")
    if p.dim % (2 * p.num_heads) or (p.blocks != "conformer" and p.dim % p.position_groups):
        raise UserError(
            f"the encoder's layout.dim ({p.dim}) must be a multiple of twice its num_heads "
            f"({p.num_heads}), and of its position_groups ({p.position_groups})"
        )
    return p
