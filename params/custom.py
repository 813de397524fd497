"""Your own corpus, in any format of docs/corpora.md. The settings follow from its size."""

from typing import Any, cast

from asrkit import registry
from asrkit.core import RunParams, TrainParams
from asrkit.inputs import (
    Characters,
    KeywordInput,
    LingvoLogMel,
    LogMel,
    SentencePieces,
    SpecAugment,
    SpeechInput,
    TextNormalizer,
    Tokenizer,
    Waveform,
    Words,
)
from asrkit.layers import Chunks
from asrkit.layers import Conformer as ConformerEncoder
from asrkit.layers import Wav2Vec2 as Wav2Vec2Encoder
from asrkit.tasks.asr import AsrTask, CtcHead, Search, TeacherLabels
from asrkit.tasks.classify import ClassifierTask, KeywordTask
from asrkit.tasks.pretrain import BestRqTask

from . import an4, fsdd, librispeech
from ._fine_tuning import ParakeetTuning, WhisperTuning
from ._own_corpus import OwnCorpus

_SMALL_HOURS, _MINI_HOURS, _LARGE_HOURS = 5, 20, 100
_FAST_CHARACTERS_PER_SECOND = 25  # At that, characters fill nearly all of Mini's frames.
_CLIP_SECONDS = 10
_MARKS = 32  # Room for punctuation among the tokens.


@registry.RegisterSingleTaskModel
class Conformer(OwnCorpus):
    """A CTC model for --data_dir. It picks its size, tokens, Dev set and schedule, and says so."""

    chosen_keys = (
        "task.encoder.dim",
        "task.encoder.num_blocks",
        "task.metric",
        "input.frontend",
        "input.frontend.sample_rate",
        "input.frontend.frame_step_ms",
        "input.normalization",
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
        p = AsrTask.Params(encoder=ConformerEncoder.Params(convolution_first=True))
        if small := self._small_recipe():
            p = small.Task()
            if self._follows_mini() and self._has_large_alphabet():
                _with_plain_ctc(p).encoder.Set(upsampling=1)
        elif self.corpus_facts.hours < _LARGE_HOURS:
            p.encoder.Set(dim=144, num_blocks=8, kernel_size=15, subsampling_channels=64)
        if not small and self.corpus_facts.choices_revision > 1:
            p.intermediate_blocks = (p.Get("encoder.num_blocks") // 2,)
        return p.Set(metric=self._metric())

    def Input(self) -> SpeechInput.Params:
        facts, small = self.corpus_facts, self._small_recipe()
        p = SpeechInput.Params(tokenizer=self._tokenizer(), speeds=(0.9, 1.0, 1.1))
        p.frontend = LogMel.Params(
            sample_rate=8000 if facts.sample_rate <= 8000 else 16000,
            num_bins=40 if small or facts.sample_rate <= 8000 else 80,
        )
        if small:
            tuned = small.Input().Set(**{"spec_augment.time_mask_count": 100})
            p.Set(speeds=tuned.speeds, spec_augment=tuned.spec_augment)
        elif facts.sample_rate <= 8000:
            p.spec_augment = SpecAugment.Params(freq_mask_max_bins=13)
        if self._follows_mini():
            p.micro_batch_seconds = tuned.micro_batch_seconds
            p.token_ngram_order = 0 if self._has_large_alphabet() else tuned.token_ngram_order
        if self._has_mini_features():
            p.normalization = "utterance"
            is_fast = facts.characters_per_second >= _FAST_CHARACTERS_PER_SECOND
            if not (is_fast or self._has_large_alphabet()):
                p.frontend.Set(frame_step_ms=tuned.Get("frontend.frame_step_ms"))
        if facts.has_features:
            p.Set(frontend=LingvoLogMel.Params(), speeds=(1.0,))
        return self._for_speech(p)

    def Train(self) -> TrainParams:
        p, hours = an4.Conformer().Train(), self.corpus_facts.hours
        if self._follows_mini():
            tuned = librispeech.Mini().Train()
            p.Set(learning_rate=tuned.learning_rate, weight_decay=tuned.weight_decay)
            p.Set(average_decay=tuned.average_decay)
            p.Set(parallel_micro_batches=tuned.parallel_micro_batches)
            return self._on_corpus(p, self._steps(40, 4000, -3), 0.02)
        steps = self._steps(max(80 / max(hours / _SMALL_HOURS, 1) ** 0.2, 20), 4000, -3)
        if hours < _SMALL_HOURS:
            return self._on_corpus(p, steps, 0.03)
        p.Set(learning_rate=1e-3, muon_weights=(), weight_decay=0.01)
        return self._on_corpus(p, steps, 0.08)

    def revised_choices(self, p: RunParams) -> dict[str, Any]:
        """Gives up those of Mini's settings that another encoder or head cannot have."""
        mini, task, input = librispeech.Mini(), cast(Any, p.task), cast(Any, p.input)
        encoder, revised = getattr(task, "encoder", None), dict[str, Any]()
        is_conformer = isinstance(encoder, ConformerEncoder.Params)
        blocks = Conformer.Task(self).intermediate_blocks
        if blocks and getattr(task, "intermediate_blocks", None) == blocks:
            has_ctc = any(isinstance(each, CtcHead.Params) for each in task.heads.values())
            if not (has_ctc and is_conformer and task.encoder.num_blocks > max(blocks)):
                revised["task.intermediate_blocks"] = ()
        if not (self._has_mini_features() and isinstance(input, SpeechInput.Params)):
            return revised
        is_log_mel = isinstance(input.frontend, LogMel.Params)
        may_stream = getattr(encoder, "chunks", not is_conformer)
        if input.normalization == "utterance" and (may_stream or not is_log_mel):
            revised["input.normalization"] = "global"
        has_room = is_conformer and task.encoder.subsampling <= 2 * task.encoder.upsampling
        step = "frontend.frame_step_ms"
        if is_log_mel and input.Get(step) == mini.Input().Get(step) and not has_room:
            revised[f"input.{step}"] = LogMel.Params().frame_step_ms
        return revised

    def _small_recipe(self) -> an4.Conformer | librispeech.Mini | None:
        """Returns the recipe that was tuned on a corpus like this one, unless it is too large."""
        if self._follows_mini():
            return librispeech.Mini()
        return an4.Conformer() if self.corpus_facts.hours < _SMALL_HOURS else None

    def _follows_mini(self) -> bool:
        facts = self.corpus_facts
        is_open = not (facts.words and self._has_closed_vocabulary())  # Or it has no text.
        return facts.choices_revision > 1 and facts.hours < _MINI_HOURS and is_open

    def _has_mini_features(self) -> bool:
        """Further tasks must all have the same features, so they keep to the usual ones."""
        is_alone = not hasattr(self, "OtherTasks")
        return self._follows_mini() and is_alone and not self.corpus_facts.has_features

    def _has_large_alphabet(self) -> bool:
        """Such characters are syllables or words."""
        return self.corpus_facts.unspaced or self.corpus_facts.characters > 200

    def _has_closed_vocabulary(self) -> bool:
        return self.corpus_facts.words <= 1000 and self.corpus_facts.new_word_rate < 0.005

    def _batch_seconds(self) -> int:
        return round(super()._batch_seconds() * (2.4 if self._follows_mini() else 1))

    def _tokenizer(self) -> Tokenizer.Params:
        facts = self.corpus_facts
        if self._has_large_alphabet() or self._follows_mini():
            return Characters.Params()
        if self._has_closed_vocabulary():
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

    def Task(self) -> AsrTask.Params:  # A CRF needs a language model that scores every token.
        return _with_plain_ctc(super().Task())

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
class Pretrain(OwnCorpus):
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
        p = BestRqTask.Params(encoder=self._recogniser().Task().encoder, codebook_size=codes)
        return p.Set(mask_frames=p.mask_frames * p.encoder.Get("upsampling"))

    def Input(self) -> SpeechInput.Params:
        return self._recogniser().Input().Set(tokenizer=None, text=None, spec_augment=None)

    def Train(self) -> TrainParams:
        return self._recogniser().Train()

    def revised_choices(self, p: RunParams) -> dict[str, Any]:
        return self._recogniser().revised_choices(p)

    def _recogniser(self) -> Conformer:
        recipe = Conformer()
        recipe.corpus_facts = self.corpus_facts
        return recipe


@registry.RegisterSingleTaskModel
class Wav2Vec2(OwnCorpus):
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


@registry.RegisterSingleTaskModel
class Parakeet(ParakeetTuning):
    """Fine-tunes Parakeet TDT v3, or the FastConformer in train.init_from, on --data_dir."""


@registry.RegisterSingleTaskModel
class Whisper(WhisperTuning):
    """Fine-tunes whisper-small, or the Whisper in train.init_from, on --data_dir."""


@registry.RegisterSingleTaskModel
class Classifier(OwnCorpus):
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


@registry.RegisterSingleTaskModel
class Keywords(OwnCorpus):
    """Spots the keywords of --data_dir in running audio: every label but `other`."""

    chosen_keys = ("input.frontend.sample_rate", "train.max_steps")

    def Task(self) -> KeywordTask.Params:
        return KeywordTask.Params().Set(**{"frontend.sample_rate": self._rate()})

    def Input(self) -> KeywordInput.Params:
        p = KeywordInput.Params(speeds=(0.85, 0.92, 1.0, 1.08, 1.16))
        # One bucket takes all lengths, so that long recordings can lie behind the keywords.
        p.Set(bucket_upper_bound=(60 * self._rate(),), bucket_batch_limit=(48,))
        p.Set(batch_seconds=240, micro_batch_seconds=240)
        return p.Set(**{"frontend.sample_rate": self._rate()})

    def Train(self) -> TrainParams:
        steps = int(round(min(2000 * max(self.corpus_facts.hours / 4, 1) ** 0.5, 10_000), -3))
        hidden = "subsampling.", "convolutions.", "feed_forwards.", "mixing."
        return self._on_corpus(fsdd.Classifier().Train().Set(muon_weights=hidden), steps, 0.05)

    def _rate(self) -> int:
        return 8000 if self.corpus_facts.sample_rate <= 8000 else 16000


def _with_plain_ctc(p: AsrTask.Params) -> AsrTask.Params:
    return p.Set(heads={"ctc": CtcHead.Params()}, search=Search.Params())
