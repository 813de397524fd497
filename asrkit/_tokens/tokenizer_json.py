"""The tokenizer of a pretrained model, from a tokenizer.json of the `tokenizers` library."""

import functools
import json
import re
from collections.abc import Callable, Iterable
from typing import Any

import tokenizers

from asrkit._base.errors import UserError
from asrkit._tokens.new_alphabet import add_merges, lacking_characters
from asrkit._tokens.tokenizer import Tokenizer
from asrkit.core import Assets, SpecialIds
from asrkit.hyperparams import Define

TOKENIZER_JSON = "tokenizer.json"

_CONTROL = re.compile(r"<\|.*\|>")  # Such as <|0.00|>, which the files do not mark as special.
_UNUSED = "<|unused"  # How the name of an id that the file lacks begins.
_BYTE = re.compile(r"<0x([0-9A-Fa-f]{2})>")
# Byte-level BPE writes a printable byte as itself, and the others as the characters from U+0100 on.
_UNPRINTABLE = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
_TO_LATIN_1 = {0x100 + number: byte for number, byte in enumerate(_UNPRINTABLE)}


class HuggingFaceTokenizer(Tokenizer):
    """The tokens of a tokenizer.json: byte-level as in Whisper, or word pieces as in Parakeet.

    Special tokens, and added ones such as <|en|>, write nothing, and no text encodes to them. A key
    that is left None takes its value from the model in `train.init_from`.
    """

    class Params(Tokenizer.Params):
        vocab_size: int | None = Define(
            None,
            "How many ids the model has. Any that the file lacks write nothing, and any further "
            "ones in the file are left out. None goes by the file.",
            at_least=1,
            at_most=10_000_000,
            role="inherited",
        )
        blank_id: int | None = Define(
            None, "The blank's id in the file, if any.", at_least=0, role="inherited"
        )
        unknown_id: int | None = Define(
            None, "The unknown token's id, if any.", at_least=0, role="inherited"
        )
        start_id: int | None = Define(
            None, "The id that starts a transcript, if any.", at_least=0, role="inherited"
        )
        end_id: int | None = Define(
            None, "The id that ends a transcript, if any.", at_least=0, role="inherited"
        )
        leading_space: bool | None = Define(
            None,
            "Encode a text with a space before its first word, as Whisper writes it.",
            role="inherited",
        )
        extend: bool = Define(
            False,
            "Keep the tokens of train.init_from even if they cannot spell the training set, and "
            "learn pieces for what they lack, in the ids that `vocab_size` leaves free.",
        )

    def __init__(self, p: Params, assets: Assets) -> None:
        super().__init__(p, assets)
        self.special_ids = SpecialIds(p.blank_id, p.unknown_id, p.start_id, p.end_id)
        if TOKENIZER_JSON not in assets:
            raise UserError(
                f"{TOKENIZER_JSON} is missing. A {type(self).__name__} learns no tokens: a new run "
                "needs train.keep_tokens, and a train.init_from whose tokens spell its texts. To "
                "learn some, set input.tokenizer:SentencePieces."
            )
        try:
            self._file = assets[TOKENIZER_JSON]
            self.vocabulary, self._bytes = _read_tokens(json.loads(self._file), p.vocab_size)
        except (AttributeError, KeyError, TypeError, ValueError):
            raise UserError(f"{TOKENIZER_JSON} is missing or damaged") from None
        for id in self.special_ids:
            if id is not None and id < len(self._bytes):
                self._bytes[id] = b""

    def encode(self, text: str) -> list[int]:
        spaced = " " + text if text and self.p.leading_space else text
        encoded = self._encoder.encode(spaced, add_special_tokens=False).ids
        pieces = map(self._encoder.id_to_token, encoded)
        ids = [self._text_ids.get(piece, self.special_ids.unknown) for piece in pieces]
        if None in ids:
            raise UserError(f"the tokens of {TOKENIZER_JSON} cannot spell {text[:80]!r}")
        return [id for id in ids if id is not None]

    def token_bytes(self) -> list[bytes]:
        return list(self._bytes)

    def extended_assets(self, p: Params, texts: Iterable[str]) -> Assets:
        """Returns its assets for a tokenizer with the Params `p`, with any new pieces that fit."""
        content, room = json.loads(self._file), (p.vocab_size or 0) - len(self.vocabulary)
        new = lacking_characters(texts, self.can_spell)[: max(room, 0)]
        if not new:
            return {TOKENIZER_JSON: self._file}
        if content["model"].get("type") != "BPE":
            raise UserError("input.tokenizer.extend needs a tokenizer.json whose model is BPE")
        # The model lists every id, since the library would number the blank after its last piece.
        content["model"]["vocab"] = {x: id for id, x in enumerate([*self.vocabulary, *new])}
        with_letters = HuggingFaceTokenizer(p, {TOKENIZER_JSON: json.dumps(content).encode()})

        def pieces_of(word: str) -> list[str]:
            return [with_letters.vocabulary[id] for id in with_letters.encode(word)]

        add_merges(content, texts, pieces_of, new, room - len(new))
        return {TOKENIZER_JSON: json.dumps(content, ensure_ascii=False).encode()}

    def can_spell(self, text: str) -> bool:
        try:
            return self.special_ids.unknown not in self.encode(text)
        except UserError:
            return False

    @functools.cached_property
    def _text_ids(self) -> dict[str, int]:
        return {name: id for id, name in enumerate(self.vocabulary) if self._bytes[id]}

    @functools.cached_property
    def _encoder(self) -> Any:
        """The library's tokenizer, less the added tokens that write nothing.

        It numbers the remaining added tokens anew, so only its pieces count, and not its ids.
        """
        content = json.loads(self._file)
        # Parakeet's digits are both pieces and added tokens, as which they lose the space before.
        new = self._text_ids.keys() - dict(content["model"]["vocab"]).keys()
        added = [each for each in content.get("added_tokens") or () if each["content"] in new]
        content.update(added_tokens=added, post_processor=None, padding=None, truncation=None)
        try:
            built = tokenizers.Tokenizer.from_str(json.dumps(content))
            # From 1.0 on, only a compiled tokenizer encodes. transformers needs an older release.
            return built.compile() if hasattr(built, "compile") else built
        except Exception as error:  # The library raises no narrower type.
            raise UserError(f"{TOKENIZER_JSON} is damaged: {error}") from None


def _read_tokens(content: dict[str, Any], size: int | None) -> tuple[list[str], list[bytes]]:
    """Returns the name and the UTF-8 of each id in a parsed tokenizer.json."""
    listed, spell = content["model"]["vocab"], _speller(content)
    if isinstance(listed, list):  # A unigram model lists each piece with its score.
        listed = {piece: id for id, (piece, _) in enumerate(listed)}
    tokens = {id: (x, b"" if x.startswith(_UNUSED) else spell(x)) for x, id in listed.items()}
    for added in content.get("added_tokens") or ():
        id, text = added["id"], added["content"]
        if added.get("special") or _CONTROL.fullmatch(text):
            tokens[id] = (text, b"")
        elif id not in tokens:
            tokens[id] = (text, text.replace("\u2581", " ").encode())
    in_order = [
        tokens.get(id) or (f"{_UNUSED}{id}|>", b"") for id in range(size or max(tokens) + 1)
    ]
    return [name for name, _ in in_order], [spelling for _, spelling in in_order]


def _speller(content: dict[str, Any]) -> Callable[[str], bytes]:
    """Returns a function from a piece to its UTF-8, by the file's decoder."""
    decoder = content.get("decoder") or {"type": "no"}
    steps = {step["type"]: step for step in decoder.get("decoders", [decoder])}
    if "ByteLevel" in steps:
        return lambda piece: piece.translate(_TO_LATIN_1).encode("latin-1", "ignore")
    if "Metaspace" in steps:
        space = steps["Metaspace"]["replacement"]
    elif steps.get("Replace", {}).get("content") == " ":
        space = steps["Replace"]["pattern"]["String"]
    else:
        raise UserError(
            f"{TOKENIZER_JSON} has {' and '.join(steps)} decoder, and asrkit reads only ByteLevel "
            "and Metaspace"
        )
    has_bytes = "ByteFallback" in steps or content["model"].get("byte_fallback")

    def spell(piece: str) -> bytes:
        byte = _BYTE.fullmatch(piece) if has_bytes else None
        return bytes.fromhex(byte[1]) if byte else piece.replace(space, " ").encode()

    return spell
