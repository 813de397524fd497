"""What the searches need of an AsrTask's model, whether TensorFlow or ONNX Runtime computes it."""

import abc
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from asrkit._base.errors import UserError
from asrkit._searching.searchers import Frames, FrameSearcher
from asrkit._text.transcripts import Transcript
from asrkit.core import Padded
from asrkit.ops._found import Result


class Utterance(NamedTuple):
    """One row of a batch, without its padding. What the model lacks or does not need is None."""

    features: Frames
    encoded: Frames | None = None
    frames: Frames | None = None  # The `search_frames` of a FrameHead.
    ctc: Frames | None = None  # CTC log probabilities.
    ids: NDArray[np.int32] | None = None  # From `decode`, where that takes a search's place.
    greedy: Result | None = None  # From a search of the whole batch.


class DecodeOverride(NamedTuple):
    """A class of the user's that overrides `decode`, and what it could do instead."""

    class_name: str
    advice: str

    def refuse(self, use: str) -> NoReturn:
        raise UserError(
            f"{self.class_name} overrides decode, which {use} would skip. Instead, {self.advice}: "
            "every search and stream follows that."
        )


class Traits(NamedTuple):
    """The facts about a model that decide how it is searched."""

    head_name: str  # The class of the head that decodes.
    has_frames: bool  # Whether that is a FrameHead.
    is_ctc: bool  # Whether it is a CtcScorer.
    has_ctc: bool  # Whether any head is.
    forbids: bool  # Whether it can do without some tokens.
    has_chunks: bool  # Whether the encoder works in chunks, and so takes any length.
    stride: float  # Feature frames in an encoded one.


class ChunkEncoder(abc.ABC):
    """A streaming encoder with its head. It maps features to what the head's searcher reads."""

    chunk: int  # Each step but a stream's last takes a multiple of this many feature frames.
    initial_state: Any

    @abc.abstractmethod
    def step(self, features: Frames, state: Any) -> tuple[Frames, Any]:
        """Returns one stream's next frames and state."""

    @abc.abstractmethod
    def step_each(self, chunks: Sequence[Frames], states: Sequence[Any]) -> list[tuple[Any, Any]]:
        """Steps several streams by a chunk, as one batch. Returns each one's frames and state."""


class AttentionDecoder(abc.ABC):
    """An attention head at work on one utterance's encoded frames, [time, dim]."""

    @abc.abstractmethod
    def start(self, encoded: Frames) -> tuple[Any, Any]:
        """Returns the memory of the frames, and the first state."""

    @abc.abstractmethod
    def step(self, memory: Any, state: Any, parents: Any, tokens: Any) -> tuple[Any, Any]:
        """Returns the log probabilities after each row of `tokens`, and the next state.

        Each row goes on from the row of `state` that `parents` names.
        """

    @abc.abstractmethod
    def scores(self, encoded: Frames, labels: Padded) -> Any:
        """Returns the log probabilities that a search would give these rows' tokens and ends."""

    @abc.abstractmethod
    def timing(self, encoded: Frames, labels: Padded) -> tuple[Any, Any]:
        """Returns those without the filters, and the attention weights, [rows, tokens, time]."""


class Network(abc.ABC):
    """An encoder, the head that decodes, and any CTC head beside it."""

    traits: Traits
    attention: AttentionDecoder | None = None
    override: DecodeOverride | None = None
    has_own_searcher = False  # Whether a subclass's searcher may find other text than `decode`.

    @abc.abstractmethod
    def utterances(
        self, features: Padded, with_ids: bool, greedy: FrameSearcher | None
    ) -> list[Utterance]:
        """Encodes a batch. With a `greedy` searcher that takes whole batches, it searches too."""

    @abc.abstractmethod
    def frame_searcher(self, required: bool) -> FrameSearcher | None:
        """Returns a FrameHead's searcher. Unless it is required, the head may decline."""

    @abc.abstractmethod
    def chunk_encoder(self) -> ChunkEncoder:
        """Returns the model in the form that streams, or raises a UserError that says why not."""

    @abc.abstractmethod
    def forbidden_tokens(self) -> list[int]:
        """Returns the ids that no search writes."""

    @abc.abstractmethod
    def forbid_tokens(self, ids: Sequence[int]) -> None:
        """Replaces those ids."""

    @abc.abstractmethod
    def with_own_head(self) -> "Network":
        """Returns a network that shares the weights, and may forbid other tokens."""

    def greedy_transcripts(self, features: Padded) -> list[Transcript] | None:
        """Returns `decode`'s texts, unless a search finds them in less time."""
        return None

    def encoded_frames(self, feature_frames: int) -> int:
        """Returns the length of the encoder's output."""
        return round(feature_frames / self.traits.stride)
