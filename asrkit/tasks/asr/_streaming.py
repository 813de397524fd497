"""Encodes and searches features a chunk at a time."""

import array

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from asrkit._text.transcripts import Transcript
from asrkit.core import FeatureExtractor, OpenTranscript, StreamingLayer, Vocabulary
from asrkit.core._graphs import compiled, of_any_size
from asrkit.core._layer import step_frames_of
from asrkit.core._padded import one_row
from asrkit.ops._found import ids_of
from asrkit.ops._search import FrameSearch
from asrkit.tasks.asr._head import FrameHead
from asrkit.tasks.asr._words import WordTimer

_MOST_FRAMES = 512  # In one step, when more than a chunk has come.


class ChunkEncoder:
    """Has no state, so all of a model's streams share its graph."""

    def __init__(self, encoder: StreamingLayer, head: FrameHead) -> None:
        def step(features: tf.Tensor, state: object) -> tuple[tf.Tensor, object]:
            encoded, state = encoder.step(one_row(features), state)
            return head._frames(encoded.values)[0], state

        self.chunk = step_frames_of(encoder) or 1
        self.initial_state = encoder.initial_state(1)
        features = tf.TensorSpec([None, encoder.input_dim])
        self.step = compiled(step, features, of_any_size(self.initial_state))


class StreamingTranscript(OpenTranscript):
    def __init__(
        self,
        encoder: ChunkEncoder,
        search: FrameSearch,
        vocabulary: Vocabulary,
        extractor: FeatureExtractor,
        timer: WordTimer,
    ) -> None:
        self._encoder, self._search, self._timer = encoder, search, timer
        self._vocabulary, self._extractor = vocabulary, extractor
        self._spellings, self._state = vocabulary.spellings(), encoder.initial_state
        self._waiting = np.zeros([0, extractor.feature_dim], np.float32)
        self._loudness = array.array("f")
        self._settled_tokens, self._ends_in_space = 0, False
        self.settled = self.pending = ""

    def add(self, features: NDArray[np.float32]) -> None:
        if len(features):
            self._waiting = np.concatenate([self._waiting, features])
            self._advance(len(self._waiting) - len(self._waiting) % self._encoder.chunk)

    def finish(self) -> Transcript:
        self._advance(len(self._waiting))
        tokens, score = best = self._search.results()[0]
        words = self._timer.words(tokens, np.frombuffer(self._loudness, np.float32))
        return Transcript(self._vocabulary.decode(ids_of(best)), words, score)

    def _advance(self, count: int) -> None:
        if not count:
            return
        ready, self._waiting = self._waiting[:count], self._waiting[count:]
        self._loudness.extend(self._extractor.loudness(ready).tolist())
        stride = max(_MOST_FRAMES // self._encoder.chunk, 1) * self._encoder.chunk
        for first in range(0, count, stride):
            frames, self._state = self._encoder.step(ready[first : first + stride], self._state)
            self._search.advance(frames.numpy())

        spelled = [self._spellings[token[0]] for token in self._search.best(self._settled_tokens)]
        new = self._search.settled - self._settled_tokens
        self._settled_tokens += new
        more, self._ends_in_space = self._continuation("".join(spelled[:new]))
        self.settled += more
        self.pending, _ = self._continuation("".join(spelled[new:]))

    def _continuation(self, letters: str) -> tuple[str, bool]:
        """What they add to the settled text, and whether a space is owed after that."""
        letters = " " * self._ends_in_space + letters
        words = " ".join(letters.split())
        joint = " " if words and self.settled and letters.startswith(" ") else ""
        return joint + words, letters.endswith(" ")
