"""The vocabulary: how a model's token ids stand for text."""

from __future__ import annotations

import abc
import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from asrkit._base import late_tensorflow as tf

BLANK, UNKNOWN = 0, 1
RESERVED = ("<blank>", "<unk>")
"""The first two tokens of every model's vocabulary."""


class SpecialIds(NamedTuple):
    """The ids of the tokens that are not text. None means that there is no such token."""

    blank: int | None = None  # What CTC and transducers emit for no token.
    unknown: int | None = None  # Stands for any text that the other tokens cannot spell.
    start: int | None = None
    end: int | None = None


class TokenNgrams(NamedTuple):
    """A language model whose words are a vocabulary's tokens."""

    arpa: str  # The text of an ARPA file.
    words: Sequence[str]  # Its word for each token, by id.


class Vocabulary(abc.ABC):
    """Converts between text and the ids that a task sees, where 0 is the blank and 1 unknown."""

    tokens: Sequence[str]  # By id.
    special_ids: SpecialIds = SpecialIds(BLANK, UNKNOWN)
    may_respell: bool = False  # Whether `decode` may write other than the joined `token_bytes`.
    language: str | None = None  # Its BCP 47 tag, if that is known.
    known_languages: Sequence[str] = ()  # The codes of those that the model knows, if it says.
    token_ngrams: TokenNgrams | None = None  # For a CTC search that has no other language model.

    @abc.abstractmethod
    def encode(self, text: str) -> list[int]:
        """Returns the ids of a text that is normalised already."""

    @abc.abstractmethod
    def decode(self, ids: Sequence[int]) -> str:
        """Returns the text of these ids, with single spaces."""

    @abc.abstractmethod
    def token_bytes(self) -> list[bytes]:
        """Returns each token's UTF-8, which may be part of a character.

        Joined, the tokens of a text have at least one space between any two of its words.
        """

    @abc.abstractmethod
    def normalize(self, text: str) -> str:
        """Returns a user's text as the model would write it: normalised, and in its case."""

    def encode_texts(self, texts: Sequence[str]) -> tf.RaggedTensor:
        """Returns `encode` of each text, as int32 [texts, tokens]."""
        return ragged_ids([self.encode(text) for text in texts])

    def spellings(self) -> list[str]:
        """Returns `token_bytes` as strings, with a surrogate for each byte of a split character."""
        return [each.decode(errors="surrogateescape") for each in self.token_bytes()]


class Pronunciation(NamedTuple):
    """One way to say a word."""

    ids: tuple[int, ...]  # Of its phones. Only the last one's `token_bytes` end in a space.
    probability: float = 1.0


class PhoneVocabulary(Vocabulary):
    """A vocabulary of phones, with the lexicon through which a search finds words in them."""

    @abc.abstractmethod
    def pronunciations(self, word: str) -> Sequence[Pronunciation]:
        """Returns the ways to say a normalised word, the likeliest first, if it has any."""

    @abc.abstractmethod
    def word_counts(self) -> Mapping[str, int]:
        """Returns every word of the lexicon, with how often the training set has it."""


def ragged_ids(rows: Sequence[Sequence[int]]) -> tf.RaggedTensor:
    """Returns lists of ids as int32 [rows, tokens], much faster than `tf.ragged.constant`."""
    ids = np.fromiter(itertools.chain.from_iterable(rows), np.int32)
    lengths = np.fromiter(map(len, rows), np.int64)
    return tf.RaggedTensor.from_row_lengths(ids, lengths, validate=False)
