"""The built-in tokenizers. In each, id 0 is the blank and id 1 stands for anything unknown."""

from __future__ import annotations

import abc
import collections
import functools
import io
import itertools
import logging
from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np
import sentencepiece
from numpy.typing import NDArray

from asrkit._base import late_tensorflow as tf
from asrkit._base.errors import UserError
from asrkit._base.parallel import cores
from asrkit._tokens.tokenizer import Tokenizer
from asrkit.core import Assets, SpecialIds, _assets
from asrkit.core._method_order import is_overridden
from asrkit.core._vocabulary import BLANK, RESERVED, UNKNOWN, ragged_ids
from asrkit.hyperparams import Define

_log = logging.getLogger(__name__)

_MOST_SENTENCES = 1_000_000  # SentencePiece holds them all in memory, many times over.


class _Units(Tokenizer):
    """A token for each unit of text, such as a word, that occurs in the training transcripts."""

    class Params(Tokenizer.Params):
        min_count: int = Define(1, "A unit that occurs less often is unknown.", at_least=1)

    special_ids = SpecialIds(BLANK, UNKNOWN)
    _separator: str  # What stands between two units.

    def __init__(self, p: Tokenizer.Params, assets: Assets) -> None:
        super().__init__(p, assets)
        self.vocabulary = _assets.load(assets, _assets.TOKENS, "tokens")
        self._ids = {token: id for id, token in enumerate(self.vocabulary) if id >= UNKNOWN}

    @staticmethod
    @abc.abstractmethod
    def _split(text: str) -> Iterable[str]:
        """Returns a text's units."""

    @classmethod
    def fit_assets(cls, p: Params, texts: Iterable[str]) -> Assets:
        counts = collections.Counter(itertools.chain.from_iterable(map(cls._split, texts)))
        units = {unit for unit, n in counts.items() if n >= p.min_count} - {RESERVED[UNKNOWN]}
        if not units:
            raise UserError(f"no token occurs {p.min_count} times (input.tokenizer.min_count)")
        return {_assets.TOKENS: _assets.dump(tokens=[*RESERVED, *sorted(units)])}

    def assets_to_keep(self, texts: Iterable[str]) -> Assets:
        """Returns its assets if it can spell the texts, in their case if only that differs."""
        units = set(itertools.chain.from_iterable(map(self._split, texts))) - set(RESERVED)
        for in_case in (str, str.lower, str.upper):
            tokens = [in_case(token) for token in self.vocabulary[len(RESERVED) :]]
            if units.issubset(tokens) and len(set(tokens)) == len(set(self.vocabulary[2:])):
                return {_assets.TOKENS: _assets.dump(tokens=[*RESERVED, *tokens])}
        known = {token.lower() for token in self.vocabulary}
        if lacking := sorted(unit for unit in units if unit.lower() not in known):
            _log.warning(
                "the starting model has no token for %s%s, so its output layer starts anew",
                *(", ".join(map(repr, lacking[:10])), " and more" * (len(lacking) > 10)),
            )
        return {}

    def encode(self, text: str) -> list[int]:
        return [self._ids.get(unit, UNKNOWN) for unit in self._split(text)]

    def decode(self, ids: Sequence[int]) -> str:
        return " ".join(self._separator.join(self.vocabulary[id] for id in ids).split())

    def token_bytes(self) -> list[bytes]:
        spellings = (self._separator + token + self._separator for token in self.vocabulary[1:])
        return [b"", *(each.encode() for each in spellings)]


class Characters(_Units):
    """A token for each character, the space included."""

    _separator = ""

    @staticmethod
    def _split(text: str) -> Iterable[str]:
        return text

    def encode_texts(self, texts: Sequence[str]) -> tf.RaggedTensor:
        if is_overridden(self, "encode", Characters):
            return super().encode_texts(texts)
        points = np.frombuffer("".join(texts).encode("utf-32-le"), np.uint32)
        ids, lengths = self._ids_by_code_point[points], np.fromiter(map(len, texts), np.int64)
        return tf.RaggedTensor.from_row_lengths(ids, lengths, validate=False)

    @functools.cached_property
    def _ids_by_code_point(self) -> NDArray[np.int32]:
        ids = np.full(0x110000, UNKNOWN, np.int32)
        letters = {ord(unit): id for unit, id in self._ids.items() if len(unit) == 1}
        ids[list(letters)] = list(letters.values())
        return ids


class Words(_Units):
    """A token for each word. For small, closed vocabularies."""

    _separator = " "

    @staticmethod
    def _split(text: str) -> Iterable[str]:
        return text.split()


class Labels(_Units):
    """A token for each whole text. For classification."""

    _separator = " "

    @staticmethod
    def _split(text: str) -> Iterable[str]:
        return [text] if text else []


class SentencePieces(Tokenizer):
    """Word pieces, by SentencePiece."""

    class Params(Tokenizer.Params):
        vocab_size: int = Define(1024, "The most tokens; a small corpus gives fewer.", at_least=3)
        algorithm: Literal["unigram", "bpe"] = Define(
            "unigram", "How SentencePiece chooses pieces."
        )
        character_coverage: float = Define(
            1.0,
            "The share of the text that known characters cover. The rarest others are unknown.",
            at_least=0.98,
            at_most=1,
        )

    special_ids = SpecialIds(BLANK, UNKNOWN)

    def __init__(self, p: Params, assets: Assets) -> None:
        super().__init__(p, assets)
        try:
            self._model = sentencepiece.SentencePieceProcessor()
            self._model.LoadFromSerializedProto(assets["sentencepiece.model"])
        except (KeyError, RuntimeError):
            raise UserError("sentencepiece.model is missing or damaged") from None
        self.vocabulary = [self._model.IdToPiece(id) for id in range(len(self._model))]

    @classmethod
    def planned_vocab_size(cls, p: Params) -> int:
        return p.vocab_size

    @classmethod
    def fit_assets(cls, p: Params, texts: Iterable[str]) -> Assets:
        sample: list[str] = []
        stride = 1  # Doubles as the corpus goes on, so that the sample is spread through it.
        for number, text in enumerate(texts):
            if number % stride == 0:
                sample.append(text)
            if len(sample) == _MOST_SENTENCES:
                sample, stride = sample[::2], 2 * stride
        counts = collections.Counter(itertools.chain.from_iterable(sample))
        kept, covered, total = {" "}, 0, counts.total()
        for character, count in counts.most_common():
            if covered < p.character_coverage * total:
                kept.add(character)
            covered += count
        needed = len(RESERVED) + len(kept)
        if p.vocab_size < needed:
            raise UserError(
                f"input.tokenizer.vocab_size is {p.vocab_size}, but the transcripts' characters "
                f"alone need {needed} tokens"
            )
        model = io.BytesIO()
        sentencepiece.SentencePieceTrainer.Train(
            sentence_iterator=iter(sample),
            model_writer=model,
            model_type=p.algorithm,
            vocab_size=p.vocab_size,
            hard_vocab_limit=False,
            character_coverage=p.character_coverage,
            # Characters are kept as written, so that decoding gives the transcript back.
            normalization_rule_name="identity",
            max_sentence_length=1 << 20,
            pad_id=BLANK,
            pad_piece=RESERVED[BLANK],
            unk_id=UNKNOWN,
            unk_surface=RESERVED[UNKNOWN],
            bos_id=-1,
            eos_id=-1,
            num_threads=1,  # The pieces depend on the number of threads.
            minloglevel=2,
        )
        return {"sentencepiece.model": model.getvalue()}

    def assets_to_keep(self, texts: Iterable[str]) -> Assets:
        if any(UNKNOWN in self.encode(text) for text in texts):
            return {}
        return {"sentencepiece.model": self._model.serialized_model_proto()}

    def encode(self, text: str) -> list[int]:
        return self._model.EncodeAsIds(text)

    def decode(self, ids: Sequence[int]) -> str:
        return " ".join(self._model.DecodeIds(list(ids)).split())

    def token_bytes(self) -> list[bytes]:
        return [b"", *(token.replace("\u2581", " ").encode() for token in self.vocabulary[1:])]

    def encode_texts(self, texts: Sequence[str]) -> tf.RaggedTensor:
        if len(texts) < 2 or is_overridden(self, "encode", SentencePieces):
            return super().encode_texts(texts)
        return ragged_ids(self._model.Encode(list(texts), num_threads=cores()))
