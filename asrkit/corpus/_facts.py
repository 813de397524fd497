"""What a recipe may want to know about its training set, before it chooses its Params."""

import collections
import dataclasses
import re
from typing import Self

import numpy as np

from asrkit._text.normalization import normalize
from asrkit._text.tags import TAG, without_tags
from asrkit._text.writing_systems import is_code_switched, is_unspaced
from asrkit.corpus._index import Index, Kind

_SAMPLE_SIZE = 20_000


@dataclasses.dataclass(frozen=True)
class CorpusFacts:
    """Measurements of a training set. The defaults stand in where there is no corpus."""

    hours: float = 100.0
    speakers: int = 250  # 0 unless over 90% of the utterances name their speaker.
    longest_seconds: float = 20.0
    sample_rate: int = 16000  # The highest of any utterance.
    has_features: bool = False  # Whether any rows are Lingvo's features, and not audio.
    unspaced: bool = False  # Whether the script has no spaces between words, as in Chinese.
    mixed_case: bool = False
    punctuated: bool = False
    # The rest describe the normalised text of at most 20,000 utterances.
    characters: int = 28  # Distinct ones.
    is_a_to_z: bool = True  # Whether those are only a to z, the space and the apostrophe.
    words: int = 30_000  # Distinct ones.
    new_word_rate: float = 0.02  # The share of words that occur once: the chance of a new one.
    characters_per_second: float = 18.0  # The 99th percentile over the utterances.
    # A run from before these were measured gets the defaults, and so keeps its Params.
    tagged: bool = False  # Whether any transcript has a tag like [noise]. The rest leave tags out.
    code_switched: bool = False  # Whether Chinese or Japanese is mixed with words in letters.
    text_revision: int = 1  # Of the rules by which the text was normalised.
    choices_revision: int = 1  # Of the rules by which the `custom` recipes choose their Params.

    @classmethod
    def of(cls, corpus: Index) -> Self:
        """Measures an index that has no bad rows."""
        sample = corpus.take(np.arange(0, len(corpus), len(corpus) // _SAMPLE_SIZE + 1))
        written = list(map(without_tags, sample.texts))
        texts = [normalize(text) for text in written]
        joined = " ".join(written)
        words = collections.Counter(word for text in texts for word in text.split())
        names, codes = corpus.speakers.coded()
        unnamed = np.mean(codes == names.index("")) if "" in names else 0
        speeds = np.array([len(text) for text in texts]) / sample.seconds
        audio = ~corpus.has(Kind.FEATURES)
        return cls(
            hours=float(corpus.seconds.sum() / 3600),
            speakers=len(set(names) - {""}) if unnamed < 0.1 else 0,
            longest_seconds=float(corpus.seconds.max()),
            sample_rate=int(corpus.sample_rates[audio].max(initial=0)) or 16000,
            has_features=not audio.all(),
            unspaced=is_unspaced(texts),
            mixed_case=joined not in (joined.lower(), joined.upper()),
            punctuated=any(normalize(text, lowercase=False) != text for text in written),
            characters=len(set("".join(texts))),
            is_a_to_z=not re.search("[^a-z' ]", "".join(texts)),
            words=len(words),
            new_word_rate=sum(count == 1 for count in words.values()) / max(words.total(), 1),
            characters_per_second=float(np.quantile(speeds, 0.99)),
            tagged=any(map(TAG.search, corpus.texts)),
            code_switched=is_code_switched(texts),
            text_revision=2,
            choices_revision=2,
        )
