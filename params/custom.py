"""Your own corpus, in any format of docs/corpora.md. The settings follow from its size."""

import math

from asrkit import registry
from asrkit.core import Recipe, TrainParams
from asrkit.corpus import Corpus
from asrkit.inputs import (
    Characters,
    LingvoLogMel,
    LogMel,
    SentencePieces,
    SpecAugment,
    SpeechInput,
    TextNormalizer,
    Tokenizer,
    Words,
)
from asrkit.layers import Conformer as ConformerEncoder
from asrkit.tasks.asr import AsrTask

_SMALL_HOURS, _LARGE_HOURS = 5, 100
_DEV_HOURS, _DEV_SPEAKERS = 2, 5  # More would only take longer to score.


@registry.RegisterSingleTaskModel
class Conformer(Recipe):
    """A CTC model for --data_dir. It picks its size, tokens, Dev set and schedule, and says so."""

    _chosen_keys = (
        "task.encoder.dim",
        "task.encoder.num_blocks",
        "task.metric",
        "input.frontend",
        "input.frontend.sample_rate",
        "input.text",
        "input.text.lowercase",
        "input.tokenizer",
        "input.tokenizer.vocab_size",
        "input.batch_seconds",
        "train.warmup_steps",
        "train.max_steps",
    )

    def Task(self) -> AsrTask.Params:
        encoder = ConformerEncoder.Params(convolution_first=True)
        if self._facts.hours < _SMALL_HOURS:
            encoder.Set(dim=96, num_blocks=3, attention_reach=8, kernel_size=9)
            encoder.Set(feed_forward_ratio=2, subsampling_channels=32, residual_convolutions=3)
        elif self._facts.hours < _LARGE_HOURS:
            encoder.Set(dim=144, num_blocks=8, kernel_size=15, subsampling_channels=64)
        return AsrTask.Params(encoder=encoder, metric="cer" if self._facts.unspaced else "wer")

    def Input(self) -> SpeechInput.Params:
        facts = self._facts
        p = SpeechInput.Params(tokenizer=self._tokenizer(), speeds=(0.9, 1.0, 1.1))
        p.frontend = LogMel.Params(
            sample_rate=8000 if facts.sample_rate <= 8000 else 16000,
            num_bins=40 if facts.hours < _SMALL_HOURS or facts.sample_rate <= 8000 else 80,
        )
        if facts.hours < _SMALL_HOURS:
            p.speeds = (0.85, 0.9, 0.95, 1.0, 1.05, 1.1, 1.15)
            p.spec_augment = SpecAugment.Params(
                freq_mask_max_bins=10,
                time_mask_count=100,
                time_masks_per_frame=0.03,
                time_mask_max_frames=8,
                time_mask_max_ratio=0.1,
                time_warp_max_frames=10,
                freq_warp_bins=1.2,
                filter_gain=0.12,
            )
        elif facts.sample_rate <= 8000:
            p.spec_augment = SpecAugment.Params(freq_mask_max_bins=13)
        if facts.has_features:
            p.Set(frontend=LingvoLogMel.Params(), speeds=(1.0,))
        if facts.mixed_case or facts.punctuated:
            p.text = TextNormalizer.Params(lowercase=facts.mixed_case)
        longest = min(facts.longest_seconds / min(p.speeds), p.max_seconds)
        return p.Set(batch_seconds=max(self._batch_seconds(), math.ceil(longest + 0.01)))

    def Train(self) -> TrainParams:
        hours = self._facts.hours
        epochs = max(80 / max(hours / _SMALL_HOURS, 1) ** 0.2, 20)
        steps = int(round(max(epochs * hours * 3600 / self._batch_seconds(), 4000), -3))
        # With few speakers, losing one costs too much, and one voice makes a poor Dev set.
        by_speaker = self._facts.speakers >= 10
        share = max(_DEV_HOURS / hours, _DEV_SPEAKERS / self._facts.speakers if by_speaker else 0)
        return TrainParams(
            data=Corpus.Params(split="train"),
            hold_out="speakers" if by_speaker else "utterances",
            hold_out_share=float(f"{min(0.1, share):.2g}"),
            max_steps=steps,
            learning_rate=4.5e-3 if hours < _SMALL_HOURS else 1e-3,
            warmup_steps=min(steps * (3 if hours < _SMALL_HOURS else 8) // 100, 10_000),
            decay="cosine",
            cosine_steps=steps,
            muon_weights=("encoder.",) if hours < _SMALL_HOURS else (),
            weight_decay=0.3 if hours < _SMALL_HOURS else 0.01,
            average_decay=0.999,
            save_interval_steps=1000,
            summary_interval_steps=50,
        )

    def Dev(self) -> Corpus.Params:
        return Corpus.Params(split="dev")

    def Test(self) -> Corpus.Params:
        return Corpus.Params(split="test")

    def _batch_seconds(self) -> int:
        return round(min(22 * math.sqrt(max(self._facts.hours, 1)), 1000))

    def _tokenizer(self) -> Tokenizer.Params:
        facts = self._facts
        if facts.unspaced or facts.characters > 200:  # Such characters are syllables or words.
            return Characters.Params()
        if facts.words <= 1000 and facts.new_word_rate < 0.005:
            return Words.Params()
        # CTC has 25 frames a second, and needs some to spare for speed perturbation and repeats.
        if facts.hours < _SMALL_HOURS and facts.characters_per_second < 19:
            return Characters.Params()
        pieces = 64 if facts.hours < _SMALL_HOURS else 256 if facts.hours < _LARGE_HOURS else 1024
        return SentencePieces.Params(vocab_size=max(pieces, 2 * facts.characters))
