"""What the searches need of a Whisper model, whether TensorFlow or ONNX Runtime computes it."""

import abc
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from asrkit._searching.searchers import Frames
from asrkit._searching.whisper.cache import CachedDecoder
from asrkit._searching.whisper.rules import Rule
from asrkit._searching.whisper.tokens import WhisperTokens


class WhisperLayout(NamedTuple):
    """A model's sizes and defaults, as its WhisperEncoder and WhisperHead name them."""

    window_frames: int
    dim: int
    num_blocks: int
    max_tokens: int
    max_text_tokens: int
    language: str | None
    task: str | None
    suppressed: Sequence[int]
    suppressed_first: Sequence[int]


class WhisperNetwork(abc.ABC):
    """Whisper's encoder and decoder."""

    layout: WhisperLayout
    tokens: WhisperTokens
    filters: Sequence[Rule] = ()  # The head's `logit_filters`.

    @abc.abstractmethod
    def encode(self, features: Frames) -> Any:
        """Encodes up to a window of features, and returns [time, dim] for the whole window."""

    @abc.abstractmethod
    def open_decoder(self, encoded: Sequence[Any]) -> CachedDecoder:
        """Returns a decoder for these windows, which has read nothing yet."""

    @abc.abstractmethod
    def alignment_weights(self, queries: Any, encoded: Any) -> Iterable[Any]:
        """Returns each alignment head's attention, [count, time], for [blocks, count, dim]."""
