"""Finds out whether a vocabulary's text can be spelled a token at a time."""

import random

from asrkit._text.writing_systems import clean
from asrkit.core._vocabulary import BLANK, Vocabulary

_SEQUENCES, _TOKENS_IN_SEQUENCE = 500, 8


def find_respelling(vocabulary: Vocabulary) -> tuple[str, str] | None:
    """Returns a text as `token_bytes` spells it and as `decode` does, if it finds that they differ.

    It tries each token that is whole characters, and a fixed sample of sequences of them.
    """
    spellings = vocabulary.token_bytes()
    ids = [id for id, each in enumerate(spellings) if id != BLANK and is_utf8(each)]
    draw = random.Random(0)
    sequences = [[id] for id in ids]
    sequences += [draw.choices(ids, k=_TOKENS_IN_SEQUENCE) for _ in range(_SEQUENCES) if ids]
    for sequence in sequences:
        joined = clean(b"".join(spellings[id] for id in sequence).decode())
        if joined != (decoded := clean(vocabulary.decode(sequence))):
            return joined, decoded
    return None


def is_utf8(data: bytes) -> bool:
    """Returns whether the bytes are whole characters."""
    return data.decode(errors="ignore").encode() == data
