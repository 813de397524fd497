"""An AsrTask's transcripts: it encodes a batch, and then searches each utterance alone."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from asrkit._base.errors import RunError, UserError
from asrkit._base.parallel import in_parallel
from asrkit._text.transcripts import Transcript
from asrkit._text.writing_systems import clean, part_words
from asrkit.core import (
    FeatureExtractor,
    GreedyTranscriber,
    OpenTranscript,
    Padded,
    StreamingLayer,
    Transcriber,
    Vocabulary,
)
from asrkit.core._features import features_spec
from asrkit.core._graphs import compiled
from asrkit.core._layer import step_frames_of
from asrkit.ops._found import Result, ids_of
from asrkit.ops._search import align_ctc
from asrkit.tasks.asr._attention import AttentionHead
from asrkit.tasks.asr._attention_search import AttentionSearches, Frames
from asrkit.tasks.asr._head import FrameHead, NativeSearches
from asrkit.tasks.asr._search import Search
from asrkit.tasks.asr._streaming import ChunkEncoder, StreamingTranscript
from asrkit.tasks.asr._words import WordTimer

if TYPE_CHECKING:
    from asrkit.tasks.asr._task import AsrTask

_Answer = TypeVar("_Answer")

_HORIZON_SECONDS = 4  # After this long, the beam must agree with its best hypothesis.
_NO_HORIZON = 2**31 - 1


class _Utterance(NamedTuple):
    features: Frames
    encoded: Frames
    frames: Any = None  # For the frame head's searches.
    ctc: Frames | None = None  # Log probabilities.


class AsrTranscriber(Transcriber):
    def __init__(
        self,
        task: "AsrTask",
        vocabulary: Vocabulary,
        extractor: FeatureExtractor,
        longest_seconds: float,
    ) -> None:
        self._vocabulary, self._extractor = vocabulary, extractor
        self._greedy = GreedyTranscriber(task.decode, vocabulary, extractor.feature_dim)
        self._encoder, head = task.encoder, task.heads[task._decode_with]
        attends = isinstance(head, AttentionHead)
        self._search: Search = task.p.search.Instantiate(vocabulary, attends)
        self._ctc: Any = task.heads.get(task._ctc)
        self._frame_head: Any = self._ctc if attends else head
        self._attention = None
        if isinstance(head, AttentionHead):
            self._attention = AttentionSearches(head, self._encoder.output_dim, self._search)
        self.gives_words = attends or isinstance(head, FrameHead)
        self.is_greedy = not attends and self._search._beam_size == 1
        self.is_greedy &= self._search._fusion.is_empty
        if not self.gives_words and not self.is_greedy:
            raise UserError(f"a {type(head).__name__} has no beam search")
        if self._search.p.rescore and not (attends and self._ctc):
            raise UserError("rescore needs a CTC head, and an attention head to decode with")

        # A model does best on the lengths that it knows. One that streams knows no lengths.
        streams = step_frames_of(self._encoder) and not attends
        usual = self.window_seconds if streams else min(max(longest_seconds, 4), 20)
        self.window_seconds = self._search.p.window_seconds or usual
        self.expects_utterances = not (streams or head is self._ctc)  # They know the words before.

        many = 2**10 * 3**4 * 5**2
        stride = many / int(self._encoder.output_lengths(np.array(many)))
        frame_seconds = extractor.frame_seconds
        self._timer = WordTimer(self._search._spellings, frame_seconds, stride)
        self._horizon = round(_HORIZON_SECONDS / (stride * frame_seconds))
        if self._search.p.nbest > 1 or self._search.p.rescore:
            self._horizon = _NO_HORIZON

    def transcribe(self, features: Padded, with_words: bool) -> list[Transcript]:
        if self.is_greedy and not (with_words and self.gives_words):
            return self._greedy.transcribe(features, with_words)

        def transcript(_: int, each: _Utterance, searches: NativeSearches) -> Transcript:
            results = self._distinct(self._results(each, searches))
            if with_words and self._attention:
                timed = (
                    self._align(each, searches, ids_of(result)) or result for result in results
                )
                results = [(new[0], old[1]) for new, old in zip(timed, results, strict=True)]
            return self._transcript(results, self._extractor.loudness(each.features), with_words)

        return self._for_each(features, transcript)

    def align(self, features: Padded, texts: Sequence[str]) -> list[Transcript | None]:
        self.require_words()

        def transcript(row: int, each: _Utterance, searches: NativeSearches) -> Transcript | None:
            text = self._vocabulary.normalize(given := clean(texts[row]))
            if not (found := self._align(each, searches, self._vocabulary.encode(text))):
                return None
            words = self._timer.words(found[0], self._extractor.loudness(each.features))
            # As they were given, where they pair up: not with <unk>, or without their punctuation.
            for names in (part_words(version).split() for version in (text, given)):
                if len(names) == len(words):
                    pairs = zip(words, names, strict=True)
                    words = tuple(dataclasses.replace(word, word=name) for word, name in pairs)
            return Transcript(given, words, found[1])

        return self._for_each(features, transcript)

    def open(self) -> OpenTranscript:
        if not step_frames_of(self._encoder):
            raise UserError(
                "this model cannot stream: its encoder looks at the whole utterance. Train with "
                "task.encoder.chunks:Chunks, as the ConformerStreaming recipes do."
            )
        if self._attention or not self.gives_words:
            raise UserError("only a CTC or transducer head can stream: choose one with decode_with")
        if self._search.p.nbest > 1:
            raise UserError("a stream has one transcript, so nbest must be 1")
        with _finite():
            searches = self._frame_head._searches()
        search = searches.start(self._search._fusion, self._search._beam_size, self._horizon)
        return StreamingTranscript(
            self._chunk_encoder, search, self._vocabulary, self._extractor, self._timer
        )

    def _for_each(
        self, features: Padded, work: Callable[[int, _Utterance, Any], _Answer]
    ) -> list[_Answer]:
        def rows(x: Padded) -> list[Any]:
            return [row[:size] for row, size in zip(*(each.numpy() for each in x), strict=True)]

        parts = {name: rows(x) for name, x in self._encode(features).items()}
        utterances = [
            _Utterance(own, **{name: each[row] for name, each in parts.items()})
            for row, own in enumerate(rows(features))
        ]
        with _finite():
            searches = self._frame_head and self._frame_head._searches()
            return list(in_parallel(lambda row: work(*row, searches), enumerate(utterances)))

    def _results(self, each: _Utterance, searches: NativeSearches) -> list[Result]:
        if self._attention and not self._search.p.rescore:
            return self._attention.search(each.encoded, each.ctc)
        search = searches.start(self._search._fusion, self._search._beam_size, self._horizon)
        search.advance(each.frames)
        results = search.results()
        return self._attention.rescore(each.encoded, results) if self._attention else results

    def _align(self, each: _Utterance, searches: NativeSearches, ids: list[int]) -> Result | None:
        if self._attention:
            return self._attention.align(each.encoded, each.ctc, ids)
        # CTC first: a transducer that doubts a word tends to put it right after the one before.
        by_ctc = None if each.ctc is None else align_ctc(each.ctc, ids)
        return by_ctc or searches.align(each.frames, ids)

    def _distinct(self, results: Sequence[Result]) -> list[Result]:
        by_text: dict[str, Result] = {}
        for result in results:
            by_text.setdefault(self._vocabulary.decode(ids_of(result)), result)
        return list(by_text.values())[: self._search.p.nbest]

    def _transcript(self, results: list[Result], loudness: Frames, with_words: bool) -> Transcript:
        best, *rest = (
            Transcript(
                self._vocabulary.decode(ids_of(result)),
                self._timer.words(result[0], loudness) if with_words else (),
                result[1],
            )
            for result in results
        )
        return dataclasses.replace(best, alternatives=tuple(rest))

    @functools.cached_property
    def _encode(self) -> Any:
        def encode(features: Padded) -> dict[str, Padded]:
            encoded, heads = self._encoder(features), {"frames": self._frame_head, "ctc": self._ctc}
            return {"encoded": encoded} | {
                name: Padded(head._frames(encoded.values), encoded.lengths)
                for name, head in heads.items()
                if head
            }

        return compiled(encode, features_spec(self._extractor.feature_dim))

    @functools.cached_property
    def _chunk_encoder(self) -> ChunkEncoder:
        assert isinstance(self._encoder, StreamingLayer)
        return ChunkEncoder(self._encoder, self._frame_head)


@contextlib.contextmanager
def _finite() -> Iterator[None]:
    try:
        yield
    except OverflowError as fault:
        raise RunError(f"cannot search: {fault}") from None
