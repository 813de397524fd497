"""The demo: strings of synthetic digits that ship with asrkit."""

from asrkit import registry
from asrkit.core import Recipe, TrainParams
from asrkit.corpus import SyntheticDigits
from asrkit.inputs import LogMel, SpecAugment, SpeechInput, Words
from asrkit.layers import BiLstm, Chunks
from asrkit.layers import Conformer as ConformerEncoder
from asrkit.tasks.asr import AsrTask, CtcHead, LstmHead, TdtHead


@registry.RegisterSingleTaskModel
class Conformer(Recipe):
    """A tiny CTC model that learns synthetic digits in about a minute, with no download."""

    def Task(self) -> AsrTask.Params:
        return AsrTask.Params(
            encoder=ConformerEncoder.Params(
                dim=64,
                num_blocks=2,
                kernel_size=9,
                subsampling_channels=16,
                convolution_first=True,
                dropout=0.0,
            )
        )

    def Input(self) -> SpeechInput.Params:
        return SpeechInput.Params(
            frontend=LogMel.Params(num_bins=40, energy_floor=1.0),
            tokenizer=Words.Params(),
            spec_augment=SpecAugment.Params(freq_mask_max_bins=6, time_mask_count=2),
            speeds=(0.9, 1.0, 1.1),
            batch_seconds=24,
        )

    def Train(self) -> TrainParams:
        return TrainParams(
            data=SyntheticDigits.Params(split="train"),
            max_steps=1200,
            learning_rate=3e-3,
            warmup_steps=100,
            decay="cosine",
            cosine_steps=1200,
            weight_decay=0.05,
            average_decay=0.99,
            save_interval_steps=300,
        )

    def Dev(self) -> SyntheticDigits.Params:
        return SyntheticDigits.Params(split="dev")

    def Test(self) -> SyntheticDigits.Params:
        return SyntheticDigits.Params(split="test")


@registry.RegisterSingleTaskModel
class ConformerStreaming(Conformer):
    """The tiny CTC model in chunks, for `asrkit transcribe --stream`."""

    def Task(self) -> AsrTask.Params:
        return super().Task().Set(**{"encoder.chunks": Chunks.Params(history=16)})


@registry.RegisterSingleTaskModel
class ConformerTdt(Conformer):
    """The tiny encoder under a token-and-duration transducer, with auxiliary CTC."""

    def Task(self) -> AsrTask.Params:
        heads = {"tdt": TdtHead.Params(dim=64, sigma=0.02), "ctc": CtcHead.Params(weight=0.3)}
        return super().Task().Set(heads=heads)


@registry.RegisterSingleTaskModel
class Las(Conformer):
    """A tiny Listen, Attend and Spell model."""

    def Task(self) -> AsrTask.Params:
        return AsrTask.Params(
            encoder=BiLstm.Params(dim=64, num_blocks=1, subsampling_channels=16, dropout=0.0),
            heads={
                "attention": LstmHead.Params(dim=64, num_layers=1, attention_dim=32, dropout=0.0)
            },
        )
