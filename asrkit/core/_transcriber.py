"""The transcriber: from a batch of features to text, and perhaps word times and streams."""

import abc
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asrkit._base.errors import UserError
from asrkit._text.transcripts import Transcript
from asrkit.core._padded import Padded
from asrkit.corpus._index import LONGEST_SECONDS

_NO_TIMES = "this model gives no word times"

TextScorer = Callable[[str], float]
"""Returns a text's log likelihood for one utterance, in nats, whatever its case and punctuation.

It is minus infinity if the audio is too short for the text.
"""


class OpenTranscript(abc.ABC):
    """The transcript of a stream whose features are still arriving."""

    settled: str  # No later features can change it.
    pending: str  # The best guess at what follows. `settled + pending` is the text so far.

    @abc.abstractmethod
    def add(self, features: NDArray[np.float32]) -> None:
        """Takes the next frames, [time, feature_dim], in any amounts."""

    @abc.abstractmethod
    def finish(self) -> Transcript:
        """Ends the stream, and returns all of its text."""


class Transcriber(abc.ABC):
    """Turns features into transcripts, with the task's weights as they are at each call."""

    gives_words = False  # Whether it gives word times, and can align.
    is_greedy = True  # Whether its text is that of `Task.decode`.
    expects_utterances = False  # Whether long audio must be cut at pauses, into utterances.
    is_guarded = False  # Whether to check its words against a voice-activity detector.
    window_seconds = LONGEST_SECONDS  # The length of the windows that long audio is cut into.

    @abc.abstractmethod
    def transcribe(self, features: Padded, with_words: bool) -> list[Transcript]:
        """Returns a transcript for each row of [batch, time, feature_dim]."""

    def align(self, features: Padded, texts: Sequence[str]) -> list[Transcript | None]:
        """Returns the word times of each text, or None where its audio is too short for it."""
        raise UserError(_NO_TIMES)

    def require_words(self) -> None:
        """Raises UserError unless it gives word times."""
        if not self.gives_words:
            raise UserError(_NO_TIMES)

    def open(self) -> OpenTranscript:
        """Starts a stream."""
        raise UserError("this model's task cannot stream")


class BoundedTranscriber(Transcriber):
    """A transcriber whose model hears only so much at once, as Whisper does.

    Longer audio always comes as windows, each with the language of those before it. With
    `is_guarded`, it is trusted to give no text for noise.
    """

    max_seconds: float

    @abc.abstractmethod
    def transcribe_windows(
        self, features: Padded, with_words: bool, language: str | None
    ) -> list[Transcript]:
        """Transcribes parts of a recording, in `language` unless they are clearly in another."""


class ScoringTranscriber(Transcriber):
    """A transcriber that can tell how well other texts fit the audio that it has just encoded."""

    @abc.abstractmethod
    def transcribe_and_score(self, features: Padded) -> list[tuple[Transcript, TextScorer | None]]:
        """Returns each row's transcript with its words, and its scorer if it can have one."""


class SpottingTranscriber(Transcriber):
    """A transcriber whose words are keywords that it has heard with a confidence of `threshold`.

    A run scores it by its misses and false accepts, at every threshold.
    """

    gives_words = True
    threshold: float

    @abc.abstractmethod
    def at_threshold(self, threshold: float) -> "SpottingTranscriber":
        """Returns one that gives the same hits, and all others with this much confidence."""

    @abc.abstractmethod
    def keywords_in(self, text: str) -> list[str]:
        """Returns the keywords that a reference transcript holds."""


class TunableTranscriber(Transcriber):
    """A transcriber that can search the same outputs under other settings, for `asrkit tune`."""

    @abc.abstractmethod
    def search_options(self) -> dict[str, Any]:
        """Returns its `lm`, `lm_weight`, `word_bonus`, `prior_weight` and `beam_size`."""

    @abc.abstractmethod
    def model_outputs(self, features: Padded) -> list[Any]:
        """Returns, for each row, what a search needs of the model whatever its settings."""

    @abc.abstractmethod
    def search_outputs(self, outputs: Sequence[Any], options: Mapping[str, Any]) -> list[str]:
        """Returns the text for each of those, with these changes to `search_options`."""
