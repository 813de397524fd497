"""HuggingFaceTokenizer, beside the library's own reading of the same file."""

import json
import random

import pytest
import tokenizers

from asrkit import UserError
from asrkit._tokens.vocabulary import TokenizerVocabulary
from asrkit.inputs import HuggingFaceTokenizer

PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
BYTE_LEVEL = {
    "type": "ByteLevel",
    "add_prefix_space": False,
    "trim_offsets": True,
    "use_regex": True,
}
METASPACE = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": True}
ADDED = {"<unk>": True, "<|en|>": False, "7": False}  # Whether each is marked as special.


def file_of(kind):
    if kind == "byte_level":
        pieces = [*map(chr, PRINTABLE), *map(chr, range(0x100, 0x144)), "Ġa", "Ġab"]
        merges, split, decoder = [["Ġ", "a"], ["Ġa", "b"]], BYTE_LEVEL, BYTE_LEVEL
    else:
        pieces = ["<unk>", *"▁abenkué7<|>,", "▁a", "▁ab"]
        merges, split, decoder = [["▁", "a"], ["▁a", "b"]], METASPACE, METASPACE
    if kind == "fallback":
        pieces += [f"<0x{n:02X}>" for n in range(256)]
        space = {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}
        decoder = {
            "type": "Sequence",
            "decoders": [space, {"type": "ByteFallback"}, {"type": "Fuse"}],
        }
    ids = {piece: id for id, piece in enumerate(dict.fromkeys([*pieces, *ADDED]))}
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    model = {"type": "BPE", "vocab": {x: ids[x] for x in pieces}, "merges": merges}
    model |= {
        "byte_fallback": kind == "fallback",
        "unk_token": "<unk>" if "<unk>" in pieces else None,
    }
    added = [{"id": ids[x], "content": x, "special": y, **flags} for x, y in ADDED.items()]
    content = {"version": "1.0", "added_tokens": added, "pre_tokenizer": split, "decoder": decoder}
    return json.dumps(content | {"model": model})


def tokenizer_of(kind, **keys):
    p = HuggingFaceTokenizer.Params(unknown_id=None if kind == "byte_level" else 0, **keys)
    return p.Instantiate({"tokenizer.json": file_of(kind).encode()})


@pytest.mark.parametrize("kind", ["byte_level", "metaspace", "fallback"])
def test_texts_are_encoded_and_decoded_as_the_library_does(kind):
    ours, theirs = tokenizer_of(kind), tokenizers.Tokenizer.from_str(file_of(kind))
    theirs = theirs.compile() if hasattr(theirs, "compile") else theirs
    draw = random.Random(0)
    for _ in range(50):
        text = " ".join("".join(draw.choices("abé,東", k=3)) for _ in range(3))
        ids = list(theirs.encode(text).ids)
        assert ours.encode(text) == ids
        assert ours.decode(ids) == " ".join(theirs.decode(ids).split())


@pytest.mark.parametrize("kind", ["byte_level", "metaspace"])
def test_control_tokens_write_nothing_and_no_text_becomes_one(kind):
    tokenizer, text = tokenizer_of(kind), "ab, 7 <|en|> <unk>"
    assert tokenizer.decode([tokenizer.vocabulary.index(x) for x in ADDED]) == "7"
    assert tokenizer.decode(tokenizer.encode(text)) == text


def test_the_model_may_have_more_ids_than_the_file():
    tokenizer = tokenizer_of("byte_level", vocab_size=300, blank_id=299, leading_space=True)
    vocabulary = TokenizerVocabulary(tokenizer, None)
    assert len(vocabulary.tokens) == 301
    assert [vocabulary.tokens[id] for id in vocabulary.encode("ab")] == ["Ġab"]
    assert vocabulary.decode([300, *vocabulary.encode("ab"), 0]) == "ab"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (file_of("metaspace")[:100], "missing or damaged"),
        ("[]", "missing or damaged"),
        (file_of("metaspace").replace("Metaspace", "WordPiece"), "WordPiece decoder"),
    ],
)
def test_a_file_that_cannot_be_read_is_refused_by_name(content, cause):
    with pytest.raises(UserError, match=f"tokenizer.json .*{cause}"):
        HuggingFaceTokenizer.Params().Instantiate({"tokenizer.json": content.encode()})
