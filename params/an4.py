"""AN4: 42 minutes of spelled names, numbers and dates."""

from asrkit import registry
from asrkit.core import Recipe, TrainParams
from asrkit.corpus import An4
from asrkit.inputs import LogMel, SpecAugment, SpeechInput, Waveform, Words
from asrkit.layers import Chunks
from asrkit.layers import Conformer as ConformerEncoder
from asrkit.layers import Wav2Vec2 as Wav2Vec2Encoder
from asrkit.tasks.asr import AsrTask, CtcHead, Search, TransducerHead, TransformerHead


@registry.RegisterSingleTaskModel
class Conformer(Recipe):
    """A small CTC model with whole words as tokens, for a quarter of an hour on a CPU."""

    def Task(self) -> AsrTask.Params:
        return AsrTask.Params(
            encoder=ConformerEncoder.Params(
                dim=96,
                num_blocks=3,
                attention_reach=8,
                kernel_size=9,
                feed_forward_ratio=2,
                subsampling_channels=32,
                residual_convolutions=3,
                convolution_first=True,
            )
        )

    def Input(self) -> SpeechInput.Params:
        return SpeechInput.Params(
            frontend=LogMel.Params(num_bins=40),
            tokenizer=Words.Params(),
            spec_augment=SpecAugment.Params(
                freq_mask_max_bins=10,
                time_mask_count=30,
                time_masks_per_frame=0.03,
                time_mask_max_frames=8,
                time_mask_max_ratio=0.1,
                time_warp_max_frames=10,
                freq_warp_bins=1.2,
                filter_gain=0.12,
            ),
            speeds=(0.85, 0.9, 0.95, 1.0, 1.05, 1.1, 1.15),
            batch_seconds=22,
        )

    def Train(self) -> TrainParams:
        return TrainParams(
            data=An4.Params(split="train"),
            hold_out_share=0.1,
            max_steps=8000,
            learning_rate=4.5e-3,
            warmup_steps=300,
            decay="cosine",
            cosine_steps=8000,
            muon_weights=("encoder.",),
            weight_decay=0.3,
            average_decay=0.999,
            save_interval_steps=1000,
            summary_interval_steps=50,
        )

    def Test(self) -> An4.Params:
        return An4.Params(split="test")


@registry.RegisterSingleTaskModel
class ConformerTransducer(Conformer):
    """The small encoder under a transducer, with auxiliary CTC."""

    def Task(self) -> AsrTask.Params:
        transducer = TransducerHead.Params(dim=96, dropout=0.3)
        heads = {"transducer": transducer, "ctc": CtcHead.Params(weight=0.5)}
        return super().Task().Set(heads=heads, search=Search.Params(beam_size=8))


@registry.RegisterSingleTaskModel
class ConformerAttention(Conformer):
    """The small encoder under a Transformer decoder, trained and searched together with CTC."""

    def Task(self) -> AsrTask.Params:
        attention = TransformerHead.Params(weight=0.3, dim=96, num_blocks=1, feed_forward_ratio=2)
        heads = {"attention": attention, "ctc": CtcHead.Params(weight=0.7)}
        return super().Task().Set(heads=heads, decode_with="attention")


@registry.RegisterSingleTaskModel
class ConformerStreaming(Conformer):
    """The CTC model for live audio, in chunks of 320 ms."""

    def Task(self) -> AsrTask.Params:
        chunks = Chunks.Params(training_sizes=(4, 8, 8, 16), history=8)
        return super().Task().Set(**{"encoder.chunks": chunks})


@registry.RegisterSingleTaskModel
class Wav2Vec2(Conformer):
    """wav2vec2-base, pretrained on LibriSpeech, fine-tuned in a quarter of an hour on a CPU."""

    def Task(self) -> AsrTask.Params:
        return AsrTask.Params(encoder=Wav2Vec2Encoder.Params())

    def Input(self) -> SpeechInput.Params:
        return SpeechInput.Params(
            frontend=Waveform.Params(), spec_augment=None, speeds=(0.9, 1.0, 1.1), batch_seconds=16
        )

    def Train(self) -> TrainParams:
        return TrainParams(
            data=An4.Params(split="train"),
            hold_out_share=0.1,
            init_from="facebook/wav2vec2-base-960h",
            keep_tokens=True,
            # Only the upper six blocks and the head learn, which saves a third of the time.
            freeze=("encoder.[!b]*", "encoder.blocks.[0-5].*"),
            freeze_at_first=("encoder.*",),
            freeze_steps=5,
            max_steps=300,
            learning_rate=2e-4,
            warmup_steps=20,
            decay="cosine",
            cosine_steps=300,
            adam_epsilon=1e-8,
            save_interval_steps=150,
            keep_checkpoints=1,
        )
