"""A byte-level tokenizer that learns merges, with special ids after its other tokens.

cd examples && trainer --model=own_tokenizer.BytePairDigits
"""

import collections
import itertools
import json
from collections.abc import Iterable

from asrkit import registry
from asrkit.core import Assets, SpecialIds
from asrkit.hyperparams import Define
from asrkit.inputs import SpeechInput, Tokenizer
from asrkit.params import demo


class BytePairs(Tokenizer):
    """Ids 0 to 255 are the bytes, so no text is unknown. Each later id joins two earlier ones."""

    class Params(Tokenizer.Params):
        merges: int = Define(100, "The most pairs to join.", at_least=0)

    @classmethod
    def fit_assets(cls, p: Params, texts: Iterable[str]) -> Assets:
        counts = collections.Counter(word for text in texts for word in words_of(text))
        spellings = {word: list(word) for word in counts}
        merges: list[tuple[int, int]] = []
        while len(merges) < p.merges:
            pairs = collections.Counter[tuple[int, int]]()
            for word, ids in spellings.items():
                for pair in itertools.pairwise(ids):
                    pairs[pair] += counts[word]
            if not pairs:
                break
            merges.append(best := pairs.most_common(1)[0][0])
            spellings = {w: merged(ids, best, 255 + len(merges)) for w, ids in spellings.items()}
        return {"merges.json": json.dumps(merges).encode()}

    def __init__(self, p: Params, assets: Assets) -> None:
        super().__init__(p, assets)
        self.merges = [(first, second) for first, second in json.loads(assets["merges.json"])]
        self.special_ids = SpecialIds(blank=256 + len(self.merges), end=257 + len(self.merges))

    def encode(self, text: str) -> list[int]:
        ids = list(b"".join(words_of(text)))
        for id, pair in enumerate(self.merges, 256):
            ids = merged(ids, pair, id)
        return ids

    def token_bytes(self) -> list[bytes]:
        tokens = [bytes([byte]) for byte in range(256)]
        for first, second in self.merges:
            tokens.append(tokens[first] + tokens[second])
        return [*tokens, b"", b""]


def words_of(text: str) -> list[bytes]:
    """Returns each word's UTF-8, with a space before it."""
    return [f" {word}".encode() for word in text.split()]


def merged(ids: list[int], pair: tuple[int, int], new_id: int) -> list[int]:
    """Returns the ids with `new_id` in place of each occurrence of the pair."""
    result: list[int] = []
    for id in ids:
        if result and (result[-1], id) == pair:
            result[-1] = new_id
        else:
            result.append(id)
    return result


@registry.RegisterSingleTaskModel
class BytePairDigits(demo.Conformer):
    """The demo, with this file's tokenizer."""

    def Input(self) -> SpeechInput.Params:
        return super().Input().Set(tokenizer=BytePairs.Params())
