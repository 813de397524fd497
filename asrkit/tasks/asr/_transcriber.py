"""An AsrTask's transcriber: it encodes a batch, and then searches each utterance alone."""

import copy
import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from asrkit._base.errors import UserError
from asrkit._base.parallel import in_parallel
from asrkit._text.languages import is_multilingual
from asrkit._text.punctuation import most_different
from asrkit._text.scripts import foreign_tokens
from asrkit._text.transcripts import Transcript
from asrkit._text.writing_systems import clean
from asrkit.core import (
    FeatureExtractor,
    GreedyTranscriber,
    Layer,
    OpenTranscript,
    Padded,
    ScoringTranscriber,
    TunableTranscriber,
    Vocabulary,
    _bounded_shapes,
)
from asrkit.core._bounded_shapes import in_few_shapes
from asrkit.core._features import features_spec
from asrkit.core._graphs import compiled, is_better_untraced
from asrkit.core._layer import require_streaming, step_frames_of
from asrkit.core._method_order import is_overridden_without
from asrkit.core._transcriber import TextScorer
from asrkit.core._vocabulary import BLANK
from asrkit.layers import FastConformer
from asrkit.ops._found import Result, Token, ids_of
from asrkit.tasks._capture import decode_and_capture
from asrkit.tasks.asr._alignment import TextAligner
from asrkit.tasks.asr._attention import AttentionHead
from asrkit.tasks.asr._attention_search import AttentionSearcher
from asrkit.tasks.asr._ctc import CtcHead, CtcScorer, ctc_log_probs
from asrkit.tasks.asr._forbidding import TokenForbidder
from asrkit.tasks.asr._head import FrameHead, Head
from asrkit.tasks.asr._overrides import DecodeOverride
from asrkit.tasks.asr._search import Search, decoding_vocabulary, respelled, without_token_ngrams
from asrkit.tasks.asr._search_settings import beyond_greedy, own_setting, refuse_whisper_settings
from asrkit.tasks.asr._searcher_cache import SearcherCache, refusing_nan
from asrkit.tasks.asr._searchers import (
    BatchSearcher,
    CtcSearcher,
    Frames,
    FrameSearch,
    FrameSearcher,
)
from asrkit.tasks.asr._streaming import StreamingModel, StreamingTranscript
from asrkit.tasks.asr._tdt import TdtHead
from asrkit.tasks.asr._tdt_on_device import DeviceGreedySearch
from asrkit.tasks.asr._words import WordTimer

_Answer = TypeVar("_Answer")

_HORIZON_SECONDS = 4  # After this long, the beam must agree with its best hypothesis.
_NO_HORIZON = 2**31 - 1


class AsrParts(NamedTuple):
    """What a transcriber needs of an AsrTask."""

    encoder: Layer
    head: Head  # The one that decodes.
    ctc: CtcScorer | None  # Any head with CTC logits.
    search: Search.Params
    decode: Callable[[Padded], Padded]  # The task's.
    override: DecodeOverride | None


class _Utterance(NamedTuple):
    """One row of a batch, without its padding. What the model lacks or does not need is None."""

    features: Frames
    encoded: Frames | None = None
    frames: Frames | None = None  # The `search_frames` of a FrameHead.
    ctc: Frames | None = None  # CTC log probabilities.
    ids: NDArray[np.int32] | None = None  # From `decode`, where that takes a search's place.
    greedy: Result | None = None  # From a search of the whole batch.


class AsrTranscriber(ScoringTranscriber, TunableTranscriber):
    """Gives an AsrTask its beams, word times, alignment and streams.

    If a subclass overrides `decode`, the text is always that method's. Its ids are aligned to give
    word times, and whatever needs another search is refused.
    """

    def __init__(
        self,
        parts: AsrParts,
        vocabulary: Vocabulary,
        extractor: FeatureExtractor,
        longest_seconds: float,
    ) -> None:
        self._parts, self._vocabulary, self._extractor = parts, vocabulary, extractor
        encoder, head = parts.encoder, parts.head
        language, known = vocabulary.language, vocabulary.known_languages
        if isinstance(head, TokenForbidder) and is_multilingual(known):
            head.forbid_tokens(foreign_tokens(vocabulary.spellings(), language, known))
        self.is_guarded = bool(own_setting(parts.search, "guards"))
        self._greedy = GreedyTranscriber(parts.decode, vocabulary, extractor.feature_dim)
        self._frame_head = head if isinstance(head, FrameHead) else None
        self._searchers = SearcherCache(head) if isinstance(head, FrameHead) else None
        self._attention = None
        if isinstance(head, AttentionHead):
            self._attention = AttentionSearcher(head, encoder.output_dim)
        has_beam = bool(self._attention and not parts.override)
        is_ctc = head is parts.ctc
        if not (is_ctc and self._frame_head) or parts.override:
            self._vocabulary = without_token_ngrams(vocabulary)
        self._search: Search = parts.search.Instantiate(self._vocabulary, has_beam)
        self.gives_words = bool(self._attention or self._frame_head or is_ctc)
        self.is_greedy = not (has_beam or beyond_greedy(self._search))
        self._refuse_impossible_search()
        if self._frame_head and not parts.override:
            self.is_greedy &= not is_overridden_without(head, "make_frame_searcher", "decode")

        # A model does best on the lengths that it was trained on. One that streams takes any.
        streams = step_frames_of(encoder) and not self._attention
        usual = self.window_seconds if streams else min(max(longest_seconds, 4), 20)
        self.window_seconds = parts.search.window_seconds or usual
        self.expects_utterances = not (streams or is_ctc)  # Other heads learn where a text ends.

        many = 2**10 * 3**4 * 5**2  # Frames that any likely subsampling divides.
        stride = many / int(encoder.output_lengths(np.array(many)))
        self._timer = WordTimer(vocabulary.token_bytes(), extractor.frame_seconds, stride)
        self._horizon = round(_HORIZON_SECONDS / (stride * extractor.frame_seconds))
        if parts.search.nbest > 1 or parts.search.rescore:
            self._horizon = _NO_HORIZON
        self._is_untraced = bool(
            self._frame_head and not parts.override and is_better_untraced(encoder)
        )
        self._is_bounded = (
            _bounded_shapes.compiles_inference()
            and type(encoder) is FastConformer
            and type(head) in (TdtHead, CtcHead)
            and not parts.override
        )
        self._on_device = None
        if self._is_bounded and isinstance(head, TdtHead):
            self._on_device = DeviceGreedySearch(head)
        self._encode = functools.cache(self._compile_encoding)

    def transcribe(self, features: Padded, with_words: bool) -> list[Transcript]:
        return list(map(self._finished, self._transcribe(features, with_words)))

    def transcribe_and_score(self, features: Padded) -> list[tuple[Transcript, TextScorer | None]]:
        kept: dict[int, _Utterance] = {}
        found, searcher = self._transcribe(features, True, kept), self._frame_searcher(False)
        return [
            (self._finished(each), self._scorer(kept.get(row), searcher, each.text))
            for row, each in enumerate(found)
        ]

    def _finished(self, found: Transcript) -> Transcript:
        language = self._vocabulary.language
        return dataclasses.replace(respelled(found, self._search), language=language)

    def _scorer(
        self, each: _Utterance | None, searcher: FrameSearcher | None, heard: str
    ) -> TextScorer | None:
        if each is None or each.encoded is None:
            return None
        aligner = self._text_aligner

        def score(text: str) -> float:
            own = each._replace(ctc=None if each.ctc is None else aligner.forgiving(each.ctc))
            align_ids = functools.partial(self._align, own, searcher)
            return aligner.score(clean(text), align_ids, heard if aligner.has_style else None)

        return score

    def _transcribe(
        self, features: Padded, with_words: bool, kept: dict[int, _Utterance] | None = None
    ) -> list[Transcript]:
        """Also puts each row that is searched in `kept`."""
        if (
            self.is_greedy
            and not (with_words and self.gives_words)
            and not (self._is_untraced or self._is_bounded or self._prefers_searcher())
        ):
            return self._greedy.transcribe(features, with_words)
        searcher = self._frame_searcher(required=not self.is_greedy)
        by_decode = bool(self._parts.override or not (searcher or self._attention))

        def transcript(row: int, each: _Utterance) -> Transcript:
            if kept is not None:
                kept[row] = each
            loudness = self._extractor.loudness(each.features)
            if each.ids is not None:
                ids = each.ids.tolist()
                tokens, score = self._timed(each, searcher, [id for id in ids if id != BLANK])
                text = self._vocabulary.decode(ids)
                return Transcript(text, self._timer.words(tokens, loudness, text), score)
            found = []
            for text, (tokens, score) in self._distinct(self._hypotheses(each, searcher)):
                if with_words and self._attention:
                    aligned = self._align(each, searcher, [token[0] for token in tokens])
                    tokens = aligned[0] if aligned else tokens
                words = self._timer.words(tokens, loudness, text) if with_words else ()
                found.append(Transcript(text, words, score))
            return dataclasses.replace(found[0], alternatives=tuple(found[1:]))

        greedy = None if by_decode or beyond_greedy(self._search) else searcher
        return self._for_each(features, by_decode, transcript, greedy)

    def align(self, features: Padded, texts: Sequence[str]) -> list[Transcript | None]:
        self.require_words()
        searcher = self._frame_searcher(required=not self._parts.ctc)
        aligner = self._text_aligner

        def transcript(row: int, each: _Utterance) -> Transcript | None:
            if each.encoded is None and self._parts.override:
                self._parts.override.refuse("an alignment")
            ctc = None if each.ctc is None else aligner.forgiving(each.ctc)

            def align_ids(ids: list[int], frames: slice) -> Result | None:
                return self._align(each._replace(ctc=ctc), searcher, ids, frames)

            given, heard = (
                clean(texts[row]),
                self._heard(each, searcher) if aligner.has_style else None,
            )
            if not (found := aligner.align(given, align_ids, each.ctc, heard)):
                return None
            words = [(text, self._rescaled(each, tokens)) for text, tokens in found[0]]
            loudness = self._extractor.loudness(each.features)
            timed = self._timer.given_words(words, loudness)
            return Transcript(given, timed, found[1], language=self._vocabulary.language)

        return self._for_each(features, bool(self._parts.override), transcript)

    def open(self) -> OpenTranscript:
        model, searcher = self._streaming_model, self._frame_searcher(required=True)
        assert searcher
        if self._search.p.nbest > 1:
            raise UserError("a stream has one transcript, so nbest must be 1")
        return StreamingTranscript(model, self._start(searcher))

    def search_options(self) -> dict[str, Any]:
        names = ("lm", "lm_weight", "word_bonus", "prior_weight")
        options = {name: self._search.p.Get(name) for name in names}
        return options | {"beam_size": self._beam_size(self._frame_searcher(required=False))}

    def model_outputs(self, features: Padded) -> list[_Utterance]:
        def kept(_: int, each: _Utterance) -> _Utterance:
            if self._attention:
                return each
            return _Utterance(each.features[:0].copy(), frames=np.array(each.frames))

        return self._for_each(features, False, kept)

    def search_outputs(self, outputs: Sequence[Any], options: Mapping[str, Any]) -> list[str]:
        other, searcher = copy.copy(self), self._frame_searcher(required=True)
        p = self._search.p.Copy().Set(**options)
        other._search = p.Instantiate(self._vocabulary, bool(self._attention))
        with refusing_nan():
            return list(in_parallel(lambda each: other._heard(each, searcher), outputs))

    def _prefers_searcher(self) -> bool:
        """Returns whether the head has a searcher that finds `decode`'s text in less time."""
        if self._parts.override or not getattr(self._frame_head, "prefers_searcher", False):
            return False
        return self._frame_searcher(required=False) is not None

    def _refuse_impossible_search(self) -> None:
        parts = self._parts
        refuse_whisper_settings(parts.search)
        if parts.search.rescore and not (self._attention and parts.ctc):
            raise UserError("rescore needs a CTC head, and an attention head to decode with")
        if not (setting := beyond_greedy(self._search)):
            return
        if not (self._attention or self._frame_head):
            raise UserError(
                f"a {type(parts.head).__name__} has no beam search, so it cannot give {setting}. "
                "For that, make it a FrameHead or an AttentionHead."
            )
        if parts.override:
            parts.override.refuse(setting)
        self._frame_searcher(required=True)

    def _frame_searcher(self, required: bool) -> FrameSearcher | None:
        return self._searchers.current(required) if self._searchers else None

    def _start(self, searcher: FrameSearcher) -> FrameSearch:
        return searcher.start(self._search.fusion, self._beam_size(searcher), self._horizon)

    def _beam_size(self, searcher: FrameSearcher | None) -> int:
        search = self._search
        if searcher and search.fusion.has_words and not (search.p.beam_size or self._attention):
            return max(search.beam_width, searcher.lm_beam_size)
        return search.beam_width

    def _for_each(
        self,
        features: Padded,
        with_ids: bool,
        work: Callable[[int, _Utterance], _Answer],
        greedy: FrameSearcher | None = None,
    ) -> list[_Answer]:
        """Encodes a batch, and returns `work`'s answer for each row, from several threads."""

        def rows(x: Padded) -> list[Any]:
            return [row[:size] for row, size in zip(*map(np.asarray, x), strict=True)]

        own = rows(features)
        computed = {name: rows(x) for name, x in self._encode(with_ids)(features).items()}
        # An override may have encoded another number of rows, which then belong to none of these.
        usable = {name: each for name, each in computed.items() if len(each) == len(own)}
        utterances = [
            _Utterance(own[row], **{name: each[row] for name, each in usable.items()})
            for row in range(len(own))
        ]
        with refusing_nan():
            if isinstance(greedy, BatchSearcher):
                results = (self._on_device or greedy).search_greedily(usable["frames"])
                pairs = zip(utterances, results, strict=True)
                utterances = [each._replace(greedy=result) for each, result in pairs]
            return list(in_parallel(lambda row: work(*row), enumerate(utterances)))

    def _compile_encoding(self, with_ids: bool) -> Any:
        """Returns a graph from features to the other fields of `_Utterance`, as batches."""
        parts, feature_dim = self._parts, self._extractor.feature_dim

        def encode(features: Padded) -> dict[str, Padded]:
            found, encoded = {}, None
            if with_ids:
                found["ids"], encoded = decode_and_capture(parts.decode, features)
            if encoded is None:
                if with_ids and parts.encoder.input_dim != feature_dim:
                    return found
                encoded = parts.encoder(features)
            found["encoded"] = values, lengths = encoded
            if self._frame_head:
                found["frames"] = Padded(self._frame_head.search_frames(values), lengths)
            if parts.ctc:
                found["ctc"] = Padded(ctc_log_probs(parts.ctc, values), lengths)
            return found

        if self._is_bounded and not with_ids:
            graph = _bounded_shapes.compiled_by_xla(encode, features_spec(feature_dim))
            return functools.partial(in_few_shapes, graph)
        if self._is_untraced and not with_ids:
            return encode
        return compiled(encode, features_spec(feature_dim))

    def _hypotheses(self, each: _Utterance, searcher: FrameSearcher | None) -> list[Result]:
        """Searches one utterance, and returns its hypotheses, best first."""
        if each.greedy:
            return [each.greedy]
        if self._attention and not self._search.p.rescore:
            assert each.encoded is not None
            return self._attention.search(self._search, each.encoded, each.ctc)
        search, frames = self._start(searcher or CtcSearcher()), each.frames
        frames = each.ctc if frames is None or not searcher else frames
        assert frames is not None
        search.advance(frames)
        if self._attention:
            assert each.encoded is not None
            return self._attention.rescore(self._search, each.encoded, search.results())
        return search.results()

    def _heard(self, each: _Utterance, searcher: FrameSearcher | None) -> str:
        """Returns the model's own transcript of an utterance."""
        if each.ids is not None:
            return self._vocabulary.decode(each.ids.tolist())
        if not (searcher or self._attention) and each.ctc is None:
            return ""
        return self._distinct(self._hypotheses(each, searcher)[:1])[0][0]

    def _distinct(self, results: Sequence[Result]) -> list[tuple[str, Result]]:
        """Returns the `nbest` best texts, each with its best hypothesis."""
        by_text: dict[str, Result] = {}
        for result in results if self._search.p.nbest > 1 else results[:1]:
            by_text.setdefault(decoding_vocabulary(self._search).decode(ids_of(result)), result)
        return [
            (text, by_text[text]) for text in most_different(list(by_text), self._search.p.nbest)
        ]

    def _align(
        self,
        each: _Utterance,
        searcher: FrameSearcher | None,
        ids: list[int],
        within: slice = slice(None),
    ) -> Result | None:
        """Returns the likeliest alignment of these ids to the encoded frames, if there is one."""
        encoded, ctc, frames = (
            None if x is None else x[within] for x in (each.encoded, each.ctc, each.frames)
        )
        if encoded is None or (ids and not len(encoded)):
            return None
        if self._attention:
            return self._attention.align(self._search, encoded, ctc, ids)
        # CTC first: a transducer that doubts a word tends to put it right after the one before.
        found = None if ctc is None else CtcSearcher().align(ctc, ids)
        if not found and searcher and frames is not None:
            return searcher.align(frames, ids)
        return found

    def _rescaled(self, each: _Utterance, tokens: list[Token]) -> list[Token]:
        """Corrects the frames of aligned tokens, if an override changed the number of features."""
        if not self._parts.override or each.encoded is None:
            return tokens
        scale = self._encoded_frames(each) / max(len(each.encoded), 1)
        return [(id, int(a * scale), int(b * scale), p) for id, a, b, p in tokens]

    def _timed(
        self, each: _Utterance, searcher: FrameSearcher | None, ids: list[int]
    ) -> tuple[list[Token], float | None]:
        """Aligns `decode`'s ids. Failing that, spreads them evenly, with no confidence or score."""
        if found := self._align(each, searcher, ids):
            return self._rescaled(each, found[0]), found[1]
        frames = ((np.arange(len(ids)) + 0.5) * self._encoded_frames(each)) // max(len(ids), 1)
        pairs = zip(ids, frames.astype(int).tolist(), strict=True)
        return [(id, frame, frame, -math.inf) for id, frame in pairs], None

    def _encoded_frames(self, each: _Utterance) -> int:
        return int(self._parts.encoder.output_lengths(np.array(len(each.features))))

    @functools.cached_property
    def _text_aligner(self) -> TextAligner:
        return TextAligner(self._vocabulary)

    @functools.cached_property
    def _streaming_model(self) -> StreamingModel:
        encoder, head = require_streaming(self._parts.encoder), self._frame_head
        if not head:
            raise UserError("only a CTC or transducer head can stream: choose one with decode_with")
        if self._parts.override:
            self._parts.override.refuse("a stream")
        vocabulary = decoding_vocabulary(self._search)
        return StreamingModel(encoder, head, vocabulary, self._extractor, self._timer)
