"""Your own corpus, in any format of docs/corpora.md. The settings follow from its size."""

import abc
import math
from typing import Any, ClassVar

from asrkit import registry
from asrkit._base.errors import UserError
from asrkit.core import AdaptiveRecipe, RunParams, TrainParams, TuningRecipe
from asrkit.corpus import Corpus
from asrkit.inputs import (
    Characters,
    HuggingFaceTokenizer,
    LanguageColumn,
    LingvoLogMel,
    LogMel,
    ParakeetLogMel,
    SentencePieces,
    SpecAugment,
    SpeechInput,
    TextNormalizer,
    Tokenizer,
    Waveform,
    WhisperLogMel,
    Words,
)
from asrkit.layers import Chunks, FastConformer, FastConformerLayout, WhisperEncoder
from asrkit.layers import Conformer as ConformerEncoder
from asrkit.layers import Wav2Vec2 as Wav2Vec2Encoder
from asrkit.optimizers import Lora, WeightGroup
from asrkit.tasks.asr import AsrTask, TdtHead, TeacherLabels, WhisperPacking, WhisperTask
from asrkit.tasks.classify import ClassifierTask
from asrkit.tasks.pretrain import BestRqTask

from . import an4, fsdd

_SMALL_HOURS, _LARGE_HOURS = 5, 100
_DEV_HOURS, _DEV_SPEAKERS = 2, 5  # More would only take longer to score.
_CLIP_SECONDS = 10
_CPU_SCORE_SECONDS = 720
_MARKS = 32  # Room for punctuation among the tokens.
_NEW_PIECES = 256  # For a new alphabet: its letters, and then merges of them.


class _OwnCorpus(AdaptiveRecipe):
    """The base of these recipes: the splits of --data_dir, and a schedule and batch to suit it."""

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


@registry.RegisterSingleTaskModel
class Conformer(_OwnCorpus):
    """A CTC model for --data_dir. It picks its size, tokens, Dev set and schedule, and says so."""

    chosen_keys = (
        "task.encoder.dim",
        "task.encoder.num_blocks",
        "task.metric",
        "input.frontend",
        "input.frontend.sample_rate",
        "input.text",
        "input.text.lowercase",
        "input.text.drop_tags",
        "input.tokenizer",
        "input.tokenizer.vocab_size",
        "input.batch_seconds",
        "train.warmup_steps",
        "train.max_steps",
    )

    def Task(self) -> AsrTask.Params:
        encoder = ConformerEncoder.Params(convolution_first=True)
        if self.corpus_facts.hours < _SMALL_HOURS:
            encoder = an4.Conformer().Task().Get("encoder")
        elif self.corpus_facts.hours < _LARGE_HOURS:
            encoder.Set(dim=144, num_blocks=8, kernel_size=15, subsampling_channels=64)
        return AsrTask.Params(encoder=encoder).Set(metric=self._metric())

    def Input(self) -> SpeechInput.Params:
        facts = self.corpus_facts
        p = SpeechInput.Params(tokenizer=self._tokenizer(), speeds=(0.9, 1.0, 1.1))
        p.frontend = LogMel.Params(
            sample_rate=8000 if facts.sample_rate <= 8000 else 16000,
            num_bins=40 if facts.hours < _SMALL_HOURS or facts.sample_rate <= 8000 else 80,
        )
        if facts.hours < _SMALL_HOURS:
            small = an4.Conformer().Input().Set(**{"spec_augment.time_mask_count": 100})
            p.Set(speeds=small.speeds, spec_augment=small.spec_augment)
        elif facts.sample_rate <= 8000:
            p.spec_augment = SpecAugment.Params(freq_mask_max_bins=13)
        if facts.has_features:
            p.Set(frontend=LingvoLogMel.Params(), speeds=(1.0,))
        return self._for_speech(p)

    def Train(self) -> TrainParams:
        p, hours = an4.Conformer().Train(), self.corpus_facts.hours
        steps = self._steps(max(80 / max(hours / _SMALL_HOURS, 1) ** 0.2, 20), 4000, -3)
        if hours < _SMALL_HOURS:
            return self._on_corpus(p, steps, 0.03)
        p.Set(learning_rate=1e-3, muon_weights=(), weight_decay=0.01)
        return self._on_corpus(p, steps, 0.08)

    def _tokenizer(self) -> Tokenizer.Params:
        facts = self.corpus_facts
        if facts.unspaced or facts.characters > 200:  # Such characters are syllables or words.
            return Characters.Params()
        if facts.words <= 1000 and facts.new_word_rate < 0.005:
            return Words.Params()
        # CTC has 25 frames a second, and needs some to spare for speed perturbation and repeats.
        if facts.hours < _SMALL_HOURS and facts.characters_per_second < 19:
            return Characters.Params()
        pieces = 64 if facts.hours < _SMALL_HOURS else 256 if facts.hours < _LARGE_HOURS else 1024
        return SentencePieces.Params(vocab_size=max(pieces, 2 * facts.characters))


@registry.RegisterSingleTaskModel
class Student(Conformer):
    """A streaming model for --data_dir, and for a teacher's labels in train.data.labels."""

    def Task(self) -> AsrTask.Params:
        p = super().Task()
        return p.Set(**{"encoder.chunks": Chunks.Params(history=32)})

    def Train(self) -> TrainParams:
        return super().Train().Set(data=TeacherLabels.Params())


@registry.RegisterSingleTaskModel
class StyledStudent(Student):
    """The same, with the teacher's case and punctuation."""

    def Input(self) -> SpeechInput.Params:
        p, facts = super().Input().Set(text=None), self.corpus_facts
        if facts.tagged:
            p.text = TextNormalizer.Params(lowercase=False, strip_punctuation=False, drop_tags=True)
            p.text.Set(revision=facts.text_revision)
        return p

    def Train(self) -> TrainParams:
        return super().Train().Set(score_normalized=True, **{"data.take_style": True})

    def _tokenizer(self) -> Tokenizer.Params:
        p = super()._tokenizer()
        if isinstance(p, SentencePieces.Params):  # Capitals and marks need tokens of their own.
            return p.Set(vocab_size=p.vocab_size + self.corpus_facts.characters + _MARKS)
        return Characters.Params()


@registry.RegisterSingleTaskModel
class Pretrain(_OwnCorpus):
    """Pre-trains custom.Conformer's encoder by BEST-RQ, on the audio of --data_dir alone."""

    chosen_keys = (
        "task.encoder.dim",
        "task.encoder.num_blocks",
        "task.codebook_size",
        "input.frontend.sample_rate",
        "input.batch_seconds",
        "train.max_steps",
    )

    def Task(self) -> BestRqTask.Params:
        # The output layer has a column for each code, and must not outweigh a small encoder.
        codes = 1024 if self.corpus_facts.hours < _LARGE_HOURS else 8192
        return BestRqTask.Params(encoder=self._recogniser().Task().encoder, codebook_size=codes)

    def Input(self) -> SpeechInput.Params:
        return self._recogniser().Input().Set(tokenizer=None, text=None, spec_augment=None)

    def Train(self) -> TrainParams:
        return self._recogniser().Train()

    def _recogniser(self) -> Conformer:
        recipe = Conformer()
        recipe.corpus_facts = self.corpus_facts
        return recipe


@registry.RegisterSingleTaskModel
class Wav2Vec2(_OwnCorpus):
    """Fine-tunes wav2vec2-base, or the checkpoint in train.init_from, on --data_dir."""

    chosen_keys = (
        "task.metric",
        "input.text",
        "input.text.lowercase",
        "input.text.drop_tags",
        "input.batch_seconds",
        "train.freeze_steps",
        "train.max_steps",
    )

    def Task(self) -> AsrTask.Params:
        return AsrTask.Params(encoder=Wav2Vec2Encoder.Params()).Set(metric=self._metric())

    def Input(self) -> SpeechInput.Params:
        p = SpeechInput.Params(frontend=Waveform.Params(), spec_augment=None)
        return self._for_speech(p.Set(speeds=(0.9, 1.0, 1.1), micro_batch_seconds=30))

    def Train(self) -> TrainParams:
        # Any other character needs a new head, which takes far longer to learn.
        is_known = self.corpus_facts.is_a_to_z
        steps = self._steps(3, 300, -2) if is_known else self._steps(15, 2000, -2)
        p = an4.Wav2Vec2().Train().Set(freeze=("encoder.features.*",), learning_rate=1e-4)
        p.Set(
            freeze_steps=steps // (50 if is_known else 10),
            save_interval_steps=min(steps // 4, 2000),
        )
        return self._on_corpus(p, steps, 0.1)


class _Tuning(_OwnCorpus, TuningRecipe):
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


@registry.RegisterSingleTaskModel
class Parakeet(_Tuning):
    """Fine-tunes Parakeet TDT v3, or the FastConformer in train.init_from, on --data_dir."""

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


@registry.RegisterSingleTaskModel
class Whisper(_Tuning):
    """Fine-tunes whisper-small, or the Whisper in train.init_from, on --data_dir."""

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


@registry.RegisterSingleTaskModel
class Classifier(_OwnCorpus):
    """A classifier for --data_dir: a folder for each label, or a manifest with a label column."""

    chosen_keys = (
        "input.frontend.sample_rate",
        "input.crop_seconds",
        "input.batch_seconds",
        "train.max_steps",
    )

    def Task(self) -> ClassifierTask.Params:
        return fsdd.Classifier().Task()

    def Input(self) -> SpeechInput.Params:
        p, facts = fsdd.Classifier().Input(), self.corpus_facts
        p.frontend.Set(sample_rate=8000 if facts.sample_rate <= 8000 else 16000)
        if facts.longest_seconds > _CLIP_SECONDS:
            p.crop_seconds = _CLIP_SECONDS
        return p.Set(batch_seconds=self._batch_seconds())

    def Train(self) -> TrainParams:
        epochs = max(80 / max(self.corpus_facts.hours, 1) ** 0.4, 10)
        return self._on_corpus(fsdd.Classifier().Train(), self._steps(epochs, 2000, -3), 0.05)
