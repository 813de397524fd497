"""Decodes a batch of Whisper's windows: languages, texts, word times and alignments."""

import copy
import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from asrkit._base.errors import UserError
from asrkit._searching.search import Search, respelled, with_hotwords
from asrkit._searching.whisper.cache import CachedDecoder, Context, Reading
from asrkit._searching.whisper.network import WhisperNetwork
from asrkit._searching.whisper.rules import Logits, Rule, Suppress, Timestamps, log_sum
from asrkit._searching.whisper.searches import (
    Beam,
    Hypothesis,
    Sampler,
    TokenSearch,
    run_searches,
)
from asrkit._searching.whisper.timing import TokenTimer, tokens_by_word
from asrkit._searching.whisper.tokens import END
from asrkit._searching.words import WordTimer
from asrkit._text.languages import ANY_LANGUAGE, choose_language, standard_code
from asrkit._text.letter_case import lower
from asrkit._text.punctuation import most_different
from asrkit._text.tags import without_tags
from asrkit._text.transcripts import Transcript, Word
from asrkit._text.writing_systems import clean, word_spans
from asrkit.core import FeatureExtractor, Padded, Vocabulary
from asrkit.core._padded import rows_of
from asrkit.ops._found import Token

_USUAL_BEAM = 5
_CACHE_FLOATS, _MOST_ROWS = 2**28, 128
_STRIDE = 2  # Feature frames in an encoded one.


@dataclasses.dataclass(frozen=True, eq=False)
class Window:
    """Up to 30 s of audio, encoded."""

    encoded: Any  # [time, dim], with the silence that fills the window.
    loudness: NDArray[np.float32]  # Of each feature frame of the audio.
    seconds: float


class Request(NamedTuple):
    """A window, and how to decode it."""

    window: Window
    language: str | None = None  # None is the checkpoint's own, or else is detected.
    task: str | None = None  # None is the checkpoint's own.
    prompt: Sequence[int] = ()  # Earlier text. Its end is read, up to half of the positions.
    timestamps: bool = False
    temperature: float = 0  # 0 takes the decoder's search, and any other draws one sample.
    seed: int = 0
    rules: Sequence[Rule] = ()  # Applied after Whisper's own.


class Decoded(NamedTuple):
    """The answer to a Request."""

    hypotheses: list[Hypothesis]  # Best first, with distinct texts.
    language: str | None  # In the model's own code.
    language_probability: float
    no_speech_probability: float


class WindowDecoder:
    """Encodes windows and searches them, a batch at once. No row depends on the others."""

    def __init__(
        self,
        network: WhisperNetwork,
        search: Search.Params,
        vocabulary: Vocabulary,
        extractor: FeatureExtractor,
    ) -> None:
        self.network, self._vocabulary, self._extractor = network, vocabulary, extractor
        self._layout = layout = network.layout
        self.tokens, self.max_text_tokens = network.tokens, layout.max_text_tokens
        self.window_seconds = round(layout.window_frames * extractor.frame_seconds, 6)
        self._rules = [Suppress(layout.suppressed, layout.suppressed_first), *network.filters]
        self.set_search(search)

    def set_search(self, p: Search.Params, hotwords: Sequence[str] = ()) -> None:
        """Changes the search at temperature 0. It is greedy unless a setting needs a beam."""
        if p.rescore:
            raise UserError("rescore needs a CTC head, and Whisper's searches use none")
        needs_beam = p.nbest > 1 or p.hotwords or hotwords or (p.lm and p.lm_weight)
        size = p.beam_size or (max(p.nbest, _USUAL_BEAM) if needs_beam else 1)
        self.is_greedy = size == 1 and not needs_beam
        self._search: Search | None = None
        if not self.is_greedy:
            search = p.Copy().Set(beam_size=size).Instantiate(self._vocabulary, True)
            self._search = with_hotwords(search, hotwords) if hotwords else search
        # How many requests to decode at once: as many as memory allows, if each fills its window.
        per_window = 2 * self._layout.num_blocks * self._layout.dim * self._layout.max_tokens
        self.batch_windows = min(max(_CACHE_FLOATS // per_window, 1), _MOST_ROWS // size or 1, 24)

    def favouring(self, p: Search.Params, hotwords: Sequence[str]) -> "WindowDecoder":
        """Returns a decoder with the same graphs, whose search has these hotwords too."""
        other = copy.copy(self)
        other.set_search(p, hotwords)
        return other

    def check(self, language: str | None, task: str | None) -> None:
        """Raises a UserError for a language or a task that the model lacks."""
        self._language(language)
        if task not in (None, "transcribe", *self.tokens.p.tasks):
            raise UserError(f"this model cannot {task}: it was trained on one language alone")

    def prompt_ids(self, text: str) -> list[int]:
        """Returns the ids of a prompt."""
        if text.strip() and not self.tokens.p.previous:
            raise UserError("this model takes no prompt: it has no token <|startofprev|>")
        return self._vocabulary.encode(clean(text))

    def text(self, ids: Sequence[int]) -> str:
        """Returns the text of these ids, without timestamps."""
        return self._vocabulary.decode(self.tokens.text_ids(ids))

    def encode(self, features: Padded) -> list[Window]:
        """Encodes each row of [batch, time, bins], which is at most `window_seconds` long."""
        windows = []
        # One at a time: a window is a large product already, and its activations fit a cache.
        for row in rows_of(features):
            if len(row) > (most := self._layout.window_frames):
                raise ValueError(f"{len(row)} frames do not fit a window of {most}")
            seconds = round(len(row) * self._extractor.frame_seconds, 6)
            windows.append(Window(self.network.encode(row), self._extractor.loudness(row), seconds))
        return windows

    def detect_languages(self, windows: Sequence[Window]) -> list[dict[str, float]]:
        """Returns the probability of each of the model's languages, for each window."""
        if not (windows and self.tokens.languages):
            return [self._language_probabilities(None) for _ in windows]
        decoder, contexts = self._start(windows)
        logits = decoder.read(contexts, [[self.tokens.p.start]] * len(windows)).logits
        return [self._language_probabilities(row) for row in logits]

    def decode(self, requests: Sequence[Request]) -> list[Decoded]:
        """Returns the answer to each request."""
        if not requests:
            return []
        decoder, contexts = self._start([each.window for each in requests])
        openings = [self._opening(each.prompt) for each in requests]
        contexts, first_logits, _ = decoder.read(contexts, openings)
        languages = [self._language(each.language) for each in requests]
        probabilities = [self._language_probabilities(row) for row in first_logits]
        # A prompt would sway the detection towards its own language.
        swayed = [n for n, each in enumerate(openings) if len(each) > 1 and not languages[n]]
        detected = self.detect_languages([requests[n].window for n in swayed])
        for number, each in zip(swayed, detected, strict=True):
            probabilities[number] = each

        tails = []
        for number, (request, chances) in enumerate(zip(requests, probabilities, strict=True)):
            task = self._task(request.task, is_detected=not languages[number])
            languages[number] = languages[number] or _likeliest(chances)
            tails.append(self._tail(languages[number], task, request.timestamps))
        no_speech = [self._no_speech_probability(row) for row in first_logits]
        for number, tail in enumerate(tails):
            if not tail:  # Every row must read something, so this one reads its start token again.
                contexts[number] = contexts[number]._replace(slots=contexts[number].slots[:-1])
                tail.append(self.tokens.p.start)
        contexts, logits, _ = decoder.read(contexts, tails)

        def advance(states: list[Context], ids: list[int]) -> tuple[list[Context], Logits]:
            return decoder.read(states, [[id] for id in ids])[:2]

        searches = list(map(self._new_search, requests, contexts))
        run_searches(searches, list(map(self._rules_for, requests)), contexts, logits, advance)
        return [
            Decoded(
                self._distinct(search.results()), language, chances.get(language or "", 1), silence
            )
            for search, language, chances, silence in zip(
                searches, languages, probabilities, no_speech, strict=True
            )
        ]

    def words(
        self, window: Window, ids: Sequence[int], language: str | None, task: str | None = None
    ) -> tuple[Word, ...]:
        """Returns the words of a hypothesis, timed from the window's start."""
        ids = self.tokens.text_ids(ids)
        if not (ids and len(window.loudness)):
            return ()
        tokens, _ = self._timed(window, ids, language, task)
        return self._word_timer.words(tokens, window.loudness, self.text(ids))

    def read(
        self, window: Window, ids: Sequence[int], language: str | None, task: str | None = None
    ) -> Logits:
        """Returns the unfiltered logits after <|startoftranscript|>, and then before each id."""
        prompt, (_, logits, _) = self._forced(window, ids[:-1], language, task)
        return np.concatenate([logits[:1], logits[prompt - 1 :]])

    def respelled(self, transcript: Transcript) -> Transcript:
        """Returns a transcript with the search's hotwords in their own capitals."""
        return respelled(transcript, self._search) if self._search else transcript

    def align(self, window: Window, text: str, language: str | None = None) -> Transcript | None:
        """Returns the word times of a known text, or None if it is too long for the window."""
        given = clean(text)
        spans, in_capitals = word_spans(given), without_tags(given).isupper()
        said = [without_tags(given[start:end]).strip() for start, end in spans]
        if in_capitals:  # Whisper would have to spell them out letter by letter.
            said = [lower(word, self._vocabulary.language) for word in said]
        said = list(map(self._vocabulary.normalize, said))
        # Only the whole text shows which words follow a space, and which tokens they share.
        spaced = (" " * (given[start - 1 : start] == " ") for start, _ in spans)
        ids = self._vocabulary.encode(clean("".join(map(str.__add__, spaced, said))))
        frames = -(-len(window.loudness) // _STRIDE)
        if len(ids) > min(self._layout.max_text_tokens, frames):
            return None
        # Whisper gives a pause to the punctuation. Without a stop, the last word would take it.
        stop = self._vocabulary.encode("a.")[-1:] * "".join(said)[-1:].isalnum()
        stop = stop * (len(ids) < self._layout.max_text_tokens)
        tokens, score = (
            self._timed(window, ids + stop, language, "transcribe") if ids else ([], 0.0)
        )
        own = tokens_by_word(said, tokens, self._token_bytes)
        words = [(given[start:end], each) for (start, end), each in zip(spans, own, strict=True)]
        return Transcript(given, self._word_timer.given_words(words, window.loudness), score)

    def _start(self, windows: Sequence[Window]) -> tuple[CachedDecoder, list[Context]]:
        rows = {window: row for row, window in enumerate(dict.fromkeys(windows))}
        decoder = self.network.open_decoder([each.encoded for each in rows])
        return decoder, [Context(rows[each]) for each in windows]

    def _opening(self, prompt: Sequence[int]) -> list[int]:
        """Returns the tokens up to <|startoftranscript|>."""
        p, kept = self.tokens.p, self._layout.max_tokens // 2 - 1
        return [p.previous, *prompt[-kept:], p.start] if prompt and p.previous else [p.start]

    def _tail(self, language: str | None, task: str | None, timestamps: bool) -> list[int]:
        """Returns the tokens from <|startoftranscript|> to the text."""
        rest = self.tokens.after_language(task, timestamps and self.tokens.has_timestamps)
        return (
            [self.tokens.languages[language], *rest] if language in self.tokens.languages else rest
        )

    def _forced(
        self, window: Window, ids: Sequence[int], language: str | None, task: str | None
    ) -> tuple[int, Reading]:
        """Reads the special tokens and a text. Also returns how many of the former there are."""
        language = self._language(language) or _likeliest(self.detect_languages([window])[0])
        prompt = [self.tokens.p.start, *self._tail(language, self._task(task, False), False)]
        # A text that filled its window with timestamps on may be a token too long without them.
        prompt = prompt[: max(self._layout.max_tokens - len(ids), 1)]
        decoder, contexts = self._start([window])
        return len(prompt), decoder.read(contexts, [[*prompt, *ids]], all_logits=True)

    def _language(self, given: str | None) -> str | None:
        """Returns the model's code for the given language, or for its own, or None to detect it."""
        own = self._layout.language
        if given == ANY_LANGUAGE:  # Detected, even by a model that was tuned on one language.
            return None if self.tokens.languages else own
        if not given:
            return own
        if self.tokens.languages:
            return self.tokens.code_of(given)
        return choose_language(given, [own]) if own else standard_code(given)

    def _task(self, given: str | None, is_detected: bool) -> str | None:
        self.check(None, given)
        return given or self._layout.task or (None if is_detected else "transcribe")

    def _language_probabilities(self, logits: Logits | None) -> dict[str, float]:
        if logits is None or not (languages := self.tokens.languages):
            return {self._layout.language: 1.0} if self._layout.language else {}
        own = logits[list(languages.values())]
        return dict(zip(languages, np.exp(own - log_sum(own)).tolist(), strict=True))

    def _no_speech_probability(self, logits: Logits) -> float:
        id = self.tokens.p.no_speech
        return float(np.exp(logits[id] - log_sum(logits))) if id else 0.0

    def _rules_for(self, request: Request) -> list[Rule]:
        is_timed = request.timestamps and self.tokens.has_timestamps
        return [*self._rules, *[Timestamps(self.tokens)] * is_timed, *request.rules]

    def _new_search(self, request: Request, context: Context) -> TokenSearch:
        room, search = self._layout.max_tokens - len(context.slots), self._search
        if request.temperature or not search:
            return Sampler(room, request.temperature, request.seed)
        # Some spare results, because different tokens can spell the same text.
        return Beam(room, search.fusion, search.beam_width, 2 * search.p.nbest - 1)

    def _distinct(self, hypotheses: list[Hypothesis]) -> list[Hypothesis]:
        if not self._search:
            return hypotheses
        by_text: dict[str, Hypothesis] = {}
        for each in hypotheses:
            by_text.setdefault(self.text(each.ids), each)
        return [by_text[text] for text in most_different(list(by_text), self._search.p.nbest)]

    def _timed(
        self, window: Window, ids: list[int], language: str | None, task: str | None
    ) -> tuple[list[Token], float]:
        """Reads a text, and returns its tokens with their frames, and its mean log probability."""
        prompt, (_, logits, queries) = self._forced(window, ids, language, task)
        first, frames = prompt - 1, -(-len(window.loudness) // _STRIDE)
        asked = np.concatenate(queries, 1)[:, first:]
        weights = self.network.alignment_weights(asked, window.encoded[:frames])
        tokens = self._token_timer.tokens(ids, logits[first:], map(np.asarray, weights))
        pairs = zip(logits[first:], [*ids, END], strict=True)
        return tokens, float(np.mean([row[id] - log_sum(row) for row, id in pairs]))

    @functools.cached_property
    def _token_bytes(self) -> list[bytes]:
        return self._vocabulary.token_bytes()

    @functools.cached_property
    def _token_timer(self) -> TokenTimer:
        return TokenTimer(self._vocabulary.spellings())

    @functools.cached_property
    def _word_timer(self) -> WordTimer:
        return WordTimer(self._token_bytes, self._extractor.frame_seconds, _STRIDE)


def _likeliest(probabilities: dict[str, float]) -> str | None:
    return max(probabilities, key=probabilities.__getitem__, default=None)
