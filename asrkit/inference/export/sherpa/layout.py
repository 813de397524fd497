"""What one of sherpa-onnx's loaders is given: graphs, tokens and arguments."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from asrkit._base.errors import UserError
from asrkit.core import Vocabulary
from asrkit.core._vocabulary import BLANK
from asrkit.inference.export._onnx_conversion import Function

_BYTE = re.compile("<0x[0-9A-F]{2}>")
_SPACE = "\N{LOWER ONE EIGHTH BLOCK}".encode()


class Part(NamedTuple):
    """One graph. sherpa-onnx takes its inputs and outputs by their order."""

    function: Function
    signature: Sequence[tf.TensorSpec]
    metadata: dict[str, Any] = {}  # noqa: RUF012


class Layout(NamedTuple):
    """A model in the form that a loader takes."""

    loader: str  # As its Python package has it, such as OfflineRecognizer.from_whisper.
    parts: dict[str, Part]  # By the loader's arguments, after which their files are named.
    symbols: Sequence[bytes]  # By id. An empty one is left out.
    arguments: dict[str, Any]
    lead_seconds: float = 0  # Of silence before the audio, so that its frames are the model's.
    tail_seconds: float = 0  # Of the end mark after it, which fills a stream's last chunk.


def symbols_of(vocabulary: Vocabulary) -> list[bytes]:
    """Returns each token as tokens.txt has it: distinct, and with at most a leading space."""
    spellings = vocabulary.token_bytes()
    if all(each.startswith(b" ") for each in spellings if each):  # As whole words do.
        spellings = [each.rstrip(b" ") or each for each in spellings]
    symbols: dict[bytes, None] = {}
    for id, (name, spelling) in enumerate(zip(vocabulary.tokens, spellings, strict=True)):
        symbol = _SPACE + spelling[1:] if spelling.startswith(b" ") else spelling
        if id == BLANK or _BYTE.fullmatch(name):
            symbol = b"<blk>" if id == BLANK else name.encode()
        if (symbol and symbol.split() != [symbol]) or symbol in symbols:
            raise UserError(f"tokens.txt cannot hold its token {name!r}")
        symbols[symbol or f"<|{id}|>".encode()] = None
    return list(symbols)


def tokens_file(symbols: Iterable[bytes]) -> bytes:
    return b"".join(b"%s %d\n" % (symbol, id) for id, symbol in enumerate(symbols) if symbol)
