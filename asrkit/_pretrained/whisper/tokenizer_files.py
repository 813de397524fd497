"""A Whisper checkpoint's tokenizer, from tokenizer.json or from the older files."""

from typing import Any

from asrkit._base.errors import UserError
from asrkit._pretrained.hub import HubFiles
from asrkit._tokens.tokenizer_json import TOKENIZER_JSON

_BYTE_LEVEL = {
    "type": "ByteLevel",
    "add_prefix_space": False,
    "trim_offsets": True,
    "use_regex": True,
}
_PLAIN_TOKEN = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized", "special"), False)


def read_tokenizer(files: HubFiles) -> dict[str, Any]:
    """Returns the content of tokenizer.json, or the same from vocab.json and merges.txt."""
    if content := files.json(TOKENIZER_JSON):
        return content
    if not ((vocab := files.json("vocab.json")) and (merges := files.path("merges.txt"))):
        raise UserError(
            f"{files.name} has neither {TOKENIZER_JSON} nor vocab.json and merges.txt. Copy "
            f"{TOKENIZER_JSON} from the model that it was fine-tuned from."
        )
    try:
        lines = merges.read_text("utf-8-sig").splitlines()
        added = {id: {"content": text} for text, id in files.json("added_tokens.json").items()}
        listed = files.json("tokenizer_config.json").get("added_tokens_decoder") or {}
        added |= {int(id): token for id, token in listed.items()}
        added_tokens = [
            {
                "id": id,
                **_PLAIN_TOKEN,
                "content": token["content"],
                "special": bool(token.get("special")),
            }
            for id, token in sorted(added.items())
        ]
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise UserError(f"{files.name} has a damaged file of tokens ({error})") from None
    pairs = [line for line in lines if line and not line.startswith("#version")]
    return {
        "version": "1.0",
        "added_tokens": added_tokens,
        "normalizer": None,
        "pre_tokenizer": _BYTE_LEVEL,
        "decoder": _BYTE_LEVEL,
        "model": {"type": "BPE", "vocab": vocab, "merges": pairs},
    }


def token_ids(tokenizer: dict[str, Any]) -> dict[str, int]:
    """Returns the id of each token by its name."""
    added = {token["content"]: int(token["id"]) for token in tokenizer.get("added_tokens") or ()}
    return dict(tokenizer["model"]["vocab"]) | added


def tokenizer_files(tokenizer: dict[str, Any], end: int, last_special: int) -> dict[str, Any]:
    """Returns the files of a WhisperTokenizer, from the content of its tokenizer.json.

    transformers takes the timestamps to follow the last of the special tokens, so those from `end`
    to `last_special` are listed as such, even if the older files did not mark them.
    """
    names = {id: name for name, id in token_ids(tokenizer).items()}
    special = [names[id] for id in range(end, last_special + 1) if id in names]
    added = [
        each | {"special": True} if each["content"] in special else each
        for each in tokenizer.get("added_tokens") or ()
    ]
    config = {
        "processor_class": "WhisperProcessor",
        "tokenizer_class": "WhisperTokenizer",
        "clean_up_tokenization_spaces": False,
        "additional_special_tokens": special,
        **{f"{role}_token": names[end] for role in ("bos", "eos", "pad", "unk")},
    }
    return {TOKENIZER_JSON: tokenizer | {"added_tokens": added}, "tokenizer_config.json": config}
