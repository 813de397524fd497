"""What a recipe may want to know about its training set, before it chooses its Params."""

import collections
import dataclasses
import re
from typing import Self

import numpy as np

from asrkit._text.writing_systems import is_unspaced, normalize
from asrkit.corpus._index import Index, Kind

_SAMPLE = 20_000


@dataclasses.dataclass(frozen=True)
class Facts:
    """The defaults stand in where there is no corpus to look at."""

    hours: float = 100.0
    speakers: int = 250  # 0 unless nearly every utterance has one.
    longest_seconds: float = 20.0
    sample_rate: int = 16000  # The highest.
    has_features: bool = False
    unspaced: bool = False
    mixed_case: bool = False
    punctuated: bool = False
    # The rest describe the normalised text of a sample.
    characters: int = 28
    is_a_to_z: bool = True  # With spaces and apostrophes.
    words: int = 30_000
    new_word_rate: float = 0.02  # The share of words that occur once: the chance of a new one.
    characters_per_second: float = 18.0  # All but the fastest 1% of utterances are slower.

    @classmethod
    def of(cls, corpus: Index) -> Self:
        """`corpus` has usable utterances only."""
        sample = corpus.take(np.arange(0, len(corpus), len(corpus) // _SAMPLE + 1))
        written = list(sample.texts)
        texts = [normalize(text) for text in written]
        joined = " ".join(written).replace("<unk>", "")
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
        )
