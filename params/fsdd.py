"""The Free Spoken Digit Dataset: 3,000 clips of single digits from six speakers, at 8 kHz."""

from asrkit import registry
from asrkit.core import Recipe, TrainParams
from asrkit.corpus import Fsdd
from asrkit.inputs import Labels, LogMel, SpecAugment, SpeechInput
from asrkit.layers import Conformer
from asrkit.tasks.classify import ClassifierTask


@registry.RegisterSingleTaskModel
class Classifier(Recipe):
    """A small Conformer that spots the ten digits, for a few minutes on a CPU."""

    def Task(self) -> ClassifierTask.Params:
        return ClassifierTask.Params(
            encoder=Conformer.Params(
                dim=96,
                num_blocks=2,
                kernel_size=9,
                feed_forward_ratio=2,
                subsampling_channels=32,
                residual_convolutions=2,
                convolution_first=True,
            )
        )

    def Input(self) -> SpeechInput.Params:
        return SpeechInput.Params(
            frontend=LogMel.Params(sample_rate=8000, num_bins=40, energy_floor=1.0),
            tokenizer=Labels.Params(),
            spec_augment=SpecAugment.Params(
                freq_mask_max_bins=7,
                time_mask_count=2,
                time_mask_max_ratio=0.15,
                time_warp_max_frames=4,
                freq_warp_bins=0.8,
                filter_gain=0.12,
            ),
            speeds=(0.9, 0.95, 1.0, 1.05, 1.1),
            pad_seconds=0.3,
            length_jitter=0.5,
            batch_seconds=24,
        )

    def Train(self) -> TrainParams:
        return TrainParams(
            data=Fsdd.Params(split="train"),
            hold_out="utterances",
            hold_out_share=0.1,
            max_steps=4000,
            learning_rate=3e-3,
            warmup_steps=200,
            decay="cosine",
            cosine_steps=4000,
            muon_weights=("encoder.",),
            weight_decay=0.3,
            average_decay=0.998,
            save_interval_steps=1000,
            summary_interval_steps=50,
        )

    def Test(self) -> Fsdd.Params:
        return Fsdd.Params(split="test")
