"""Keeps a head's searches from writing some tokens, such as those of another script."""

from collections.abc import Iterable

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from asrkit._searching.searchers import LOWEST_LOGIT
from asrkit.core._vocabulary import BLANK


class TokenForbidder:
    """A head whose searches can do without some tokens. Its loss and alignments still have them.

    The other tokens share out the probability of the forbidden ones, and the blank's stays as it
    was. Otherwise a word that the model would have spelled in forbidden tokens would be left out.
    """

    forbidden_tokens: NDArray[np.int32] = np.zeros(0, np.int32)

    def forbid_tokens(self, ids: Iterable[int]) -> None:
        """Replaces `forbidden_tokens`, for the searchers and graphs that are made from now on."""
        forbidden = np.array(sorted(set(ids)), np.int32)
        if (forbidden <= BLANK).any():
            raise ValueError("only ids above 0, the blank, can be forbidden")
        self.forbidden_tokens = forbidden


def without_forbidden(logits: tf.Tensor, forbidden: NDArray[np.int32]) -> tf.Tensor:
    """Moves the probability of these ids to the other tokens, in logits [..., vocabulary].

    The sum of the exponentials is kept, so log probabilities stay log probabilities.
    """
    if not forbidden.size:
        return logits
    is_token = np.arange(logits.shape[-1]) != BLANK
    is_allowed = is_token.copy()
    is_allowed[forbidden] = False

    def only(kept: NDArray[np.bool_]) -> tf.Tensor:
        """Leaves the lowest logit in the other places. Every export can multiply and add."""
        return logits * kept.astype(np.float32) + np.where(kept, 0, LOWEST_LOGIT).astype(np.float32)

    def log_sum(x: tf.Tensor) -> tf.Tensor:
        top = tf.reduce_max(x, -1, keepdims=True)
        return top + tf.math.log(tf.reduce_sum(tf.exp(x - top), -1, keepdims=True))

    gain = log_sum(only(is_token)) - log_sum(only(is_allowed))
    return only(is_allowed | ~is_token) + gain * is_allowed.astype(np.float32)
