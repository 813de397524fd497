"""Gives transcripts without case or punctuation those that a model writes for the same audio.

The words stay the transcript's own, so the two are the same once they are normalised.
"""

import collections
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from asrkit._text.letter_case import lower, upper
from asrkit._text.normalization import normalize
from asrkit._text.punctuation import ends_clause, ends_sentence, is_lone_mark, said_span
from asrkit._text.tags import without_tags
from asrkit._text.writing_systems import word_spans
from asrkit.core import Vocabulary
from asrkit.ops._edit_distance import align

_STYLED_SHARE = 0.1  # Transcripts have a trait if this many of them show it.
_STRAY_WORDS = 4  # Fewer in one case may be acronyms, or names in another script.
_TRUSTED_SHARE = 0.5  # The model must have this many words right, to punctuate the others.


class Lacks(NamedTuple):
    """What a set of transcripts is written without."""

    case: bool
    punctuation: bool

    @classmethod
    def of(cls, texts: Iterable[str]) -> "Lacks":
        """Measures a sample. A script without capitals does not lack them."""
        written = [each for each in map(without_tags, texts) if each]
        cased = [each for each in written if each.lower() != each.upper()]
        mixed = sum(each not in (each.lower(), each.upper()) for each in cased)
        marked = sum(any(ends_clause(x.text) for x in _words(each)) for each in written)
        has_case_to_lack = len(cased) >= _STYLED_SHARE * len(written)
        return cls(
            case=has_case_to_lack and mixed < _STYLED_SHARE * len(cased),
            punctuation=marked < _STYLED_SHARE * len(written),
        )

    @classmethod
    def of_stray(cls, text: str) -> "Lacks":
        """Judges one transcript among styled ones. It lacks nothing unless it is in one case."""
        if text.isupper() or text.islower():
            words = without_tags(text).split()
            if sum(len(x) > 1 and x.lower() != x.upper() for x in words) >= _STRAY_WORDS:
                return cls.of([text])
        return cls(False, False)

    @classmethod
    def of_tokens(cls, vocabulary: Vocabulary) -> "Lacks":
        """Returns what a model cannot write."""
        letters = without_tags(" ".join(vocabulary.spellings()))
        return cls(letters in (letters.lower(), letters.upper()), not {*letters} & {*",\u3002"})


class _Word(NamedTuple):
    """A written word, in three parts, and the space after it, if there is one."""

    before: str
    said: str
    after: str
    space: str

    @property
    def text(self) -> str:
        return self.before + self.said + self.after


class Restyler:
    """Restyles transcripts after a model's own, from which it first learns that model's habits."""

    def __init__(self, heard: Iterable[str], language: str | None) -> None:
        self._language = language
        forms = collections.defaultdict[str, collections.Counter[str]](collections.Counter)
        endings, capitals = collections.Counter[str](), 0
        for words in filter(None, map(_words, heard)):
            endings[words[-1].after] += 1
            capitals += (not words[0].said[0].islower()) - words[0].said[0].islower()
            for place, word in enumerate(words):
                if not _opens_sentence(words, place):
                    forms[lower(word.said, language)][word.said] += 1
        # How it writes each word within a sentence, where that is not in small letters.
        usual = {key: each.most_common(1)[0][0] for key, each in forms.items()}
        self._forms = {key: form for key, form in usual.items() if form != key}
        marks = [
            x
            for x, count in endings.most_common()
            if x and count >= _STYLED_SHARE * endings.total()
        ]
        self._usual_ending = marks[0] if marks else ""
        self._opens_with_capital = capitals > 0

    def restyle(self, text: str, heard: str, lacks: Lacks) -> str:
        """Returns `text` with what it lacks, from the model's transcript of the same audio."""
        own, theirs = _words(text), _words(heard)
        pairs = list(_pairs(own, theirs, self._language))
        is_trusted = sum(agrees for _, agrees in pairs) >= _TRUSTED_SHARE * len(own)
        is_punctuated = is_trusted and any(each.after for each in theirs)
        styled: list[_Word] = []
        for word, (place, agrees) in zip(own, pairs, strict=True):
            other = None if place is None else theirs[place]
            if without_tags(word.text) != word.text:
                styled.append(word)
                continue
            if lacks.punctuation and not word.after:
                if len(styled) == len(own) - 1:
                    ending = theirs[-1].after if is_punctuated else self._usual_ending
                    word = word._replace(after=ending)
                elif other and is_trusted and place != len(theirs) - 1:
                    word = word._replace(after=other.after)
                if other and agrees and is_trusted:
                    word = word._replace(before=word.before or other.before)
            if lacks.case:
                spoken = (x.text for x in reversed(styled) if without_tags(x.text) == x.text)
                opens = ends_sentence(next(spoken, "."), "A")
                # A capital that opens one of the model's sentences says nothing of the word.
                is_known = agrees and (opens or not _opens_sentence(theirs, place or 0))
                word = word._replace(said=self._cased(word, other if is_known else None, opens))
            styled.append(word)
        result = "".join(each.text + each.space for each in styled)
        is_same = normalize(result, self._language) == normalize(text, self._language)
        return result if is_same and own else text

    def _cased(self, word: _Word, match: _Word | None, opens_sentence: bool) -> str:
        small = lower(word.said, self._language)
        said = match.said if match else self._forms.get(small, small)
        if opens_sentence and self._opens_with_capital and said.islower():
            return upper(said[0], self._language) + said[1:]
        return said


def share_out(heard: str, texts: Sequence[str], language: str | None) -> list[str]:
    """Divides the transcript of several utterances in a row among them, by their own texts.

    Each part ends as the whole does, unless it ends a sentence, as it would if heard alone.
    """
    theirs, own = _words(heard), list(map(_words, texts))
    pairs, parts = _pairs(list(itertools.chain(*own)), theirs, language), []
    for words in own:
        places = [at for at, _ in itertools.islice(pairs, len(words)) if at is not None]
        part = theirs[places[0] : places[-1] + 1] if places else []
        if part and not ends_sentence(part[-1].text, "A"):
            part[-1] = part[-1]._replace(after=theirs[-1].after)
        if part and theirs[0].said[0].isupper():
            part[0] = part[0]._replace(said=upper(part[0].said[0], language) + part[0].said[1:])
        parts.append("".join(each.text + each.space for each in part).strip())
    return parts


def _words(text: str) -> list[_Word]:
    """Splits a text. A mark that stands alone, as French writes some, joins the word before it."""
    words: list[_Word] = []
    for start, end in word_spans(text):
        word, space = text[start:end], " " * (text[end : end + 1] == " ")
        if words and is_lone_mark(word):
            last = words[-1]
            words[-1] = last._replace(after=last.after + last.space + word, space=space)
        else:
            first, stop = said_span(word)
            words.append(_Word(word[:first], word[first:stop], word[stop:], space))
    return words


def _opens_sentence(words: Sequence[_Word], place: int) -> bool:
    return not place or ends_sentence(words[place - 1].text, words[place].text)


def _pairs(
    own: Sequence[_Word], theirs: Sequence[_Word], language: str | None
) -> Iterator[tuple[int | None, bool]]:
    """Yields, for each of `own`, its counterpart's place, and whether that is the same word."""
    place = 0
    for edit in align(*([normalize(each.said, language) for each in x] for x in (own, theirs))):
        if edit != "I":
            yield (None if edit == "D" else place), edit == "="
        place += edit != "D"
