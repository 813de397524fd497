"""Spells tokens, a language model's words and hotwords alike, so that a Fusion can match them."""

import itertools
import re
from collections.abc import Iterable, Sequence

import regex

from asrkit._text.folding import folding_table
from asrkit._text.letter_case import lower, upper
from asrkit._text.normalization import normalize
from asrkit._text.tags import TAG
from asrkit._text.writing_systems import clean, part_words, without_optional_spaces
from asrkit.core import PhoneVocabulary, Vocabulary
from asrkit.ops._search import Folding

_WHITESPACE = re.compile(r"[^\S ]")
_SPLIT_BYTE = re.compile("[\udc80-\udcff]")  # As `Vocabulary.spellings` writes it.
_CJK_FIRST_BYTE = re.compile(rb"[\xe3-\xe9\xef]")  # Of kana, Han, and their punctuation.
_CLAUSE_MARK = regex.compile(r"\p{Terminal_Punctuation}")
_CONTRACTION = re.compile("[A-Za-z]+'[A-Za-z]+")
_WORDS_AT_ONCE = 64
_ASCII_LETTERS, _BEYOND = 94, 0xF0000  # Two ranges of characters with no kind of space among them.


class Speller:
    """Spells text as a model of one case and no punctuation does: UTF-8, with spaces between words.

    Each Chinese or Japanese character is a word. Where tokens split characters, no token can tell
    that it ends one, so the space goes before each byte that may begin one.
    """

    folding: Folding | None = None
    has_both_cases = False

    def __init__(self, vocabulary: Vocabulary, alphabet: set[str]) -> None:
        self.vocabulary, self._alphabet = vocabulary, alphabet
        self._splits_characters = any(map(_SPLIT_BYTE.match, alphabet))
        self.writes_spaces = any(map(str.isspace, alphabet))

    @property
    def tokens(self) -> list[bytes]:
        """Each token, by id."""
        return [self._spell(each) for each in self.vocabulary.spellings()]

    def words(self, word: str) -> list[bytes]:
        """Returns a language model's word as the words that are read in it. A lost one has none."""
        written = self.vocabulary.normalize(word)
        return self._spell(written).split() if self._can_spell(written) else []

    def spell_all(self, words: Sequence[str]) -> list[bytes]:
        """Returns `words` of each, joined by spaces.

        Most are plain letters, of which only the case changes. Those are spelled many at a time.
        """
        found: dict[str, bytes] = {}
        letters, rest = filter(str.isalpha, words), itertools.filterfalse(str.isalpha, words)
        others = filter(str.isalpha, itertools.filterfalse(str.isascii, words))
        for plain in (filter(str.isascii, letters), filter(_CONTRACTION.fullmatch, rest), others):
            while some := list(itertools.islice(plain, _WORDS_AT_ONCE)):
                read = self.words(text := " ".join(some))
                if b" ".join(read).decode(errors="replace").casefold() == text.casefold():
                    found.update(zip(some, read, strict=True))
        return [found.get(word) or b" ".join(self.words(word)) for word in words]

    def phrase(self, written: str) -> bytes:
        """Returns a hotword that `as_written` gave."""
        return b" ".join(self._spell(written).split())

    def phrase_words(self, written: str) -> list[bytes]:
        """Returns the words that a language model reads in such a hotword."""
        return self._spell(written).split()

    def as_written(self, text: str) -> str:
        """Returns a text as the model would write it, without any punctuation that it cannot."""
        text = text if self.writes_spaces else without_optional_spaces(text)
        written = self.vocabulary.normalize(text)
        if self._can_spell(written.replace(" ", "")):
            return written
        return self.vocabulary.normalize(normalize(text, self.vocabulary.language, False))

    def _spell(self, text: str) -> bytes:
        data = _WHITESPACE.sub(" ", part_words(text)).encode(errors="surrogateescape")
        return _CJK_FIRST_BYTE.sub(rb" \g<0>", data) if self._splits_characters else data

    def _can_spell(self, word: str) -> bool:
        """Returns whether the tokens have each of its characters, whole or as single bytes."""
        return self._alphabet.issuperset(word) or all(
            self._alphabet.issuperset(each.encode().decode("ascii", "surrogateescape"))
            for each in set(word) - self._alphabet
        )


class FoldingSpeller(Speller):
    """Spells text without its case and punctuation, for a model that writes them."""

    folding: Folding

    def __init__(self, vocabulary: Vocabulary, alphabet: set[str], has_both_cases: bool) -> None:
        self.folding = Folding(*folding_table(vocabulary.language))
        self.has_both_cases, self._written_alphabet = has_both_cases, alphabet
        whole = (each for each in alphabet if not _SPLIT_BYTE.match(each))
        folded = set(self.folding.words(" ".join(whole)).decode()) - {" "}
        super().__init__(vocabulary, alphabet | folded)

    @property
    def tokens(self) -> list[bytes]:
        return self.vocabulary.token_bytes()  # The fusion folds them as they come.

    def words(self, word: str) -> list[bytes]:
        if TAG.fullmatch(word):
            return []
        folded = self.folding.words(clean(word))
        return folded.split() if self._can_spell(re.sub("[ ']", "", folded.decode())) else []

    def phrase(self, written: str) -> bytes:
        return self.folding.phrase(written)

    def phrase_words(self, written: str) -> list[bytes]:
        return self.folding.words(written).split()

    def as_written(self, text: str) -> str:
        """Returns one form for all that fold alike, so that they have the same number of tokens."""
        language = self.vocabulary.language
        text = text if self.writes_spaces else without_optional_spaces(text)
        plain = self.vocabulary.normalize(lower(normalize(text, language, False), language))
        if not self._written_alphabet.issuperset(plain.replace(" ", "")):
            plain = self._in_known_letters(plain)
        return plain

    def _in_known_letters(self, text: str) -> str:
        """Drops the marks that the model cannot write, and takes a letter's capital if it must."""

        def known(character: str) -> str:
            if self._splits_characters or character in self._written_alphabet:
                return character
            if (capital := upper(character, self.vocabulary.language)) in self._written_alphabet:
                return capital
            return character if self.folding.words(character) else " "

        return clean("".join(map(known, text)))


class PhoneSpeller(Speller):
    """Spells text in a lexicon's phones: a character for each, and a space after a word's last."""

    vocabulary: PhoneVocabulary

    def __init__(self, vocabulary: PhoneVocabulary) -> None:
        super().__init__(vocabulary, {" "})
        self._tokens = [
            chr(id + (ord("!") if id < _ASCII_LETTERS else _BEYOND)) + " " * each.endswith(b" ")
            for id, each in enumerate(vocabulary.token_bytes())
        ]

    @property
    def tokens(self) -> list[bytes]:
        return [b"", *(each.encode() for each in self._tokens[1:])]

    def spell_ids(self, ids: Iterable[int]) -> str:
        """Returns phones as the fusion reads them."""
        return "".join(map(self._tokens.__getitem__, ids)).rstrip(" ")

    def written_all(self, words: Sequence[str]) -> list[str]:
        """Returns a language model's words as the lexicon would have them."""
        found: list[str] = []
        for at in range(0, len(words), _WORDS_AT_ONCE):
            some = words[at : at + _WORDS_AT_ONCE]
            written = self.vocabulary.normalize(text := " ".join(some))
            is_plain = written.casefold() == text.casefold()
            found += written.split(" ") if is_plain else map(self.vocabulary.normalize, some)
        return found

    def phrase(self, written: str) -> bytes:
        return self.spell_ids(self.vocabulary.encode(written)).encode()

    def phrase_words(self, written: str) -> list[bytes]:
        return written.encode().split()

    def as_written(self, text: str) -> str:
        written = self.vocabulary.normalize(text)
        if all(map(self.vocabulary.pronunciations, written.split())):
            return written
        return self.vocabulary.normalize(normalize(text, self.vocabulary.language, False))


def make_speller(vocabulary: Vocabulary) -> Speller:
    """Returns the speller that suits a model: a folding one if it writes case or punctuation."""
    if isinstance(vocabulary, PhoneVocabulary):
        return PhoneSpeller(vocabulary)
    special = set(vocabulary.special_ids)
    spellings = [each for id, each in enumerate(vocabulary.spellings()) if id not in special]
    alphabet = set("".join(spellings))
    # A tag is in no case, and a normaliser leaves the marks in numbers only.
    untagged = set("".join(each for each in spellings if not TAG.fullmatch(each.strip())))
    written = vocabulary.normalize(" ".join(filter(str.isprintable, untagged)))
    has_both_cases = any(map(str.isupper, written)) and any(map(str.islower, written))
    if has_both_cases or _CLAUSE_MARK.search(written):
        return FoldingSpeller(vocabulary, alphabet, has_both_cases)
    return Speller(vocabulary, alphabet)
