"""Lets a transcriber see what a built-in `decode` computed when an override called it.

The override may have changed the features first, so running the model again would not do.
"""

import contextvars
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from asrkit.core import Padded
from asrkit.core._padded import require_padded

_captured = contextvars.ContextVar[list[tuple[tf.Graph, Any]] | None]("captured", default=None)


def offer(tensors: Any) -> None:
    """Hands an intermediate result of `decode` to `decode_and_capture`, if that is the caller."""
    if (captured := _captured.get()) is not None:
        captured.append((tf.compat.v1.get_default_graph(), tensors))


def decode_and_capture(decode: Callable[[Padded], Padded], features: Padded) -> tuple[Padded, Any]:
    """Returns the ids, and what `decode` offered. That is None unless it offered exactly once.

    What is offered within a `tf.cond` or a loop cannot be used outside it, and is None too.
    """
    captured: list[tuple[tf.Graph, Any]] = []
    token = _captured.set(captured)
    try:
        ids = require_padded(decode(features), "decode")
    finally:
        _captured.reset(token)
    is_usable = len(captured) == 1 and captured[0][0] is tf.compat.v1.get_default_graph()
    return ids, captured[0][1] if is_usable else None
