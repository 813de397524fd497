"""A Transformer decoder (Vaswani et al. 2017), with a norm before each module."""

from typing import Any

import tensorflow as tf

from asrkit._base.errors import UserError
from asrkit.core import MemoryEstimator, Padded, Seed, fold, weight
from asrkit.hyperparams import Define
from asrkit.layers import LayerNorm, Linear, dropout
from asrkit.layers._attention import SelfAttention
from asrkit.layers._basic import FeedForward, residual
from asrkit.ops._plain_layers import (
    AttentionSpan,
    angles,
    attend,
    attention_bias,
    rotary_speeds,
    split_heads,
)
from asrkit.tasks.asr._attention import AttentionHead, DecoderOutput


class TransformerHead(AttentionHead, MemoryEstimator):
    """A Transformer attention decoder. It caches each block's keys and values, so a step of a
    search computes only the newest token.
    """

    class Params(AttentionHead.Params):
        num_blocks: int = Define(6, "How many decoder blocks there are.", at_least=1)
        num_heads: int = Define(
            4, "Attention heads. dim must be a multiple of twice this.", at_least=1
        )
        feed_forward_ratio: int = Define(
            4, "The feed-forward width, as a multiple of dim.", at_least=1
        )

    p: Params

    def __init__(self, p: Params, input_dim: int, vocab_size: int) -> None:
        super().__init__(p, input_dim, vocab_size)
        if p.dim % (2 * p.num_heads) or input_dim % 2:
            raise UserError(
                f"a TransformerHead's dim ({p.dim}) must be a multiple of twice its num_heads "
                f"({p.num_heads}), and the encoder's dim ({input_dim}) must be even"
            )
        self.embedding = weight([vocab_size, p.dim], fan_in=1)
        self.blocks = [_Block(p, input_dim) for _ in range(p.num_blocks)]
        self.norm = LayerNorm(p.dim)
        self.output = Linear(p.dim, vocab_size)

    def start_decoder(self, encoded: Padded) -> tuple[Any, Any]:
        # Rotary positions leave no trace in the encoder's output, and the order matters here.
        frames = _with_positions(encoded.values, 0)
        sources = [split_heads(each.key_value(frames), 2, self.p.num_heads) for each in self.blocks]
        pasts = [each.attention.no_past(tf.shape(frames)[0], frames.dtype) for each in self.blocks]
        return (sources, attention_bias(encoded, 0, AttentionSpan())), pasts

    def run_decoder(
        self, memory: Any, state: Any, tokens: tf.Tensor, seed: Seed | None
    ) -> DecoderOutput:
        (sources, source_bias), written = memory, tf.shape(state[0])[1]
        x = tf.cast(tf.gather(self.embedding, tokens), state[0].dtype)
        x = dropout(_with_positions(x, written), self.p.dropout, fold(seed, "input"))
        pasts, weights = [], []
        for number, block in enumerate(self.blocks):
            source = (*sources[number], source_bias)
            x, past, by_head = block(x, state[number], source, fold(seed, number))
            pasts.append(past)
            weights.append(tf.reduce_mean(by_head, 1))
        return DecoderOutput(self.output(self.norm(x)), tf.add_n(weights) / len(weights), pasts)

    def estimate_memory(self, frames: Any, tokens: Any) -> Any:
        p = self.p
        per_token = (20 + 3 * p.feed_forward_ratio) * p.dim + 3 * p.num_heads * (frames + tokens)
        blocks = p.num_blocks * (4 * frames * p.dim + (tokens + 1) * per_token)
        return blocks + 3 * (tokens + 1) * self.embedding.shape[0]


def _with_positions(x: tf.Tensor, first: tf.Tensor | int) -> tf.Tensor:
    """Adds sinusoidal positions, counted from `first`, to [batch, time, dim]."""
    turns = angles(first, tf.shape(x)[1], rotary_speeds(x.shape[2]))
    return x + tf.cast(tf.concat([tf.sin(turns), tf.cos(turns)], -1), x.dtype)


class _Block(tf.Module):
    """Causal self-attention, attention to the encoder's frames, and a feed-forward module."""

    def __init__(self, p: TransformerHead.Params, input_dim: int) -> None:
        super().__init__()
        self.p = p
        self.attention = SelfAttention(p.dim, p.num_heads)
        self.norm = LayerNorm(p.dim)
        self.query = Linear(p.dim, p.dim)
        self.key_value = Linear(input_dim, 2 * p.dim)
        self.output = Linear(p.dim, p.dim)
        self.feed_forward = FeedForward(p.dim, p.feed_forward_ratio * p.dim)

    def __call__(
        self, x: tf.Tensor, past: tf.Tensor, source: Any, seed: Seed | None
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        batch, time, _ = tf.unstack(tf.shape(x))
        y, past = self.attention(Padded(x, tf.fill([batch], time)), AttentionSpan(chunk=1), past)
        x = residual(x, y, self.p.dropout, fold(seed, "tokens"))
        (query,) = split_heads(self.query(self.norm(x)), 1, self.p.num_heads)
        y, weights = attend(query, *source)
        x = residual(x, self.output(y), self.p.dropout, fold(seed, "frames"))
        return residual(x, self.feed_forward(x), self.p.dropout, fold(seed, "own")), past, weights
