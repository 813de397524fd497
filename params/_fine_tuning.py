"""How the recipes for Parakeet and Whisper choose their settings from a corpus and a base."""

import abc
import math
from typing import Any, ClassVar

from asrkit._base.errors import UserError
from asrkit.core import RunParams, TrainParams, TuningRecipe
from asrkit.inputs import (
    HuggingFaceTokenizer,
    LanguageColumn,
    ParakeetLogMel,
    SpecAugment,
    SpeechInput,
    TextNormalizer,
    WhisperLogMel,
)
from asrkit.layers import FastConformer, FastConformerLayout, WhisperEncoder
from asrkit.optimizers import Lora, WeightGroup
from asrkit.tasks.asr import AsrTask, TdtHead, WhisperPacking, WhisperTask

from ._own_corpus import OwnCorpus

_CPU_SCORE_SECONDS = 720
_NEW_PIECES = 256  # For a new alphabet: its letters, and then merges of them.


class _Tuning(OwnCorpus, TuningRecipe):
    """The base of the recipes that adapt a strong model by LoRA, and prove that it got better."""

    chosen_keys: ClassVar[tuple[str, ...]] = (
        "train.init_from",
        "task.metric",
        "input.language",
        "input.batch_seconds",
        "train.freeze",
        "train.lora.rank",
        "train.lora.full_weights",
        "train.learning_rate",
        "train.max_steps",
        "train.save_interval_steps",
    )
    _default_base: ClassVar[str]
    _encoder_class: ClassVar[type]

    @abc.abstractmethod
    def _stand_in(self) -> RunParams:
        """Returns the task and the input to show until the base has been read."""

    def _base(self) -> Any:
        """Returns a copy of the Params of the model in train.init_from."""
        base = self.tuning_facts.base or self._stand_in()
        encoder = base.task.Get("encoder").cls
        if not issubclass(encoder, self._encoder_class):
            raise UserError(
                f"train.init_from has a {encoder.__name__}, and this recipe is for a "
                f"{self._encoder_class.__name__}. custom.Parakeet, custom.Whisper and "
                "custom.Wav2Vec2 each take their own family."
            )
        return base.Copy()

    def _is_on_cpu(self) -> bool:
        return self.tuning_facts.device == "CPU"

    def _input(self) -> SpeechInput.Params:
        """Returns an input with the base's features and tokens, and text that those can write."""
        base, facts, tuning = self._base().input, self.corpus_facts, self.tuning_facts
        p = SpeechInput.Params(frontend=base.frontend, tokenizer=base.tokenizer, spec_augment=None)
        p.Set(known_languages=base.known_languages, language=tuning.language)
        if facts.tagged or not (tuning.writes_case and tuning.writes_punctuation):
            p.text = TextNormalizer.Params(drop_tags=facts.tagged, revision=2)
            p.text.Set(
                lowercase=not tuning.writes_case, strip_punctuation=not tuning.writes_punctuation
            )
        return p.Set(max_seconds=base.max_seconds)

    def _training(self, epochs: float, lora: Lora.Params) -> TrainParams:
        """Returns a LoRA run of about that many epochs, with step 0 and an early stop."""
        scorings = 3 if self._is_on_cpu() else 10
        interval = max(round(self._steps(epochs, 40, 0) / scorings), 1)
        p = TrainParams(init_from=self._default_base, keep_tokens=True, keep_style=True)
        p.Set(cut_long_rows=True, round_frozen=True)
        p.Set(lora=lora, learning_rate=1e-3)
        p.Set(decay="cosine", clip_norm=1.0, save_interval_steps=interval, keep_checkpoints=1)
        p.Set(score_start=True, score_normalized=True, score_loss=False)
        p.Set(score_seconds=_CPU_SCORE_SECONDS if self._is_on_cpu() else None)
        p.Set(early_stop_steps=interval * math.ceil(scorings / 2))
        return self._on_corpus(p, interval * scorings, 0.08)

    def _epochs(self, at_three_hours: float) -> float:
        """Returns the length of the run, in which more speech is heard fewer times."""
        return min(max(at_three_hours * math.sqrt(3 / self.corpus_facts.hours), 1), 12)

    def _seconds(self, p: RunParams) -> tuple[float, float]:
        """Returns the seconds of speech that a run trains on, and that it decodes from Dev."""
        scorings = p.train.max_steps / p.train.save_interval_steps + 1
        dev = min(p.train.score_seconds or math.inf, 360 * self.corpus_facts.hours)
        return 0.9 * p.train.max_steps * p.input.batch_seconds, scorings * dev


class ParakeetTuning(_Tuning):
    """The settings of custom.Parakeet."""

    chosen_keys = (*_Tuning.chosen_keys, "input.tokenizer.vocab_size")
    _default_base, _encoder_class = "nvidia/parakeet-tdt-0.6b-v3", FastConformer

    def Task(self) -> AsrTask.Params:
        return self._base().task.Set(metric=self._metric())

    def Input(self) -> SpeechInput.Params:
        p, tuning = self._input(), self.tuning_facts
        longest = math.ceil(min(self.corpus_facts.longest_seconds, p.max_seconds) + 0.01)
        p.Set(batch_seconds=max(self._batch_seconds(), longest), micro_batch_seconds=40)
        if not self._is_on_cpu():
            p.Set(spec_augment=SpecAugment.Params(), micro_batch_seconds=60)
        if tuning.new_characters and p.tokenizer:
            p.Set(drop_unknown=True, **{"tokenizer.extend": True})  # Dropped rows are listed.
        if self._has_new_alphabet() and p.tokenizer:
            merges = max(_NEW_PIECES - tuning.new_characters, 0) * (tuning.unspelled_share > 0.5)
            p.tokenizer.Set(
                vocab_size=p.tokenizer.Get("vocab_size") + tuning.new_characters + merges
            )
        return p

    def Train(self) -> TrainParams:
        is_foreign = self.tuning_facts.unspelled_share > 0.5
        epochs = self._epochs(1.4 if self._is_on_cpu() else 5) * (3 if is_foreign else 1)
        # NVIDIA's matrices have values near 0.5, twenty times the usual, and need larger changes.
        p = self._training(epochs, Lora.Params(rank=8, alpha=128))
        if self._has_new_alphabet():
            p.Set(keep_style=not is_foreign, **{"lora.full_weights": ("heads.*",)})
        if frozen := self._frozen_blocks():
            p.Set(freeze=("encoder.subsampling.*", *_first_blocks(frozen)), cache_gigabytes=4)
        return p

    def count_operations(self, p: RunParams) -> float:
        layout, (trained, scored) = self._layout(), self._seconds(p)
        block = 12.5 * 2 * (7 * layout.dim**2 + 4 * layout.dim * layout.feed_forward_dim)
        whole, upper = (
            block * layout.num_blocks,
            block * (layout.num_blocks - self._frozen_blocks()),
        )
        rounded = whole * 3600 * self.corpus_facts.hours + 2.2 * upper * trained
        return whole * scored + rounded / (1.5 if p.train.round_frozen else 1)

    def _stand_in(self) -> RunParams:
        task = AsrTask.Params(encoder=FastConformer.Params(), heads={"tdt": TdtHead.Params()})
        tokenizer = HuggingFaceTokenizer.Params(vocab_size=8193, blank_id=8192, unknown_id=0)
        input = SpeechInput.Params(frontend=ParakeetLogMel.Params(), tokenizer=tokenizer)
        return RunParams(task=task, input=input)

    def _layout(self) -> Any:
        return self._base().task.encoder.layout or FastConformerLayout.Params()

    def _frozen_blocks(self) -> int:
        return self._layout().num_blocks // 3 if self._is_on_cpu() else 0

    def _has_new_alphabet(self) -> bool:
        """Returns whether to add tokens. A few stray characters cost only their utterances."""
        return self.tuning_facts.unspelled_share > 0.01

    def _batch_seconds(self) -> int:
        alone = 40 * math.sqrt(max(self.corpus_facts.hours / 3, 1))
        return round(max(min(alone, 600), 20 * self.tuning_facts.replicas))


class WhisperTuning(_Tuning):
    """The settings of custom.Whisper."""

    chosen_keys = (*_Tuning.chosen_keys, "input.columns.language.source")
    needs_language = True
    _default_base, _encoder_class = "openai/whisper-small", WhisperEncoder

    def Task(self) -> WhisperTask.Params:
        p = self._base().task.Set(metric=self._metric(), packing=WhisperPacking.Params())
        if self._has_language_column():
            p.packing.language_column = "language"
        return p

    def Input(self) -> SpeechInput.Params:
        p = self._input().Set(batch_seconds=self._batch_seconds())
        fits_slowed = self.corpus_facts.longest_seconds < 0.9 * p.max_seconds - 0.01
        p.speeds = (0.9, 1.0, 1.1) if fits_slowed else (1.0, 1.1)
        p.micro_batch_seconds = 30 if self._is_on_cpu() else 120
        if self._has_language_column():
            column = LanguageColumn.Params(known=p.known_languages)
            p.columns = {"language": column.Set(source=self.tuning_facts.language_column)}
        return p

    def Train(self) -> TrainParams:
        p = self._training(self._epochs(2), Lora.Params(rank=16, alpha=32, merged_share=0.9))
        # Both keep its other languages: the encoder's changes cost them most, and the decay, which
        # comes to the same in a run of any length, takes back what the corpus does not need.
        encoder = WeightGroup.Params(weights=("encoder.*",), relative_rate=0.6)
        return p.Set(groups={"encoder": encoder}, weight_decay=float(f"{800 / p.max_steps:.2g}"))

    def count_operations(self, p: RunParams) -> float:
        encoder, (trained, scored) = self._base().task.encoder, self._seconds(p)
        frames, dim = encoder.window_frames / 2, encoder.dim
        block = 2 * frames * dim * (6 * dim + 2 * encoder.feed_forward_dim + 2 * frames)
        return encoder.num_blocks * block * (3.5 * trained / 30 + scored / 4)

    def _stand_in(self) -> RunParams:
        input = SpeechInput.Params(frontend=WhisperLogMel.Params(), max_seconds=30)
        return RunParams(
            task=WhisperTask.Params(), input=input.Set(tokenizer=HuggingFaceTokenizer.Params())
        )

    def _has_language_column(self) -> bool:
        return bool(self.tuning_facts.language_column)

    def _batch_seconds(self) -> int:
        """Returns a whole number of windows."""
        alone = min(2 * math.sqrt(self.corpus_facts.hours / 3), 32)
        return 30 * max(round(alone), 2 * self.tuning_facts.replicas)


def _first_blocks(count: int) -> list[str]:
    """Returns patterns for the weights of an encoder's first blocks."""
    tens, rest = divmod(count, 10)
    numbers = [f"{ten or ''}?" for ten in range(tens)] + [f"{tens or ''}[0-{rest - 1}]"] * (
        rest > 0
    )
    return [f"encoder.blocks.{each}.*" for each in numbers]
