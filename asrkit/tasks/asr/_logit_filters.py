"""Rules that change an attention head's logits before each token is chosen."""

import abc
from typing import Any

import numpy as np
import tensorflow as tf

from asrkit._base.errors import UserError
from asrkit.hyperparams import Configurable, Define


class LogitFilter(Configurable):
    """A rule that changes an attention head's logits in greedy search, beams and rescoring."""

    def __init__(self, p: Any, vocab_size: int) -> None:
        self.p = p

    @abc.abstractmethod
    def apply(self, logits: tf.Tensor, tokens: tf.Tensor) -> tf.Tensor:
        """Returns new logits for the next token, [rows, vocabulary].

        `tokens` are those written so far, [rows, count]. Minus infinity forbids a token, and
        token 0 ends the text.
        """


class SuppressTokens(LogitFilter):
    """Keeps an attention head from writing some tokens."""

    class Params(LogitFilter.Params):
        ids: tuple[int, ...] = Define(
            (1,), "The ids of the tokens. 1 is the unknown token.", at_least=1
        )

    def __init__(self, p: Params, vocab_size: int) -> None:
        super().__init__(p, vocab_size)
        if max(p.ids, default=0) >= vocab_size:
            raise UserError(f"SuppressTokens has the id {max(p.ids)}, of only {vocab_size} tokens")
        self._is_suppressed = np.isin(np.arange(vocab_size), p.ids)

    def apply(self, logits: tf.Tensor, tokens: tf.Tensor) -> tf.Tensor:
        return tf.where(self._is_suppressed, -np.inf, logits)
