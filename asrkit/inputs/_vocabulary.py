"""The vocabulary of a SpeechInput."""

from collections.abc import Callable, Sequence

from asrkit._text.writing_systems import case_of, clean
from asrkit.core import Vocabulary
from asrkit.inputs._tokenizers import Tokenizer


class TokenizerVocabulary(Vocabulary):
    """A tokenizer, with the normaliser that its training text went through."""

    def __init__(self, tokenizer: Tokenizer, normalizer: Callable[[str], str] | None) -> None:
        self._tokenizer, self._normalizer = tokenizer, normalizer or clean
        self.tokens = tokenizer.vocabulary
        self._in_case = case_of(self.tokens[2:])

    def encode(self, text: str) -> list[int]:
        return self._tokenizer.encode(text)

    def decode(self, ids: Sequence[int]) -> str:
        return self._tokenizer.decode(ids)

    def token_bytes(self) -> list[bytes]:
        return [b"", *(self._tokenizer._spelling(token).encode() for token in self.tokens[1:])]

    def normalize(self, text: str) -> str:
        return self._in_case(self._normalizer(text))
