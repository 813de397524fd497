"""The vocabulary of a SpeechInput: its tokenizer, in the numbering that tasks use."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from asrkit._base import late_tensorflow as tf
from asrkit._base.errors import UserError
from asrkit._base.user_code import user_code
from asrkit._text.letter_case import case_of
from asrkit._text.writing_systems import clean
from asrkit._tokens.tokenizer import Tokenizer, joined
from asrkit.core import SpecialIds, Vocabulary
from asrkit.core._method_order import is_overridden_without
from asrkit.core._spelling import is_utf8
from asrkit.core._vocabulary import BLANK, RESERVED, UNKNOWN


class EmptyVocabulary(Vocabulary):
    """The reserved tokens alone, for an input without a tokenizer. Every text has no labels."""

    tokens = RESERVED

    def encode(self, text: str) -> list[int]:
        return []

    def decode(self, ids: Sequence[int]) -> str:
        return ""

    def token_bytes(self) -> list[bytes]:
        return [b""] * len(RESERVED)

    def normalize(self, text: str) -> str:
        return clean(text)


class TokenizerVocabulary(Vocabulary):
    """A tokenizer, renumbered so that the blank is 0 and the unknown token is 1.

    Either is added if the tokenizer lacks it, and the other tokens follow in their own order.
    """

    def __init__(
        self,
        tokenizer: Tokenizer,
        normalizer: Callable[[str], str] | None,
        language: str | None = None,
        known_languages: Sequence[str] = (),
    ) -> None:
        """`normalizer` is what the training texts went through."""
        self.language, self.known_languages = language, known_languages
        self._tokenizer, self._normalizer = tokenizer, normalizer or clean
        self._name = type(tokenizer).__name__
        with user_code(f"listing the tokens of {self._name}"):
            own_bytes, names = list(tokenizer.token_bytes()), list(tokenizer.vocabulary)
        special = _checked_special_ids(tokenizer, own_bytes, names)

        self._own_ids = tokenizer_ids(len(names), special)
        others = [id for id in self._own_ids[len(RESERVED) :] if id is not None]
        self._task_ids = np.full(len(names), BLANK, np.int32)  # By the tokenizer's id.
        self._task_ids[others] = np.arange(len(others)) + len(RESERVED)
        if special.unknown is not None:
            self._task_ids[special.unknown] = UNKNOWN
        start, end = (None if id is None else int(self._task_ids[id]) for id in special[2:])
        self.special_ids = SpecialIds(BLANK, UNKNOWN, start, end)
        self.tokens = [*RESERVED, *(names[id] for id in others)]

        silent = (None, special.blank, special.start, special.end)
        self._bytes = [b"" if id in silent else own_bytes[id] for id in self._own_ids]
        # The released tokenizers write a task's stray 0 as "<blank>", and go on doing so.
        self._not_decoded = set(silent) - ({BLANK} if names[:1] == [RESERVED[BLANK]] else set())
        # Of `decode` and `token_bytes`, the one that a subclass overrides decides the other.
        self._follows_bytes = is_overridden_without(tokenizer, "token_bytes", "decode")
        self._in_written_case = _case_of(self._bytes, language)
        self._in_token_case: Callable[[str], str] | None = None  # If `decode` changes the case.
        if is_overridden_without(tokenizer, "decode", "token_bytes"):
            self.may_respell = True
            self._bytes, token_case = self._bytes_from_decode(), self._in_written_case
            self._in_written_case = _case_of(self._bytes, language)
            if token_case("Aa") != self._in_written_case("Aa"):
                self._in_token_case = token_case

    def encode(self, text: str) -> list[int]:
        text = self._in_token_case(text) if self._in_token_case else text
        with self._encoding():
            own_ids = np.array(self._tokenizer.encode(text), np.int32)
        return self._renumbered(own_ids, [text], [0]).tolist()

    def encode_texts(self, texts: Sequence[str]) -> tf.RaggedTensor:
        if self._in_token_case:
            texts = list(map(self._in_token_case, texts))
        with self._encoding():
            labels = self._tokenizer.encode_texts(texts)
        ids = self._renumbered(labels.flat_values.numpy(), texts, labels.row_splits)
        return tf.RaggedTensor.from_row_splits(ids, labels.row_splits, validate=False)

    @contextlib.contextmanager
    def _encoding(self) -> Iterator[None]:
        with user_code(f"{self._name} encoded the transcripts"):
            try:
                yield
            except OverflowError:
                raise UserError(f"{self._name}.encode gives an id beyond 32 bits") from None

    def _renumbered(
        self, own_ids: NDArray[np.int32], texts: Sequence[str], starts: ArrayLike
    ) -> NDArray[np.int32]:
        """Returns a task's ids for the tokenizer's. Each text's begin at its place in `starts`."""
        count = len(self._task_ids)
        ids = self._task_ids.take(own_ids, mode="clip")
        if (wrong := np.flatnonzero((own_ids < 0) | (own_ids >= count) | (ids == BLANK))).size:
            text = texts[int(np.searchsorted(starts, wrong[0], "right")) - 1]
            raise UserError(
                f"{self._name}.encode gives the id {own_ids[wrong[0]]} for {text[:80]!r}. Its ids "
                f"must be from 0 to {count - 1}, and never the blank."
            )
        return ids

    def decode(self, ids: Sequence[int]) -> str:
        if self._follows_bytes:
            return joined(self._bytes[id] for id in ids)
        own_ids = (self._own_ids[id] for id in ids)
        kept = [id for id in own_ids if id is not None and id not in self._not_decoded]
        with user_code(f"{self._name} decoded tokens"):
            return " ".join(self._tokenizer.decode(kept).split())

    def token_bytes(self) -> list[bytes]:
        return list(self._bytes)

    def normalize(self, text: str) -> str:
        return self._in_written_case(self._normalizer(text))

    def _bytes_from_decode(self) -> list[bytes]:
        """Returns what an overriding `decode` writes for each token, between two anchor tokens."""
        spellings = list(self._bytes)
        whole = [id for id, each in enumerate(spellings) if id > UNKNOWN and each and is_utf8(each)]
        visible = [id for id in whole if self.decode([id])]
        if not visible:
            return spellings
        # An anchor with no space of its own shows the spaces of its neighbour.
        anchor = min(visible, key=lambda id: (b" " in spellings[id], not spellings[id].isalpha()))
        margin = self.decode([anchor])
        for id in [UNKNOWN, *whole]:
            text = self.decode([anchor, id, anchor])
            if not (text.startswith(margin) and text[len(margin) :].endswith(margin)):
                return self._bytes  # It writes a token by its place, as in "A sentence."
            if spellings[id]:
                spellings[id] = text[len(margin) : -len(margin)].encode()
        return spellings


def tokenizer_ids(size: int, special: SpecialIds) -> list[int | None]:
    """Returns the tokenizer's id for each of a task's, or None for a token that it lacks."""
    reserved = (special.blank, special.unknown)
    return [*reserved, *(id for id in range(size) if id not in reserved)]


def _case_of(spellings: list[bytes], language: str | None) -> Callable[[str], str]:
    return case_of((each.decode(errors="ignore") for each in spellings[len(RESERVED) :]), language)


def _checked_special_ids(
    tokenizer: Tokenizer, own_bytes: list[bytes], names: list[str]
) -> SpecialIds:
    """Returns a tokenizer's special ids, once they and its tokens are seen to fit together."""
    name, special = type(tokenizer).__name__, getattr(tokenizer, "special_ids", None)
    if not own_bytes or len(own_bytes) != len(names):
        raise UserError(
            f"{name} has {len(own_bytes)} entries in token_bytes() and {len(names)} in vocabulary, "
            "but needs one in each for every id"
        )
    if not isinstance(special, SpecialIds):
        raise UserError(f"{name} must set special_ids, to SpecialIds() if it has no special token")
    for role, id in special._asdict().items():
        if id is not None and id not in range(len(names)):
            raise UserError(f"{name}'s {role} id is {id}, but it has only {len(names)} tokens")
    if special.blank is not None and special.blank == special.unknown:
        raise UserError(f"{name}'s blank and unknown ids must differ")
    return special
