"""Whisper's decoder (Radford et al. 2022)."""

from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
import tensorflow as tf

from asrkit._base.errors import UserError
from asrkit._searching.whisper.cache import Step, StepOutput
from asrkit._searching.whisper.tokens import END, WhisperTokens
from asrkit.core import MemoryEstimator, Padded, Seed, fold, weight
from asrkit.hyperparams import Define
from asrkit.layers import (
    AttentionSpan,
    CrossAttention,
    FeedForward,
    LayerNorm,
    dropout,
    gelu,
    residual,
)
from asrkit.layers._whisper import AttentionWeights
from asrkit.ops import _decoder_steps
from asrkit.tasks.asr._attention import AttentionHead, DecoderOutput
from asrkit.tasks.asr._head import log_softmax

_UNKNOWN, _IMPOSSIBLE = 1, -1e4


class WhisperHead(AttentionHead, MemoryEstimator):
    """A Transformer decoder with learned positions. Special tokens set its language and task.

    In `loss` and `decode`, token 0 at the start stands for all of those. The defaults are the sizes
    of whisper-base, with no special tokens.
    """

    class Params(AttentionHead.Params):
        dim: int = Define(512, "The width of the decoder.", at_least=2)
        num_blocks: int = Define(6, "How many decoder blocks there are.", at_least=1)
        num_heads: int = Define(
            8, "Attention heads. dim must be a multiple of twice this.", at_least=1
        )
        feed_forward_dim: int = Define(2048, "The feed-forward width.", at_least=1)
        max_tokens: int = Define(
            448, "The most tokens in a window, with the prompt and the special ones.", at_least=10
        )
        tied_output: bool = Define(True, "Whether the embedding also gives the logits.")
        tokens: WhisperTokens.Params = Define(WhisperTokens.Params(), "The special tokens.")
        language: str | None = Define(
            None, "The language, unless a search is told another. None detects it."
        )
        task: Literal["transcribe", "translate"] | None = Define(
            "transcribe",
            "The task, unless a search is told another. None gives no task token after a detected "
            "language, as transformers does for a checkpoint that names neither.",
        )
        suppressed: tuple[int, ...] = Define(
            (), "The ids that no search writes.", at_least=0, role="search"
        )
        suppressed_first: tuple[int, ...] = Define(
            (), "The ids that no text starts with. 0 is its end.", at_least=0, role="search"
        )
        alignment_heads: tuple[int, ...] = Define(
            (),
            "The heads of cross-attention that time the words, each as block * num_heads + head. "
            "Without any, all those in the upper half of the blocks do.",
            at_least=0,
            role="search",
        )

    p: Params

    def __init__(self, p: Params, input_dim: int, vocab_size: int) -> None:
        super().__init__(p, input_dim, vocab_size)
        self.tokens: WhisperTokens = p.tokens.Instantiate(vocab_size)
        heads = p.num_blocks * p.num_heads
        for key, limit in (
            ("suppressed", vocab_size),
            ("suppressed_first", vocab_size),
            ("alignment_heads", heads),
        ):
            if (largest := max(p.Get(key), default=0)) >= limit:
                raise UserError(f"a WhisperHead's {key} has {largest}, of only {limit}")
        self._timing_heads = p.alignment_heads or range(p.num_blocks // 2 * p.num_heads, heads)
        self.language = p.language
        if p.language and self.tokens.languages:
            self.language = self.tokens.code_of(p.language)
        special = 1 + bool(self.tokens.languages) + len(self._after_language())
        self.max_text_tokens = p.max_tokens - special

        self.embedding = weight([vocab_size, p.dim], fan_in=p.dim)
        self.positions = weight([p.max_tokens, p.dim], fan_in=p.dim)
        self.blocks = [_Block(p, input_dim) for _ in range(p.num_blocks)]
        self.norm = LayerNorm(p.dim)
        self.output = self.embedding if p.tied_output else weight([vocab_size, p.dim], fan_in=p.dim)

    def start_decoder(self, encoded: Padded) -> tuple[Any, Any]:
        (memory, state), batch = self._before_first_token(encoded), tf.size(encoded.lengths)
        if not (rest := self._after_language()):
            return memory, state
        # `run_decoder` reads the last of the special tokens.
        tokens = tf.tile([[self.tokens.p.start]], [batch, 1])
        if languages := self.tokens.languages:
            ids = [languages[self.language]] if self.language else list(languages.values())
            choice = tf.zeros([batch, 1], tf.int32)
            if not self.language:
                x, _, state = self._read(memory, state, tokens, None)
                choice = tf.argmax(self._logits(x, _rows(self.output, ids)), 2, tf.int32)
                tokens = tokens[:, :0]
            tokens = tf.concat([tokens, tf.gather(ids, choice)], 1)
        tokens = tf.concat([tokens, tf.tile([rest], [batch, 1])[:, :-1]], 1)
        return memory, self._read(memory, state, tokens, None)[2]

    def run_decoder(
        self, memory: Any, state: Any, tokens: tf.Tensor, seed: Seed | None
    ) -> DecoderOutput:
        last = [self.tokens.p.start, *self._after_language()][-1]
        x, weights, state = self._read(memory, state, tf.where(tokens == END, last, tokens), seed)
        logits = self._without_unknown(self._logits(x, self.output))
        chosen = (divmod(each, self.p.num_heads) for each in self._timing_heads)
        attention = tf.add_n([weights[block][:, head] for block, head in chosen])
        return DecoderOutput(logits, attention / len(self._timing_heads), state)

    def window_log_probs(self, encoded: Padded, tokens: tf.Tensor, seed: Seed | None) -> tf.Tensor:
        """Returns those of the token after each of [batch, tokens], which has the special ones."""
        memory, state = self._before_first_token(encoded)
        x = self._read(memory, state, tokens, seed)[0]
        return log_softmax(self._without_unknown(self._logits(x, self.output)))

    def apply_logit_filters(self, logits: tf.Tensor, tokens: tf.Tensor) -> tf.Tensor:
        ids, count = np.arange(self.embedding.shape[0]), tf.shape(tokens)[1]
        banned = np.isin(ids, self.p.suppressed)
        banned = banned | ((count == 0) & np.isin(ids, self.p.suppressed_first))
        logits = super().apply_logit_filters(tf.where(banned, -np.inf, logits), tokens)
        ended = tf.cast(np.where(ids == END, 0, -np.inf), logits.dtype)
        return tf.where(count < self.max_text_tokens, logits, ended)

    def min_frames(self, labels: tf.RaggedTensor) -> Any:
        """No number of frames is enough for a text that passes `max_tokens`."""
        return np.where(
            labels.row_lengths().numpy() <= self.max_text_tokens, 1, np.iinfo(np.int32).max
        )

    def estimate_memory(self, frames: Any, tokens: Any) -> Any:
        p, count = self.p, tokens + 4
        per_token = 20 * p.dim + 3 * p.feed_forward_dim + 3 * p.num_heads * (frames + count)
        blocks = p.num_blocks * (4 * frames * p.dim + count * per_token)
        return blocks + 3 * count * self.embedding.shape[0]

    def step(self, step: Step, encoded: tf.Tensor, cache: list[tf.Tensor]) -> StepOutput:
        """Computes what `run_decoder` does, for a search: in float32, and from a cache of slots.

        `encoded` is [windows, time, input_dim], and each block's cache is [size, 2 * dim].
        """
        x = _rows(self.embedding, step.tokens) + _rows(self.positions, step.positions)
        x, keys_values, queries = tf.expand_dims(x, 0), [], []
        for block, own_cache in zip(self.blocks, cache, strict=True):
            x, projected, query = block.step(x, step, encoded, own_cache)
            keys_values.append(projected)
            queries.append(query)
        x = tf.gather(tf.squeeze(self.norm(x), 0), step.wanted)
        logits = step_logits(self, x)
        return StepOutput(logits, tf.stack(keys_values)[:, :, self.p.dim :], tf.stack(queries))

    def alignment_weights(self, queries: tf.Tensor, encoded: tf.Tensor) -> Iterator[tf.Tensor]:
        """Yields each alignment head's attention to [time, input_dim], as [count, time]."""
        size = self.p.dim // self.p.num_heads
        for block, head in (divmod(each, self.p.num_heads) for each in self._timing_heads):
            own = slice(head * size, (head + 1) * size)
            key_kernel = self.blocks[block].source_attention.key_value.kernel[:, own]
            folded = _decoder_steps.row_products(queries[block, :, own] * size**-0.5, key_kernel)
            yield tf.nn.softmax(_decoder_steps.row_products(folded, encoded))

    def _before_first_token(self, encoded: Padded) -> tuple[Any, Any]:
        memory = [block.source_attention.memory(encoded) for block in self.blocks]
        shape = [tf.size(encoded.lengths), 0, 3 * self.p.dim]
        return memory, [tf.zeros(shape, encoded.values.dtype) for _ in self.blocks]

    def _after_language(self) -> list[int]:
        task = self.p.task or (self.language and "transcribe")
        return self.tokens.after_language(task, timestamps=False)

    def _read(
        self, memory: Any, state: Any, tokens: tf.Tensor, seed: Seed | None
    ) -> tuple[tf.Tensor, list[tf.Tensor], list[tf.Tensor]]:
        """Returns the last norm's output, and each block's attention weights and next state."""
        places = tf.shape(state[0])[1] + tf.range(tf.shape(tokens)[1])
        places = tf.minimum(places, self.p.max_tokens - 1)  # Only padding and an end lie beyond.
        x = _rows(self.embedding, tokens) + _rows(self.positions, places)
        x = dropout(tf.cast(x, state[0].dtype), self.p.dropout, fold(seed, "input"))
        weights, caches = [], []
        for number, block in enumerate(self.blocks):
            x, by_head, cache = block(x, state[number], memory[number], fold(seed, number))
            weights.append(by_head)
            caches.append(cache)
        return self.norm(x), weights, caches

    def _logits(self, x: tf.Tensor, table: tf.Tensor) -> tf.Tensor:
        return tf.einsum("btd,vd->btv", x, tf.cast(table, x.dtype))

    def _without_unknown(self, logits: tf.Tensor) -> tf.Tensor:
        if self.tokens.p.has_unknown:
            return logits
        return logits + _IMPOSSIBLE * tf.one_hot(_UNKNOWN, self.output.shape[0], dtype=logits.dtype)


def step_logits(head: WhisperHead, x: tf.Tensor) -> tf.Tensor:
    """Maps the last norm's output in a step, [count, dim], to [count, vocabulary]."""
    return head._without_unknown(_decoder_steps.row_products(x, head.output))


class _Block(tf.Module):
    """Causal self-attention, cross-attention and a feed-forward module, each after a norm."""

    def __init__(self, p: WhisperHead.Params, input_dim: int) -> None:
        super().__init__()
        self._dropout = p.dropout
        self.attention = AttentionWeights(p.dim, p.num_heads)
        self.source_attention = CrossAttention(p.dim, input_dim, p.num_heads)
        self.feed_forward = FeedForward(p.dim, p.feed_forward_dim, gelu)

    def __call__(
        self, x: tf.Tensor, cache: tf.Tensor, memory: Any, seed: Seed | None
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Returns the output, the weights, [batch, heads, tokens, time], and the next cache."""
        joined = tf.concat([cache, self.attention.project(x)], 1)
        y = self.attention.attend(joined, tf.shape(cache)[1], AttentionSpan(chunk=1))
        x = residual(x, y, self._dropout, fold(seed, "tokens"))
        y, weights = self.source_attention(x, memory)
        x = residual(x, y, self._dropout, fold(seed, "frames"))
        return residual(x, self.feed_forward(x), self._dropout, fold(seed, "own")), weights, joined

    def step(
        self, x: tf.Tensor, step: Step, encoded: tf.Tensor, cache: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Returns the output for [1, count, dim], self-attention's projections, and the queries."""
        own, source, heads = self.attention, self.source_attention, self.attention.num_heads
        projected = tf.squeeze(own.project(x), 0)
        y = _decoder_steps.cached_attention(projected, cache, step.slots, step.positions + 1, heads)
        x += own.output(tf.expand_dims(y, 0))
        query = tf.squeeze(source.query(source.norm(x)), 0)
        kernel, bias = source.key_value.kernel, source.key_value.bias
        y = _decoder_steps.source_attention(query, kernel, encoded, step.windows, heads)
        # The weights add up to 1, so the values' bias counts once. A softmax ignores the keys'.
        x += source.output(tf.expand_dims(y + bias[x.shape[2] :], 0))
        return x + self.feed_forward(x), projected, query


def _rows(table: tf.Variable, indices: Any) -> tf.Tensor:
    """Gathers from a variable's value. After a gather from the variable, every read copies it."""
    return tf.gather(tf.convert_to_tensor(table), indices)
