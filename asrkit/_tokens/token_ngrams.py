"""A language model of the training transcripts' tokens, which an input keeps among its assets."""

import itertools
import logging
from collections.abc import Iterable, Iterator

from asrkit.core import Assets, TokenNgrams, Vocabulary, _assets
from asrkit.ops._ngram_estimation import estimate
from asrkit.ops._search import ArpaWriter

_log = logging.getLogger(__name__)

FILE = "token_ngrams.json"
_BLOCK_TEXTS = 1000


def fit_token_ngrams(vocabulary: Vocabulary, texts: Iterable[str], order: int) -> Assets:
    """Returns the asset: a Kneser-Ney model whose words are ids, and the token of each id."""
    writer = ArpaWriter(estimate(_sentences(vocabulary, iter(texts)), [0] * order))
    arpa = b"".join(iter(writer.next, b"")).decode()
    return {FILE: _assets.dump(tokens=_names(vocabulary), arpa=arpa)}


def load_token_ngrams(vocabulary: Vocabulary, assets: Assets) -> TokenNgrams | None:
    """Returns the model in the assets, for a vocabulary that may be a starting model's."""
    counted, arpa = _assets.load_keys(assets, FILE, {"tokens": None, "arpa": None})
    names = _names(vocabulary)
    if not set(counted) <= set(names):
        _log.warning("%s is not used: this model keeps other tokens than those counted", FILE)
        return None
    words = {name: str(id) for id, name in enumerate(counted)}
    return TokenNgrams(arpa, [words.get(name, "<unk>") for name in names])


def _names(vocabulary: Vocabulary) -> list[str]:
    return [each.hex() for each in vocabulary.token_bytes()]


def _sentences(vocabulary: Vocabulary, texts: Iterator[str]) -> Iterator[str]:
    while block := list(itertools.islice(texts, _BLOCK_TEXTS)):
        yield from (
            " ".join(map(str, ids)) for ids in vocabulary.encode_texts(block).to_list() if ids
        )
