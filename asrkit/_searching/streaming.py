"""Encodes and searches a stream's features a chunk at a time."""

import array
import codecs
import collections
from collections.abc import Callable, Sequence
from typing import Self

import numpy as np
from numpy.typing import NDArray

from asrkit._decoding.windowing import shifted
from asrkit._searching.lexicon_search import WordFinder
from asrkit._searching.network import ChunkEncoder
from asrkit._searching.searchers import FrameSearch
from asrkit._searching.words import WordTimer
from asrkit._text.transcripts import Transcript
from asrkit.core import FeatureExtractor, LiveTranscript, Vocabulary
from asrkit.core._spelling import find_respelling
from asrkit.ops._found import ids_of

_MOST_FRAMES = 512  # Feature frames in one step, when more than a chunk has come.
_SENTENCE_PAUSES = ((120, 0), (30, 0.3), (0, 1))  # Past each length, the seconds with no token.
_LONGEST_SILENCE = 10  # Seconds. Then a search that has found nothing starts anew.


class StreamingModel:
    """What all of a model's streams share: its encoder, and how its tokens are spelled."""

    def __init__(
        self,
        encoder: ChunkEncoder,
        vocabulary: Vocabulary,
        extractor: FeatureExtractor,
        timer: WordTimer,
    ) -> None:
        self.encoder, self.chunk = encoder, encoder.chunk
        self.extractor, self.timer = extractor, timer
        self.token_bytes = vocabulary.token_bytes()
        self.respells = vocabulary.may_respell or find_respelling(vocabulary) is not None


class StreamingTranscript(LiveTranscript):
    """One stream of an AsrTask.

    If the vocabulary's `decode` rewrites what the tokens spell, a later token may change any of the
    text. Then all of it is pending until the end.
    """

    def __init__(
        self, model: StreamingModel, words: Vocabulary, start: Callable[[], FrameSearch]
    ) -> None:
        self._model, self._words, self._start = model, words, start
        self._state, self._earlier_features = model.encoder.initial_state, 0
        self._waiting = np.zeros([0, model.extractor.feature_dim], np.float32)
        self._begin_sentence()

    def _begin_sentence(self) -> None:
        """Starts the search anew. The encoder goes on."""
        self._search, self._loudness = self._start(), array.array("f")
        self._searched_frames = self._frames_with_tokens = 0
        self._settled_tokens, self._ends_in_space = 0, False
        self._split_character = b""  # The settled bytes that are not yet a whole character.
        self.settled = self.pending = ""
        words = self._words
        self._decode = words.open_decoder() if isinstance(words, WordFinder) else words.decode

    def add(self, features: NDArray[np.float32]) -> None:
        if len(features):
            self._waiting = np.concatenate([self._waiting, features])
            self._advance(len(self._waiting) - len(self._waiting) % self._model.chunk)

    @classmethod
    def add_to_each(
        cls, transcripts: Sequence[Self], features: Sequence[NDArray[np.float32]]
    ) -> list[list[Transcript]]:
        ended: dict[Self, list[Transcript]] = {each: [] for each in transcripts}
        by_model = collections.defaultdict[StreamingModel, list[Self]](list)
        for each, frames in zip(transcripts, features, strict=True):
            each._waiting = np.concatenate([each._waiting, frames])
            by_model[each._model].append(each)
        for model, ready in by_model.items():
            while ready := [each for each in ready if len(each._waiting) >= model.chunk]:
                chunks = [each._take(model.chunk) for each in ready]
                stepped = model.encoder.step_each(chunks, [each._state for each in ready])
                for each, (frames, state) in zip(ready, stepped, strict=True):
                    each._state = state
                    each._search_frames(frames)
                    ended[each] += each._ended_sentences()
        return list(ended.values())

    def finish(self) -> Transcript:
        self._advance(len(self._waiting))
        return self._sentence()

    def _sentence(self) -> Transcript:
        tokens, score = best = self._search.results()[0]
        text = self._decode(ids_of(best))
        words = self._model.timer.words(tokens, np.frombuffer(self._loudness, np.float32), text)
        if offset := self._earlier_features * self._model.extractor.frame_seconds:
            words = tuple(shifted(each, offset) for each in words)
        return Transcript(text, words, score)

    def _ended_sentences(self) -> list[Transcript]:
        """Returns the sentence, and begins another, if a pause has come after it."""
        seconds = len(self._loudness) * self._model.extractor.frame_seconds
        pause = seconds * (1 - self._frames_with_tokens / max(self._searched_frames, 1))
        least = next(each for length, each in _SENTENCE_PAUSES if seconds >= length)
        if pause < (least if self._frames_with_tokens else _LONGEST_SILENCE):
            return []
        sentence = self._sentence()
        self._earlier_features += len(self._loudness)
        self._begin_sentence()
        return [sentence] if sentence.text else []

    def _take(self, count: int) -> NDArray[np.float32]:
        """Returns this many of the waiting frames, and notes their loudness."""
        ready, self._waiting = self._waiting[:count], self._waiting[count:]
        self._loudness.extend(self._model.extractor.loudness(ready).tolist())
        return ready

    def _advance(self, count: int) -> None:
        """Encodes and searches this many of the waiting frames."""
        if not count:
            return
        model, ready = self._model, self._take(count)
        stride = max(_MOST_FRAMES // model.chunk, 1) * model.chunk
        for first in range(0, count, stride):
            frames, self._state = model.encoder.step(ready[first : first + stride], self._state)
            self._search_frames(frames)

    def _search_frames(self, frames: NDArray[np.float32]) -> None:
        """Takes the next encoded frames, and updates the text."""
        self._search.advance(frames)
        self._searched_frames += len(frames)
        if tokens := self._search.best(self._settled_tokens):
            self._frames_with_tokens = min(tokens[-1][2] + 1, self._searched_frames)
        ids = [token[0] for token in tokens]
        if self._model.respells or self._words.may_respell:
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
