"""What the recipes for a user's own corpus share."""

import math

from asrkit.core import AdaptiveRecipe, TrainParams
from asrkit.corpus import Corpus
from asrkit.inputs import (
    SpeechInput,
    TextNormalizer,
)

_DEV_HOURS, _DEV_SPEAKERS = 2, 5  # More would only take longer to score.


class OwnCorpus(AdaptiveRecipe):
    """A recipe on the splits of --data_dir, with a schedule and a batch that suit their size."""

    def Dev(self) -> Corpus.Params:
        return Corpus.Params(split="dev")

    def Test(self) -> Corpus.Params:
        return Corpus.Params(split="test")

    def _on_corpus(self, p: TrainParams, steps: int, warmup_share: float) -> TrainParams:
        """Sets the training set, what is held out of it, and a schedule of this many steps."""
        # With few speakers, losing one costs too much, and one voice makes a poor Dev set.
        hours, speakers = self.corpus_facts.hours, self.corpus_facts.speakers
        share = max(_DEV_HOURS / hours, _DEV_SPEAKERS / speakers if speakers >= 10 else 0)
        return p.Set(
            data=Corpus.Params(split="train"),
            hold_out="speakers" if speakers >= 10 else "utterances",
            hold_out_share=float(f"{min(0.1, share):.2g}"),
            max_steps=steps,
            warmup_steps=min(round(steps * warmup_share), 10_000),
            cosine_steps=steps,
        )

    def _steps(self, epochs: float, least: int, digits: int) -> int:
        """Returns the steps in that many epochs, rounded to `digits` as by `round`."""
        return int(
            round(
                max(epochs * self.corpus_facts.hours * 3600 / self._batch_seconds(), least), digits
            )
        )

    def _batch_seconds(self) -> int:
        return round(min(22 * math.sqrt(max(self.corpus_facts.hours, 1)), 1000))

    def _metric(self) -> str:
        facts = self.corpus_facts
        return "mer" if facts.code_switched else "cer" if facts.unspaced else "wer"

    def _for_speech(self, p: SpeechInput.Params) -> SpeechInput.Params:
        """Sets the text normalisation, and a batch that has room for the longest utterance."""
        facts = self.corpus_facts
        if facts.mixed_case or facts.punctuated or facts.tagged:
            p.text = TextNormalizer.Params(lowercase=facts.mixed_case, drop_tags=facts.tagged)
            p.text.Set(revision=facts.text_revision)
        longest = min(facts.longest_seconds / min(p.speeds), p.max_seconds)
        return p.Set(batch_seconds=max(self._batch_seconds(), math.ceil(longest + 0.01)))
