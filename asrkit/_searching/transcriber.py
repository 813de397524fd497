"""An AsrTask's transcriber: it encodes a batch, and then searches each utterance alone."""

import copy
import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from asrkit._base.errors import UserError
from asrkit._base.parallel import in_parallel
from asrkit._searching.alignment import TextAligner
from asrkit._searching.attention_search import AttentionSearcher
from asrkit._searching.network import Network, Utterance
from asrkit._searching.search import (
    Search,
    decoding_vocabulary,
    respelled,
    with_hotwords,
    without_token_ngrams,
)
from asrkit._searching.search_settings import beyond_greedy, own_setting, refuse_whisper_settings
from asrkit._searching.searchers import (
    CtcSearcher,
    FrameSearch,
    FrameSearcher,
    refusing_nan,
)
from asrkit._searching.streaming import StreamingModel, StreamingTranscript
from asrkit._searching.words import WordTimer
from asrkit._text.languages import is_multilingual, require_language
from asrkit._text.punctuation import most_different
from asrkit._text.scripts import foreign_tokens
from asrkit._text.transcripts import Transcript
from asrkit._text.writing_systems import clean
from asrkit.core import (
    FeatureExtractor,
    Guidance,
    GuidedTranscriber,
    OpenTranscript,
    Padded,
    ScoringTranscriber,
    TunableTranscriber,
    Vocabulary,
)
from asrkit.core._transcriber import TextScorer
from asrkit.core._vocabulary import BLANK
from asrkit.ops._found import Result, Token, ids_of

_Answer = TypeVar("_Answer")

_HORIZON_SECONDS = 4  # After this long, the beam must agree with its best hypothesis.
_NO_HORIZON = 2**31 - 1
_MOST_SCRIPTS = 8  # Languages whose searchers are kept ready.


class AsrTranscriber(ScoringTranscriber, TunableTranscriber, GuidedTranscriber):
    """Gives an AsrTask its beams, word times, alignment and streams.

    If a subclass overrides `decode`, the text is always that method's. Its ids are aligned to give
    word times, and whatever needs another search is refused.
    """

    def __init__(
        self,
        network: Network,
        p: Search.Params,
        vocabulary: Vocabulary,
        extractor: FeatureExtractor,
        longest_seconds: float,
    ) -> None:
        self.network, self._vocabulary, self._extractor = network, vocabulary, extractor
        traits, override = network.traits, network.override
        language, known = vocabulary.language, vocabulary.known_languages
        if traits.forbids and is_multilingual(known):
            network.forbid_tokens(foreign_tokens(vocabulary.spellings(), language, known))
        self.is_guarded = bool(own_setting(p, "guards"))
        self._attention = AttentionSearcher(network.attention) if network.attention else None
        has_beam = bool(self._attention and not override)
        if not (traits.is_ctc and traits.has_frames) or override:
            self._vocabulary = without_token_ngrams(vocabulary)
        self._p = p
        self._search: Search = p.Instantiate(self._vocabulary, has_beam)
        self.gives_words = bool(self._attention or traits.has_frames or traits.is_ctc)
        self.is_greedy = not (has_beam or beyond_greedy(self._search) or network.has_own_searcher)
        self._refuse_impossible_search()

        # A model does best on the lengths that it was trained on. One that streams takes any.
        streams = traits.has_chunks and not self._attention
        usual = self.window_seconds if streams else min(max(longest_seconds, 4), 20)
        self.window_seconds = p.window_seconds or usual
        # Other heads learn where a text ends.
        self.expects_utterances = not (streams or traits.is_ctc)

        self._timer = WordTimer(vocabulary.token_bytes(), extractor.frame_seconds, traits.stride)
        self._horizon = round(_HORIZON_SECONDS / (traits.stride * extractor.frame_seconds))
        if p.nbest > 1 or p.rescore:
            self._horizon = _NO_HORIZON
        self._streaming_model = functools.cache(self._make_streaming_model)
        self._in_script_of = functools.lru_cache(_MOST_SCRIPTS)(self._make_in_script_of)

    def transcribe(self, features: Padded, with_words: bool) -> list[Transcript]:
        return list(map(self._finished, self._transcribe(features, with_words)))

    def transcribe_and_score(self, features: Padded) -> list[tuple[Transcript, TextScorer | None]]:
        kept: dict[int, Utterance] = {}
        found, searcher = self._transcribe(features, True, kept), self.network.frame_searcher(False)
        return [
            (self._finished(each), self._scorer(kept.get(row), searcher, each.text))
            for row, each in enumerate(found)
        ]

    def _finished(self, found: Transcript) -> Transcript:
        language = self._vocabulary.language
        return dataclasses.replace(respelled(found, self._search), language=language)

    def _scorer(
        self, each: Utterance | None, searcher: FrameSearcher | None, heard: str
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
        self, features: Padded, with_words: bool, kept: dict[int, Utterance] | None = None
    ) -> list[Transcript]:
        """Also puts each row that is searched in `kept`."""
        is_plain = self.is_greedy and not (with_words and self.gives_words)
        if is_plain and (texts := self.network.greedy_transcripts(features)) is not None:
            return texts
        searcher = self.network.frame_searcher(required=not self.is_greedy)
        by_decode = bool(self.network.override or not (searcher or self._attention))

        def transcript(row: int, each: Utterance) -> Transcript:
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
        searcher = self.network.frame_searcher(required=not self.network.traits.has_ctc)
        aligner = self._text_aligner

        def transcript(row: int, each: Utterance) -> Transcript | None:
            if each.encoded is None and self.network.override:
                self.network.override.refuse("an alignment")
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

        return self._for_each(features, bool(self.network.override), transcript)

    def open(self) -> OpenTranscript:
        model, searcher = self._streaming_model(), self.network.frame_searcher(required=True)
        assert searcher
        if self._search.p.nbest > 1:
            raise UserError("a stream has one transcript, so nbest must be 1")
        start = functools.partial(self._start, searcher)
        return StreamingTranscript(model, decoding_vocabulary(self._search), start)

    def with_guidance(self, guidance: Guidance) -> "AsrTranscriber":
        asked = Search.Params(task="translate" if guidance.translate else None)
        refuse_whisper_settings(asked.Set(prompt=guidance.prompt))
        other, vocabulary = copy.copy(self), self._vocabulary
        if language := guidance.language:
            known = vocabulary.known_languages
            require_language(language, vocabulary.language, known)
            if self.network.traits.forbids and is_multilingual(known):
                foreign = foreign_tokens(vocabulary.spellings(), language, known)
                if foreign != self.network.forbidden_tokens():
                    other = copy.copy(self._in_script_of(language))
            other._vocabulary = _in_language(vocabulary, language)
        if guidance.hotwords:
            other._search = with_hotwords(self._search, guidance.hotwords)
            other.is_greedy &= not beyond_greedy(other._search)
            other._refuse_impossible_search()
        return other

    def _make_in_script_of(self, language: str) -> "AsrTranscriber":
        """Returns a transcriber whose head is a copy, and so may forbid other tokens."""
        if self.network.override:
            self.network.override.refuse("a request's own language")
        network, vocabulary = self.network.with_own_head(), _in_language(self._vocabulary, language)
        return AsrTranscriber(network, self._p, vocabulary, self._extractor, self.window_seconds)

    def search_options(self) -> dict[str, Any]:
        names = ("lm", "lm_weight", "word_bonus", "prior_weight")
        options = {name: self._search.p.Get(name) for name in names}
        return options | {"beam_size": self._beam_size(self.network.frame_searcher(required=False))}

    def model_outputs(self, features: Padded) -> list[Utterance]:
        def kept(_: int, each: Utterance) -> Utterance:
            if self._attention:
                return each
            return Utterance(each.features[:0].copy(), frames=np.array(each.frames))

        return self._for_each(features, False, kept)

    def search_outputs(self, outputs: Sequence[Any], options: Mapping[str, Any]) -> list[str]:
        other, searcher = copy.copy(self), self.network.frame_searcher(required=True)
        p = self._search.p.Copy().Set(**options)
        other._search = p.Instantiate(self._vocabulary, bool(self._attention))
        with refusing_nan():
            return list(in_parallel(lambda each: other._heard(each, searcher), outputs))

    def _refuse_impossible_search(self) -> None:
        traits = self.network.traits
        refuse_whisper_settings(self._p)
        if self._p.rescore and not (self._attention and traits.has_ctc):
            raise UserError("rescore needs a CTC head, and an attention head to decode with")
        if not (setting := beyond_greedy(self._search)):
            return
        if not (self._attention or traits.has_frames):
            raise UserError(
                f"a {traits.head_name} has no beam search, so it cannot give {setting}. "
                "For that, make it a FrameHead or an AttentionHead."
            )
        if self.network.override:
            self.network.override.refuse(setting)
        self.network.frame_searcher(required=True)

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
        work: Callable[[int, Utterance], _Answer],
        greedy: FrameSearcher | None = None,
    ) -> list[_Answer]:
        """Encodes a batch, and returns `work`'s answer for each row, from several threads."""
        with refusing_nan():
            utterances = self.network.utterances(features, with_ids, greedy)
            return list(in_parallel(lambda row: work(*row), enumerate(utterances)))

    def _hypotheses(self, each: Utterance, searcher: FrameSearcher | None) -> list[Result]:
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

    def _heard(self, each: Utterance, searcher: FrameSearcher | None) -> str:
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
        each: Utterance,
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

    def _rescaled(self, each: Utterance, tokens: list[Token]) -> list[Token]:
        """Corrects the frames of aligned tokens, if an override changed the number of features."""
        if not self.network.override or each.encoded is None:
            return tokens
        scale = self._encoded_frames(each) / max(len(each.encoded), 1)
        return [(id, int(a * scale), int(b * scale), p) for id, a, b, p in tokens]

    def _timed(
        self, each: Utterance, searcher: FrameSearcher | None, ids: list[int]
    ) -> tuple[list[Token], float | None]:
        """Aligns `decode`'s ids. Failing that, spreads them evenly, with no confidence or score."""
        if found := self._align(each, searcher, ids):
            return self._rescaled(each, found[0]), found[1]
        frames = ((np.arange(len(ids)) + 0.5) * self._encoded_frames(each)) // max(len(ids), 1)
        pairs = zip(ids, frames.astype(int).tolist(), strict=True)
        return [(id, frame, frame, -math.inf) for id, frame in pairs], None

    def _encoded_frames(self, each: Utterance) -> int:
        return self.network.encoded_frames(len(each.features))

    @functools.cached_property
    def _text_aligner(self) -> TextAligner:
        return TextAligner(self._vocabulary)

    def _make_streaming_model(self) -> StreamingModel:
        encoder = self.network.chunk_encoder()
        return StreamingModel(encoder, self._vocabulary, self._extractor, self._timer)


def _in_language(vocabulary: Vocabulary, language: str) -> Vocabulary:
    other = copy.copy(vocabulary)
    other.language = language
    return other
