"""Finds words in a model's phones: its lexicon allows them, and a language model picks them."""

import collections
import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from asrkit._base.errors import UserError
from asrkit._decoding.arpa_files import parse_arpa_text
from asrkit._searching.fusion_spelling import PhoneSpeller
from asrkit._searching.hotwords import Hotwords
from asrkit.core import PhoneVocabulary, Vocabulary
from asrkit.core._vocabulary import BLANK, RESERVED, UNKNOWN
from asrkit.ops._search import Ngram, WordScores

_UNKNOWN_WORD = RESERVED[UNKNOWN]
_NOT_WORDS = ("<s>", "</s>", _UNKNOWN_WORD, "<UNK>")
_UNSEEN_SHARE = 0.1  # Of running text, for all the words that the training set lacks.
_LEAST_WEIGHT = 0.01


class _Path(NamedTuple):
    """A reading of the start of a text: its score, its last words, and the reading before them."""

    score: float
    words: Sequence[str]
    before: "_Path | None"

    def all_words(self) -> list[str]:
        backwards, path = list[str](), self
        while path.before:
            backwards += reversed(path.words)
            path = path.before
        return backwards[::-1]


class _Hotword(NamedTuple):
    phones: list[str]  # Of each word.
    words: list[str]
    gain: float  # Its bonus, as a log10 probability.


class WordFinder(Vocabulary):
    """A vocabulary of phones whose `decode` chooses among homophones by the whole sentence."""

    may_respell = True

    def __init__(
        self, speller: PhoneSpeller, model: Ngram, weight: float, hotwords: Hotwords
    ) -> None:
        self._phones, self._speller, self._model = speller.vocabulary, speller, model
        self.tokens, self.special_ids = self._phones.tokens, self._phones.special_ids
        self.language, self.known_languages = self._phones.language, self._phones.known_languages
        self._weight = weight
        listed = [each for each in model.words[1:] if each not in _NOT_WORDS]
        # Each word as it is written, and as the model has it.
        self._names = dict(zip(speller.written_all(listed)[::-1], listed[::-1], strict=True))
        self._names = {word.decode(): _UNKNOWN_WORD for word in hotwords.words} | self._names
        self._rarest = min((model.step(0, word)[0] for word in listed), default=0)
        self._homophones = collections.defaultdict[str, list[tuple[str, float]]](list)
        for word in self._names:
            for ids, probability in self._phones.pronunciations(word):
                self._homophones[speller.spell_ids(ids)].append((word, math.log10(probability)))
        self._hotwords = collections.defaultdict[str, list[_Hotword]](list)  # By their last word.
        for phrase, bonus in hotwords.bonuses.items():
            phones, gain = (
                phrase.decode().split(),
                bonus / max(weight, _LEAST_WEIGHT) / math.log(10),
            )
            words = hotwords.texts[phrase].split()
            self._hotwords[phones[-1]].append(_Hotword(phones, words, gain))

    def word_scores(self, word_bonus: float, name: str) -> WordScores:
        """Returns the scores that keep a search to the words that `decode` can write."""
        if not self._homophones:
            raise UserError(f"{name}: none of its words is in the model's lexicon")
        ways = [(phones, *each) for phones, words in self._homophones.items() for each in words]
        spellings, words, scores = zip(*ways, strict=True)
        names = [self._names[each] for each in words]
        return WordScores.of_lexicon(
            self._model, names, spellings, scores, self._weight, word_bonus
        )

    def decode(self, ids: Sequence[int]) -> str:
        return self.open_decoder()(ids)

    def open_decoder(self) -> Callable[[Sequence[int]], str]:
        """Returns a `decode` for one stream, which reads only the words that are new in a call."""
        read: list[str] = []
        # By the number of words read, and then by the language model's history.
        best = [{self._model.start: _Path(0, (), None)}]

        def decode(ids: Sequence[int]) -> str:
            spoken = self._speller.spell_ids(id for id in ids if id != BLANK).split()
            same = sum(itertools.takewhile(bool, map(operator.eq, read, spoken)))
            del read[same:], best[same + 1 :]
            for phones in spoken[same:]:
                read.append(phones)
                best.append(self._extended(best, read))
            ends = {h: path.score + self._model.step(h, "</s>")[0] for h, path in best[-1].items()}
            return " ".join(best[-1][max(ends, key=ends.__getitem__)].all_words())

        return decode

    def _extended(self, best: list[dict[int, _Path]], spoken: list[str]) -> dict[int, _Path]:
        """Returns the best reading of `spoken` for each history, given those of its starts."""
        reached: dict[int, _Path] = {}
        for words, gain in self._last_words(spoken):
            for first, path in best[-len(words)].items():
                score, history = self._scored(first, words)
                score += path.score + gain
                if history not in reached or score > reached[history].score:
                    reached[history] = _Path(score, words, path)
        return reached

    def _last_words(self, spoken: list[str]) -> Iterator[tuple[Sequence[str], float]]:
        """Yields the words and hotwords that `spoken` may end in, with what they add in log10."""
        for word, score in self._homophones.get(spoken[-1]) or [(_UNKNOWN_WORD, 0.0)]:
            yield [word], score
        for phones, words, gain in self._hotwords.get(spoken[-1], ()):
            if spoken[-len(phones) :] == phones:
                yield words, gain

    def _scored(self, history: int, words: Sequence[str]) -> tuple[float, int]:
        total = 0.0
        for name in (self._names.get(word, _UNKNOWN_WORD) for word in words):
            score, history = self._model.step(history, name)
            total += self._rarest if name == _UNKNOWN_WORD else score
        return total, history

    def encode(self, text: str) -> list[int]:
        return self._phones.encode(text)

    def token_bytes(self) -> list[bytes]:
        return self._phones.token_bytes()

    def normalize(self, text: str) -> str:
        return self._phones.normalize(text)


def unigram_of(vocabulary: PhoneVocabulary) -> Ngram:
    """Returns a language model of the lexicon's words, by their counts in the training set."""
    counts = vocabulary.word_counts()
    total, floor = max(sum(counts.values()), 1), _UNSEEN_SHARE / len(counts)
    lines = ["-99 <s>", "0 </s>"] + [
        f"{math.log10((1 - _UNSEEN_SHARE) * count / total + floor):.4f} {word}"
        for word, count in counts.items()
        if word not in _NOT_WORDS
    ]
    header = ["\\data\\", f"ngram 1={len(lines)}", "\\1-grams:"]
    return parse_arpa_text("\n".join([*header, *lines, "\\end\\"]))
