"""A tokenizer of phones, and the vocabulary through which a search finds its words."""

import collections
import functools
import logging
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from asrkit._base.errors import UserError
from asrkit._base.file_io import as_path
from asrkit._text.letter_case import case_of
from asrkit._tokens.lexicon_files import cmudict_file, read_lexicon
from asrkit._tokens.tokenizer import Tokenizer
from asrkit._tokens.vocabulary import TokenizerVocabulary
from asrkit.core import Assets, PhoneVocabulary, Pronunciation, SpecialIds, _assets
from asrkit.core._vocabulary import BLANK, RESERVED, UNKNOWN
from asrkit.hyperparams import Define

_log = logging.getLogger(__name__)

_FILE, _MISSING_FILE = "lexicon.json", "missing-words.txt"
_WORD_END = " #"  # After a phone's name, which has no space of its own.
_MOST_NAMED = 10


class Lexicon(Tokenizer):
    """Phones, from a pronunciation lexicon. The last phone of a word is a token of its own.

    Training takes each word's likeliest pronunciation, and the search tries them all.
    """

    class Params(Tokenizer.Params):
        path: str | None = Define(
            None,
            "A file with a word and its phones on each line, as Kaldi's lexicon.txt or "
            "lexiconp.txt. None is CMUdict.",
        )

    special_ids = SpecialIds(BLANK, UNKNOWN)

    def __init__(self, p: Params, assets: Assets) -> None:
        super().__init__(p, assets)
        content = _assets.load(assets, _FILE, "lexicon")
        self.vocabulary, self._counts = content["tokens"], content["counts"]
        self._listed: dict[str, str] = content["words"]  # "PROBABILITY ID ID ...,PROBABILITY ..."
        self._encoded: dict[str, Sequence[int]] = {}

    @classmethod
    def fit_assets(cls, p: Params, texts: Iterable[str]) -> Assets:
        counts = collections.Counter(word for text in texts for word in text.split())
        path, in_case = as_path(p.path) if p.path else cmudict_file(), case_of(counts)
        words = collections.defaultdict[str, dict[tuple[str, ...], float]](dict)
        for word, (*first, last), probability in read_lexicon(path):
            words[in_case(word)].setdefault((*first, last + _WORD_END), probability)
        missing = {word: count for word, count in counts.most_common() if word not in words}
        _report_missing(missing, counts.total(), str(path))
        tokens = [*RESERVED, *sorted({x for each in words.values() for way in each for x in way})]
        ids = {token: str(id) for id, token in enumerate(tokens)}
        listed = {
            word: ",".join(
                " ".join([f"{ways[way]:g}", *map(ids.__getitem__, way)])
                for way in sorted(ways, key=ways.__getitem__, reverse=True)
            )
            for word, ways in words.items()
        }
        known = {word: count for word, count in counts.items() if word in words}
        return {
            _FILE: _assets.dump(lexicon={"tokens": tokens, "counts": known, "words": listed}),
            _MISSING_FILE: "".join(f"{word} {n}\n" for word, n in missing.items()).encode(),
        }

    def pronunciations(self, word: str) -> list[Pronunciation]:
        """Returns the ways to say a word, the likeliest first. An unknown word has none."""
        ways = (each.split() for each in self._listed.get(word, "").split(",") if each)
        return [Pronunciation(tuple(map(int, ids)), float(share)) for share, *ids in ways]

    def word_counts(self) -> dict[str, int]:
        """Returns every word of the lexicon, with how often the training set has it."""
        return dict.fromkeys(self._listed, 0) | self._counts

    def encode(self, text: str) -> list[int]:
        return [id for word in text.split() for id in self._likeliest(word)]

    def decode(self, ids: Sequence[int]) -> str:
        """Returns the commonest word for each run of phones, or <unk> if they spell none."""
        words, start = [], 0
        for end, id in enumerate(ids, 1):
            if end == len(ids) or self._listed_bytes[id].endswith(b" "):
                words.append(self._by_phones.get(tuple(ids[start:end]), RESERVED[UNKNOWN]))
                start = end
        return " ".join(words)

    def token_bytes(self) -> list[bytes]:
        # Not the phones' names, some of which would be taken for words or for punctuation.
        phones = list(enumerate(self.vocabulary))[len(RESERVED) :]
        spelled = (f"/p{id}" + " " * name.endswith(_WORD_END) for id, name in phones)
        return [b"", b"/p1 ", *(each.encode() for each in spelled)]

    def _likeliest(self, word: str) -> Sequence[int]:
        if word not in self._encoded:
            ways = self.pronunciations(word)
            self._encoded[word] = ways[0].ids if ways else (UNKNOWN,)
        return self._encoded[word]

    @functools.cached_property
    def _by_phones(self) -> dict[Sequence[int], str]:
        counts = self.word_counts()
        rarest_first = sorted(counts, key=lambda word: -counts[word])[::-1]
        return {way.ids: word for word in rarest_first for way in self.pronunciations(word)}


class LexiconVocabulary(TokenizerVocabulary, PhoneVocabulary):
    """The vocabulary of a Lexicon, whose ids are those that tasks use already."""

    may_respell = True

    def __init__(self, lexicon: Lexicon, *others: Any) -> None:
        super().__init__(lexicon, *others)
        self._lexicon = lexicon
        self._in_written_case = case_of(lexicon._counts, self.language)

    def pronunciations(self, word: str) -> Sequence[Pronunciation]:
        return self._lexicon.pronunciations(word)

    def word_counts(self) -> Mapping[str, int]:
        return self._lexicon.word_counts()


def _report_missing(missing: Mapping[str, int], total: int, path: str) -> None:
    """Names the training words that a lexicon lacks, and refuses one that lacks most."""
    if not missing:
        return
    share = sum(missing.values()) / total
    fact = (
        f"{path} lacks {len(missing):,} of the training set's words, which are {share:.1%} of its "
        f"text: {', '.join(list(missing)[:_MOST_NAMED])}{', ...' * (len(missing) > _MOST_NAMED)}"
    )
    if share > 0.5:
        raise UserError(
            f"{fact}. Is it for this language? input.text removes case and punctuation."
        )
    _log.warning("%s. Each is learned as <unk>, and listed in assets/%s.", fact, _MISSING_FILE)
