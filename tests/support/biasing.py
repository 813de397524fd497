"""The error rates of the LibriSpeech biasing benchmark (Le et al. 2021)."""

import collections
import json
from typing import NamedTuple

from asrkit._scoring.rates import aligned
from asrkit._text.english import whisper_normalize
from asrkit._text.normalization import normalize

NORMALIZERS = {"Whisper's normaliser": whisper_normalize, "case and punctuation only": normalize}


class Listed(NamedTuple):
    text: str
    rare: list  # The rare words of the text.
    hotwords: list  # Those, among about a hundred that are not said.


def read_lists(path):
    rows = (line.split("\t") for line in path.read_text().splitlines())
    return {id: Listed(text, json.loads(rare), json.loads(all)) for id, text, rare, all in rows}


def error_rates(lists, hypotheses, normalizer):
    """Returns WER, and B-WER and U-WER: the rates on rare words and on the others, in percent.

    As in the benchmark's scorer, an insertion counts as rare if it is a rare word of its utterance.
    """
    words, errors = collections.Counter(), collections.Counter()
    for id, hypothesis in hypotheses.items():
        # Whisper's normaliser makes "eden is" of "eden's", and only the first of those is rare.
        rare = {word for each in lists[id].rare for word in normalizer(each).split()[:1]}
        for ref, hyp in aligned(normalizer(lists[id].text), normalizer(hypothesis), False):
            for rate in ("WER", "B-WER" if (ref or hyp) in rare else "U-WER"):
                words[rate] += bool(ref)
                errors[rate] += ref != hyp
    return {rate: 100 * errors[rate] / max(words[rate], 1) for rate in ("WER", "B-WER", "U-WER")}
