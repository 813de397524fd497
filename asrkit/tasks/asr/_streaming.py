"""Encodes and searches a stream's features a chunk at a time."""

import array
import codecs

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from asrkit._text.transcripts import Transcript
from asrkit.core import FeatureExtractor, OpenTranscript, StreamingLayer, Vocabulary
from asrkit.core._graphs import compiled
from asrkit.core._padded import one_row
from asrkit.core._spelling import find_respelling
from asrkit.ops._found import ids_of
from asrkit.tasks.asr._head import FrameHead
from asrkit.tasks.asr._lexicon_search import WordFinder
from asrkit.tasks.asr._searchers import FrameSearch
from asrkit.tasks.asr._words import WordTimer

_MOST_FRAMES = 512  # Feature frames in one step, when more than a chunk has come.


class StreamingModel:
    """What all of a model's streams share: the graph of a step, and how its tokens are spelled."""

    def __init__(
        self,
        encoder: StreamingLayer,
        head: FrameHead,
        vocabulary: Vocabulary,
        extractor: FeatureExtractor,
        timer: WordTimer,
    ) -> None:
        def step(features: tf.Tensor, state: object) -> tuple[tf.Tensor, object]:
            encoded, state = encoder.step(one_row(features), state, None)
            return head.search_frames(encoded.values)[0, : encoded.lengths[0]], state

        self.chunk = encoder.step_frames or 1
        self.initial_state = encoder.initial_state(1)
        features = tf.TensorSpec([None, encoder.input_dim])
        state = tf.nest.map_structure(tf.type_spec_from_value, self.initial_state)
        self.step = compiled(step, features, state)
        self.vocabulary, self.extractor, self.timer = vocabulary, extractor, timer
        self.token_bytes = vocabulary.token_bytes()
        self.respells = vocabulary.may_respell or find_respelling(vocabulary) is not None


class StreamingTranscript(OpenTranscript):
    """One stream of an AsrTask.

    If the vocabulary's `decode` rewrites what the tokens spell, a later token may change any of the
    text. Then all of it is pending until the end.
    """

    def __init__(self, model: StreamingModel, search: FrameSearch) -> None:
        self._model, self._search, self._state = model, search, model.initial_state
        self._waiting = np.zeros([0, model.extractor.feature_dim], np.float32)
        self._loudness = array.array("f")
        self._settled_tokens, self._ends_in_space = 0, False
        self._split_character = b""  # The settled bytes that are not yet a whole character.
        self.settled = self.pending = ""
        words = model.vocabulary
        self._decode = words.open_decoder() if isinstance(words, WordFinder) else words.decode

    def add(self, features: NDArray[np.float32]) -> None:
        if len(features):
            self._waiting = np.concatenate([self._waiting, features])
            self._advance(len(self._waiting) - len(self._waiting) % self._model.chunk)

    def finish(self) -> Transcript:
        self._advance(len(self._waiting))
        tokens, score = best = self._search.results()[0]
        text = self._decode(ids_of(best))
        words = self._model.timer.words(tokens, np.frombuffer(self._loudness, np.float32), text)
        return Transcript(text, words, score)

    def _advance(self, count: int) -> None:
        """Encodes and searches this many of the waiting frames, and updates the text."""
        if not count:
            return
        model = self._model
        ready, self._waiting = self._waiting[:count], self._waiting[count:]
        self._loudness.extend(model.extractor.loudness(ready).tolist())
        stride = max(_MOST_FRAMES // model.chunk, 1) * model.chunk
        for first in range(0, count, stride):
            frames, self._state = model.step(ready[first : first + stride], self._state)
            self._search.advance(frames.numpy())

        ids = [token[0] for token in self._search.best(self._settled_tokens)]
        if model.respells:
            self.pending = self._decode(ids)
            return
        new = self._search.settled - self._settled_tokens
        self._settled_tokens += new
        more, self._split_character, self._ends_in_space = self._continuation(ids[:new])
        self.settled += more
        self.pending, _, _ = self._continuation(ids[new:])

    def _continuation(self, ids: list[int]) -> tuple[str, bytes, bool]:
        """Returns what these tokens add to the settled text, and what they leave over.

        That is the bytes of an unfinished character, and whether a space must come next.
        """
        data = self._split_character + b"".join(self._model.token_bytes[id] for id in ids)
        letters, used = codecs.utf_8_decode(data, "replace", False)
        letters = " " * self._ends_in_space + letters
        words = " ".join(letters.split())
        joint = " " if words and self.settled and letters[0].isspace() else ""
        return joint + words, data[used:], letters[-1:].isspace()
