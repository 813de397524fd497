"""Text to token ids and back. Id 0 is the blank, and id 1 stands for anything unknown."""

import abc
import io
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import sentencepiece

from asrkit._errors import UserError
from asrkit.core._input import Assets
from asrkit.hyperparams import Configurable, Define
from asrkit.inputs import _assets

_RESERVED = ("<blank>", "<unk>")
_UNKNOWN = 1


class Tokenizer(Configurable):
    """A vocabulary that is learned from the training transcripts."""

    vocabulary: Sequence[str]

    @classmethod
    @abc.abstractmethod
    def _fit(cls, p: Any, texts: Iterable[str]) -> Assets:
        """Learns the assets that the constructor takes."""

    @classmethod
    def _planned_size(cls, p: Any) -> int | None:
        return None

    @abc.abstractmethod
    def encode(self, text: str) -> list[int]: ...

    @abc.abstractmethod
    def decode(self, ids: Sequence[int]) -> str: ...


class _Units(Tokenizer):
    """Every unit that occurs in the training transcripts."""

    _separator: str

    def __init__(self, p: Tokenizer.Params, assets: Assets) -> None:
        self.vocabulary = _assets.load(assets, "tokens.json", "tokens")
        self._ids = {token: id for id, token in enumerate(self.vocabulary) if id >= _UNKNOWN}

    @staticmethod
    @abc.abstractmethod
    def _split(text: str) -> Iterable[str]: ...

    @classmethod
    def _fit(cls, p: Tokenizer.Params, texts: Iterable[str]) -> Assets:
        units = {unit for text in texts for unit in cls._split(text)} - {_RESERVED[_UNKNOWN]}
        return {"tokens.json": _assets.dump(tokens=[*_RESERVED, *sorted(units)])}

    def encode(self, text: str) -> list[int]:
        return [self._ids.get(unit, _UNKNOWN) for unit in self._split(text)]

    def decode(self, ids: Sequence[int]) -> str:
        return " ".join(self._separator.join(self.vocabulary[id] for id in ids).split())


class Characters(_Units):
    """A token for each character, the space included."""

    _separator = ""

    @staticmethod
    def _split(text: str) -> Iterable[str]:
        return text


class Words(_Units):
    """A token for each word. For small, closed vocabularies."""

    _separator = " "

    @staticmethod
    def _split(text: str) -> Iterable[str]:
        return text.split()


class SentencePieces(Tokenizer):
    """Word pieces, by SentencePiece."""

    class Params(Tokenizer.Params):
        vocab_size: int = Define(1024, "The most tokens; a small corpus gives fewer.", at_least=3)
        algorithm: Literal["unigram", "bpe"] = Define("unigram", "How pieces are chosen.")

    def __init__(self, p: Params, assets: Assets) -> None:
        try:
            self._model = sentencepiece.SentencePieceProcessor()
            self._model.LoadFromSerializedProto(assets["sentencepiece.model"])
        except (KeyError, RuntimeError):
            raise UserError("sentencepiece.model is missing or damaged") from None
        self.vocabulary = [self._model.IdToPiece(id) for id in range(len(self._model))]

    @classmethod
    def _planned_size(cls, p: Params) -> int:
        return p.vocab_size

    @classmethod
    def _fit(cls, p: Params, texts: Iterable[str]) -> Assets:
        texts = list(texts)
        needed = len(_RESERVED) + len({" "}.union(*texts))
        if p.vocab_size < needed:
            raise UserError(
                f"input.tokenizer.vocab_size is {p.vocab_size}, but the transcripts' characters "
                f"alone need {needed} tokens"
            )
        model = io.BytesIO()
        sentencepiece.SentencePieceTrainer.Train(
            sentence_iterator=iter(texts),
            model_writer=model,
            model_type=p.algorithm,
            vocab_size=p.vocab_size,
            hard_vocab_limit=False,
            # Every character is kept as written, so that decoding gives the transcript back.
            character_coverage=1.0,
            normalization_rule_name="identity",
            max_sentence_length=1 << 20,
            pad_id=0,
            pad_piece=_RESERVED[0],
            unk_id=_UNKNOWN,
            unk_surface=_RESERVED[_UNKNOWN],
            bos_id=-1,
            eos_id=-1,
            num_threads=1,  # The pieces depend on the number of threads.
            minloglevel=2,
        )
        return {"sentencepiece.model": model.getvalue()}

    def encode(self, text: str) -> list[int]:
        return self._model.EncodeAsIds(text)

    def decode(self, ids: Sequence[int]) -> str:
        return " ".join(self._model.DecodeIds(list(ids)).split())
