"""The base class of the tokenizers, and the rules for what they store."""

from __future__ import annotations

import abc
import functools
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from asrkit._base import late_tensorflow as tf
from asrkit._base.errors import UserError
from asrkit._base.user_code import refuse_uncalled
from asrkit.core import Assets, SpecialIds
from asrkit.core._assets import STATISTICS
from asrkit.core._vocabulary import ragged_ids
from asrkit.hyperparams import Configurable

_SAFE_FILE_NAME = re.compile(r"[A-Za-z0-9]([A-Za-z0-9._-]{0,98}[A-Za-z0-9])?")


class Tokenizer(Configurable):
    """Converts between text and token ids, in a numbering of its own.

    A subclass sets `special_ids`, and defines `encode` and `token_bytes`.
    """

    special_ids: SpecialIds

    def __init__(self, p: Any, assets: Assets) -> None:
        """`assets` has the files that `fit_assets` returned."""
        refuse_uncalled(self, _fit="fit_assets", _spelling="token_bytes")
        self.p = p
        self._stored_files = {name: file for name, file in assets.items() if name != STATISTICS}

    @classmethod
    def fit_assets(cls, p: Any, texts: Iterable[str]) -> Assets:
        """Learns from the training transcripts, and returns files by name. By default, none."""
        return {}

    @classmethod
    def planned_vocab_size(cls, p: Any) -> int | None:
        """Returns the size of a task's vocabulary, if the Params tell it without a corpus."""
        return None

    @abc.abstractmethod
    def encode(self, text: str) -> list[int]:
        """Returns the ids of a text. The blank is never among them."""

    @abc.abstractmethod
    def token_bytes(self) -> list[bytes]:
        """Returns each token's UTF-8 by id, with its spaces. It may be part of a character."""

    def decode(self, ids: Sequence[int]) -> str:
        """Returns the text of these ids. By default, their bytes are joined."""
        return joined(self._listed_bytes[id] for id in ids)

    @property
    def vocabulary(self) -> Sequence[str]:
        """A name for each token, by id. Unless it is set, its bytes with split ones escaped."""
        return self._token_names

    @vocabulary.setter
    def vocabulary(self, names: Sequence[str]) -> None:
        self._token_names = names

    def encode_texts(self, texts: Sequence[str]) -> tf.RaggedTensor:
        """Returns `encode` of each text, as int32 [texts, tokens]. Override it only for speed."""
        return ragged_ids([self.encode(text) for text in texts])

    def assets_to_keep(self, texts: Iterable[str]) -> Assets:
        """Returns its assets, for a model that starts from this one, if it can spell the texts."""
        can_spell = not any(self.special_ids.unknown in self.encode(text) for text in texts)
        return self._stored_files if can_spell else {}

    @functools.cached_property
    def _token_names(self) -> Sequence[str]:
        return [each.decode(errors="backslashreplace") for each in self._listed_bytes]

    @functools.cached_property
    def _listed_bytes(self) -> list[bytes]:
        listed = list(self.token_bytes())
        if not all(isinstance(each, bytes) for each in listed):
            raise UserError(f"{type(self).__name__}.token_bytes must return a list of bytes")
        return listed


def joined(spellings: Iterable[bytes]) -> str:
    """Returns the text of tokens' bytes, with single spaces, and U+FFFD for a broken character."""
    return " ".join(b"".join(spellings).decode(errors="replace").split())


def checked_assets(assets: Assets, tokenizer: type[Tokenizer]) -> Assets:
    """Returns a tokenizer's assets, once each is seen to be a file that any system can store."""
    name = tokenizer.__name__
    if not isinstance(assets, Mapping) or not all(isinstance(x, bytes) for x in assets.values()):
        raise UserError(f"{name}'s assets must be a dict from file names to bytes")
    taken = {STATISTICS}
    for file in assets:
        if not isinstance(file, str) or not _SAFE_FILE_NAME.fullmatch(file):
            raise UserError(
                f"{name} names an asset {file!r}. Use up to 100 ASCII letters and digits, with "
                "any of . _ - between them."
            )
        if file.lower() in taken:
            raise UserError(f"{name} names an asset {file!r}, but {file.lower()} is taken")
        taken.add(file.lower())
    return assets
