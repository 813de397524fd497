"""Aligns text as people write it: with case, punctuation, numbers, symbols and tags."""

import functools
import itertools
import math
import unicodedata
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import regex

from asrkit._searching.fusion_spelling import make_speller
from asrkit._searching.searchers import Frames
from asrkit._text.letter_case import lower, upper
from asrkit._text.normalization import normalize
from asrkit._text.punctuation import is_lone_mark, said_span
from asrkit._text.readings import readings
from asrkit._text.tags import without_tags
from asrkit._text.writing_systems import clean, join_words, word_spans
from asrkit.core import Vocabulary
from asrkit.core._vocabulary import BLANK, UNKNOWN
from asrkit.ops._edit_distance import align as edits_between
from asrkit.ops._found import Result, Token

AlignIds = Callable[[list[int], slice], Result | None]
"""Aligns token ids to a stretch of an utterance's encoded frames."""

_WILDCARD_NATS = 0.5  # A frame's cost, so that a wildcard takes only what the others cannot.
_GUESS_NATS = 10  # How much better than a number's readings wildcards must fit.
_CACHED_WORDS = 50_000
_CONTEXT_WORDS = 2  # On each side, when readings are compared.
_UNSAID = regex.compile(r"[\s\p{P}--[%&#@]]*", regex.V1)
_SYMBOL = regex.compile(r"[\p{S}%&#@]")
_BRACKET = regex.compile(r"[\[\]<>{}+]")
_DIGIT = regex.compile(r"\d")
_ACCENT = regex.compile(r"\p{Mn}")


class AlignedWord(NamedTuple):
    """A word as it was given, and its tokens. A tag or lone punctuation has none."""

    text: str
    tokens: list[Token]


class _Reading(NamedTuple):
    """One way to say a word, in the model's alphabet as far as that goes."""

    text: str
    ids: list[int]
    has_symbol: bool = False  # Its unknown tokens stand for symbols, and any speech fits them.
    handicap: float = 0  # In nats, when it is compared with the word's other readings.


_UNSAID_WORD = _Reading("", [])


class TextAligner:
    """Finds each written word's tokens and their frames, choosing among the ways to say it."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary, spellings = vocabulary, vocabulary.spellings()
        self._unsaid = np.array([bool(_UNSAID.fullmatch(each)) for each in spellings])
        self._unsaid[[BLANK, UNKNOWN]] = True, False
        self._sizes = [len(b"".join(each.split())) for each in vocabulary.token_bytes()]
        self._sizes[UNKNOWN] = self._sizes[UNKNOWN] or 1  # It may write nothing, yet be a word.
        self.has_style = make_speller(vocabulary).folding is not None  # Case or punctuation.
        self._has_spaces = any(character.isspace() for character in "".join(spellings))
        self._readings = functools.lru_cache(_CACHED_WORDS)(self._find_readings)

    def forgiving(self, ctc: Frames) -> Frames:
        """Returns CTC log probabilities, [time, vocabulary], that suit a text from elsewhere.

        The blank also takes the spaces and punctuation that the model writes and the text lacks,
        such as a space after the last word. The unknown token becomes a wildcard.
        """
        changed = ctc.copy()
        changed[:, BLANK] = ctc[:, self._unsaid].max(axis=1)
        changed[:, UNKNOWN] = np.maximum(ctc[:, UNKNOWN], ctc.max(axis=1) - _WILDCARD_NATS)
        return changed

    def align(
        self, text: str, align_ids: AlignIds, ctc: Frames | None, heard: str | None = None
    ) -> tuple[list[AlignedWord], float] | None:
        """Returns the words of a clean text and their score, or None if the frames are too few.

        `ctc` has the model's own log probabilities, if `align_ids` uses their `forgiving` form.
        `heard` is the model's own transcript. If it `has_style`, the words are sought in that one's
        case and punctuation, since the model finds any other unlikely, however clear the speech.
        """
        if not (found := self._best_readings(text, align_ids, heard)):
            return None
        chosen, tokens, score = found
        return [
            AlignedWord(text[start:end], [self._judged(token, reading, ctc) for token in own])
            for (start, end), reading, own in zip(word_spans(text), chosen, tokens, strict=True)
        ], score

    def score(self, text: str, align_ids: AlignIds, heard: str | None = None) -> float:
        """Returns the score that `align` would, less a price for each number that was guessed."""
        found = self._best_readings(text, align_ids, heard)
        return found[2] - sum(each.handicap for each in found[0]) if found else -math.inf

    def _best_readings(
        self, text: str, align_ids: AlignIds, heard: str | None
    ) -> tuple[list[_Reading], list[list[Token]], float] | None:
        """Returns each word's reading and its tokens, and their score."""
        spans = word_spans(text)
        words = [text[start:end] for start, end in spans]
        spaced = [text[end : end + 1] == " " for _, end in spans]
        in_capitals = without_tags(text).isupper()
        styled = (
            [(word, False) for word in words]
            if heard is None
            else _in_style(words, heard, self._vocabulary.language)
        )
        choices = [
            [self._reading(word)] if is_heard else self._readings(word, in_capitals)
            for word, is_heard in styled
        ]
        # The shortest readings are the likeliest to fit, and serve to place their neighbours.
        chosen = [min(each, key=lambda x: (x.handicap, len(x.ids))) for each in choices]
        found = self._aligned(chosen, spaced, align_ids, slice(None))
        # Wildcards come last, or they would take the speech of a neighbour that is still misread.
        spelled = [[x for x in each if not x.handicap] for each in choices]
        for some in (spelled, choices) if spelled != choices else (choices,):
            if found and any(len(each) > 1 for each in some):
                self._choose(chosen, some, spaced, found[0], align_ids)
                found = self._aligned(chosen, spaced, align_ids, slice(None))
        return (chosen, *found) if found else None

    def _find_readings(self, word: str, in_capitals: bool) -> list[_Reading]:
        """Returns the readings of a word that the model can spell, or else its nearest one."""
        language, said = self._vocabulary.language, without_tags(word)
        bare = normalize(said, language, lowercase=False)
        if not bare or not _SYMBOL.sub("", bare).strip():  # Perhaps not said at all.
            own = self._reading(word)
            if UNKNOWN in own.ids or not own.ids:  # Brackets may also hold words that were said.
                own = self._reading(bare or normalize(_BRACKET.sub(" ", word), language, False))
            is_usable = own.ids and (own.has_symbol or UNKNOWN not in own.ids)
            return [own, _UNSAID_WORD] if is_usable else [_UNSAID_WORD]
        spoken = [normalize(x, language, False) for x in readings(said, language, in_capitals)]
        versions = [word, bare, *spoken]
        versions += [clean(_SYMBOL.sub(" ", x)) for x in versions[1:]]  # The # of #7 may be unsaid.
        for change in (str, lambda text: lower(text, language), _without_accents):
            versions = list(dict.fromkeys(map(change, versions)))
            found = {each.text: each for each in map(self._reading, versions) if each.ids}
            if usable := [x for x in found.values() if x.has_symbol or UNKNOWN not in x.ids]:
                if _DIGIT.search(bare):  # It may be said in yet another way, or not be right.
                    usable.append(self._reading(bare)._replace(handicap=_GUESS_NATS))
                return usable
        return [self._reading(bare)]

    def _reading(self, text: str) -> _Reading:
        written = self._vocabulary.normalize(text)
        written = written if self._has_spaces else written.replace(" ", "")
        ids = self._vocabulary.encode(written)
        has_symbol = UNKNOWN in ids and bool(_SYMBOL.search(written))
        if has_symbol:
            has_symbol = UNKNOWN not in self._vocabulary.encode(_SYMBOL.sub("", written).strip())
        return _Reading(written, ids, has_symbol)

    def _choose(
        self,
        chosen: list[_Reading],
        choices: list[list[_Reading]],
        spaced: list[bool],
        tokens: list[list[Token]],
        align_ids: AlignIds,
    ) -> None:
        """Changes each word's reading to the one that best fits the frames around it."""
        for at, own in enumerate(choices):
            if len(own) == 1:
                continue
            # The stretch lies between words whose place is sure, if there are such words nearby.
            first = _nearest_anchor(range(at - _CONTEXT_WORDS - 1, -1, -1), choices, tokens)
            last = _nearest_anchor(range(at + _CONTEXT_WORDS + 1, len(chosen)), choices, tokens)
            frames = slice(
                None if first is None else tokens[first][-1][2] + 1,
                None if last is None else tokens[last][0][1],
            )
            near, scores = slice(None if first is None else first + 1, last), []
            for reading in own:
                chosen[at] = reading
                found = self._aligned(chosen[near], spaced[near], align_ids, frames)
                score = found[1] - reading.handicap if found else -math.inf
                scores.append((score, -len(reading.ids)))
            chosen[at] = own[scores.index(max(scores))]

    def _aligned(
        self, chosen: list[_Reading], spaced: list[bool], align_ids: AlignIds, frames: slice
    ) -> tuple[list[list[Token]], float] | None:
        """Aligns these readings in a row, and returns each one's tokens, and the score."""
        sizes = [sum(self._sizes[id] for id in each.ids) for each in chosen]
        ids = self._vocabulary.encode(self._joined(chosen, spaced))
        if sum(self._sizes[id] for id in ids) != sum(sizes):  # They cannot be told apart again.
            ids = [id for each in chosen for id in each.ids]
        if not (found := align_ids(ids, frames)):
            return None
        tokens = [token for token in found[0] if self._sizes[token[0]]]
        # Counted in bytes, a word has the tokens that overlap it. One token may serve two words.
        edges = np.cumsum([0, *(self._sizes[token[0]] for token in tokens)])
        return [
            tokens[np.searchsorted(edges, start, "right") - 1 : np.searchsorted(edges, end)]
            if start < end
            else []
            for start, end in itertools.pairwise(np.cumsum([0, *sizes]))
        ], found[1]

    def _joined(self, chosen: Sequence[_Reading], spaced: Sequence[bool]) -> str:
        """Returns readings as one text, with the spaces that the model would write."""
        runs: list[list[str]] = [[]]
        for reading, has_space in zip(chosen, spaced, strict=True):
            runs[-1] += [reading.text] * bool(reading.text)
            if has_space:
                runs.append([])
        text = self._vocabulary.normalize(" ".join(join_words(run) for run in runs if run))
        return text if self._has_spaces else text.replace(" ", "")

    def _judged(self, token: Token, reading: _Reading, ctc: Frames | None) -> Token:
        """Gives a wildcard the probability that it has earned, rather than its score."""
        id, first, last, _ = token
        if id != UNKNOWN or ctc is None:
            return token
        fitting = ~self._unsaid if reading.has_symbol else [UNKNOWN]
        return id, first, last, float(ctc[first : last + 1][:, fitting].max(initial=-np.inf))


def in_style_of(heard: str, text: str, language: str | None) -> str:
    """Returns a clean text without its tags, in the case and punctuation of `heard`."""
    text = without_tags(text)
    spans = word_spans(text)
    styled = _in_style([text[start:end] for start, end in spans], heard, language)
    spaces = (" " * (text[end : end + 1] == " ") for _, end in spans)
    return "".join(word + space for (word, _), space in zip(styled, spaces, strict=True))


def _in_style(words: list[str], heard: str, language: str | None) -> list[tuple[str, bool]]:
    """Returns each word in the case and punctuation of `heard`, and whether that has the word."""
    theirs = [heard[start:end] for start, end in word_spans(heard)]
    keys = [[normalize(each, language).casefold() for each in x] for x in (words, theirs)]
    in_capitals = without_tags(" ".join(words)).isupper()
    styled, own, others = [], iter(words), iter(theirs)
    for edit in edits_between(*keys):
        other = "" if edit == "D" else next(others)
        if edit == "I":
            continue
        word = next(own)
        if edit == "=" and normalize(word) and "\ufffd" not in other:
            styled.append((other, True))
            continue
        if without_tags(word) == word and not is_lone_mark(word):
            word = lower(word, language) if in_capitals else word
            first, end = said_span(other)
            if other[first:].istitle() and word.islower():
                word = upper(word[0], language) + word[1:]
            word += other[end:] if said_span(word)[1] == len(word) else ""
        styled.append((word, False))
    return styled


def _nearest_anchor(
    places: range, choices: list[list[_Reading]], tokens: list[list[Token]]
) -> int | None:
    """Returns a nearby word with only one reading, or else one further off, or None at the end."""
    timed = list(itertools.islice((at for at in places if tokens[at]), 8))
    return next((at for at in timed if len(choices[at]) == 1), timed[7] if timed[7:] else None)


def _without_accents(text: str) -> str:
    return unicodedata.normalize("NFC", _ACCENT.sub("", unicodedata.normalize("NFKD", text)))
