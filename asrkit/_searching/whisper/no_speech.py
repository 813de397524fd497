"""Judges from Whisper's own probabilities whether its text is of speech, or is made up."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from asrkit._searching.whisper.rules import Logits, log_sum
from asrkit._searching.whisper.tokens import END
from asrkit._searching.whisper.windows import Decoded, Request, Window, WindowDecoder
from asrkit.core import FeatureExtractor, Vocabulary
from asrkit.core._features import batch_for

_MOST_TOKENS = 48  # That are read again.
_CAPTION_MARKS = ("[", "(", "*", "\N{EIGHTH NOTE}", "\N{BEAMED EIGHTH NOTES}")


class Evidence(NamedTuple):
    """What Whisper says of a window and of the text that it wrote for it, without any prompt."""

    no_speech: float  # The probability of <|nospeech|>. Fine-tunes and turbo leave it near 0.
    language: float  # That of the likeliest language.
    caption: float  # That the text would open as "[Music]" or "(dog barks)" does, if it might.
    gain: float  # How much likelier the text is than over silence, in nats.
    end: float = 0  # That it would end before the first token, which a search does not let it.
    end_over_silence: float = 0  # The same. It is under 0.01 unless a fine-tune has taught it.

    def is_speech(self) -> bool:
        if self.gain >= 25:  # What Whisper makes up, it would nearly as soon write over silence.
            return True
        if self.caption >= 0.2:
            return False
        if self.language >= 0.9:  # Even with much `no_speech`, as a single short word often has.
            return True
        if self.end_over_silence >= 0.5:  # Such teaching also raises `no_speech` on short speech.
            return self.gain >= 6 and self.end < 0.01
        return self.gain >= 6 and (self.no_speech < 0.3 or self.language >= 0.65)


class SpeechJudge:
    """Tells a transcript from text that was written over silence, noise or music."""

    def __init__(
        self, decoder: WindowDecoder, vocabulary: Vocabulary, extractor: FeatureExtractor
    ) -> None:
        self._decoder, self._vocabulary, self._extractor = decoder, vocabulary, extractor

    def is_speech(self, request: Request, decoded: Decoded, ids: Sequence[int]) -> bool:
        """`ids` are those of the best hypothesis, with no repeats. A clear case costs nothing."""
        is_clear = (
            decoded.no_speech_probability < 0.25
            and decoded.language_probability >= 0.9
            and decoded.hypotheses[0].mean_log_prob > -0.8
            and len(ids) > 6
            and not request.prompt  # Over noise, Whisper copies it with confidence.
        )
        return is_clear or self.evidence(request, ids, decoded.language).is_speech()

    def evidence(self, request: Request, ids: Sequence[int], language: str | None) -> Evidence:
        ids, tokens = ids[:_MOST_TOKENS], self._decoder.tokens
        heard, silent = (
            self._decoder.read(window, ids, language, request.task)
            for window in (request.window, self._silence)
        )
        start = heard[0]
        no_speech = _probability(start, [tokens.p.no_speech] if tokens.p.no_speech else [])
        likeliest = 1 - no_speech / 2  # A .en model has no languages. This is about what they give.
        if len(languages := start[list(tokens.languages.values())]):
            likeliest = _probability(languages, [int(languages.argmax())])
        return Evidence(
            no_speech=no_speech,
            language=likeliest,
            caption=_probability(heard[1], self._caption_ids),
            end=_probability(heard[1], [END]),
            end_over_silence=_probability(silent[1], [END]),
            gain=self._log_prob(heard[1:], ids) - self._log_prob(silent[1:], ids),
        )

    def _log_prob(self, logits: Logits, ids: Sequence[int]) -> float:
        """Returns that of a text, given that it is no caption."""
        logits[:, self._caption_ids] = -np.inf
        pairs = zip(logits, ids, strict=True)
        return sum(float(row[id]) - log_sum(row) for row, id in pairs if np.isfinite(row[id]))

    @functools.cached_property
    def _silence(self) -> Window:
        count = self._extractor.sample_rate // 10
        features = self._extractor(batch_for(self._extractor, [np.zeros(count, np.float32)]))
        return self._decoder.encode(features)[0]

    @functools.cached_property
    def _caption_ids(self) -> list[int]:
        spellings = enumerate(self._vocabulary.spellings())
        return [id for id, each in spellings if each.lstrip().startswith(_CAPTION_MARKS)]


def _probability(logits: Logits, ids: list[int]) -> float:
    return float(np.exp(logits[ids] - log_sum(logits)).sum())
