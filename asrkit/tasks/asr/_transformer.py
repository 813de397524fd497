"""A Transformer decoder (Vaswani et al. 2017), with a norm before each module."""

from typing import Any

import tensorflow as tf

from asrkit._base.errors import UserError
from asrkit.core import MemoryEstimator, Padded, Seed, fold, weight
from asrkit.hyperparams import Define
from asrkit.layers import (
    CausalSelfAttention,
    CrossAttention,
    FeedForward,
    LayerNorm,
    Linear,
    add_positions,
    dropout,
    residual,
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
        source = Padded(add_positions(encoded.values), encoded.lengths)
        batch, dtype = tf.size(encoded.lengths), encoded.values.dtype
        caches = [block.attention.initial_state(batch, dtype) for block in self.blocks]
        return [block.memory(source) for block in self.blocks], caches

    def run_decoder(
        self, memory: Any, state: Any, tokens: tf.Tensor, seed: Seed | None
    ) -> DecoderOutput:
        x = tf.cast(tf.gather(self.embedding, tokens), state[0].dtype)
        x = dropout(add_positions(x, tf.shape(state[0])[1]), self.p.dropout, fold(seed, "input"))
        caches, weights = [], []
        for number, block in enumerate(self.blocks):
            x, cache, by_head = block.run(x, state[number], memory[number], fold(seed, number))
            caches.append(cache)
            weights.append(tf.reduce_mean(by_head, 1))
        return DecoderOutput(self.output(self.norm(x)), tf.add_n(weights) / len(weights), caches)

    def estimate_memory(self, frames: Any, tokens: Any) -> Any:
        p = self.p
        per_token = (20 + 3 * p.feed_forward_ratio) * p.dim + 3 * p.num_heads * (frames + tokens)
        blocks = p.num_blocks * (4 * frames * p.dim + (tokens + 1) * per_token)
        return blocks + 3 * (tokens + 1) * self.embedding.shape[0]


class _Block(CrossAttention):
    """Cross-attention, with causal self-attention before it and a feed-forward module after it.

    It inherits the cross-attention, because checkpoints have those weights directly in the block.
    """

    def __init__(self, p: TransformerHead.Params, input_dim: int) -> None:
        # The order in which the weights are made decides their initial values.
        self.attention = CausalSelfAttention(p.dim, p.num_heads)
        super().__init__(p.dim, input_dim, p.num_heads)
        self.feed_forward = FeedForward(p.dim, p.feed_forward_ratio * p.dim)
        self.p = p

    def run(
        self, x: tf.Tensor, cache: tf.Tensor, memory: Any, seed: Seed | None
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Returns the output, the next cache, and the weights, [batch, heads, tokens, time]."""
        y, cache = self.attention(x, cache)
        x = residual(x, y, self.p.dropout, fold(seed, "tokens"))
        y, weights = self(x, memory)
        x = residual(x, y, self.p.dropout, fold(seed, "frames"))
        return residual(x, self.feed_forward(x), self.p.dropout, fold(seed, "own")), cache, weights
