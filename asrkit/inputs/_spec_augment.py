"""SpecAugment: random masks and warps of the features."""

import tensorflow as tf

from asrkit import ops
from asrkit.core import Padded
from asrkit.hyperparams import Define
from asrkit.hyperparams._tree import declared_keys
from asrkit.inputs._augmentation import Augmentation


class SpecAugment(Augmentation):
    """Masks and warps features in training. The defaults are the Conformer paper's."""

    class Params(Augmentation.Params):
        freq_mask_count: int = Define(2, "The number of frequency masks.", at_least=0)
        freq_mask_max_bins: int = Define(27, "The widest frequency mask, in bins.", at_least=0)
        time_mask_count: int = Define(10, "The number of time masks.", at_least=0)
        time_mask_max_frames: int | None = Define(
            None, "The widest time mask, in frames. None sets no limit.", at_least=0
        )
        time_mask_max_ratio: float = Define(
            0.05, "The widest time mask, as a share of the utterance.", at_least=0, at_most=1
        )
        time_masks_per_frame: float = Define(
            0.0,
            "Above 0, the time masks for each frame of an utterance, up to time_mask_count in all.",
            at_least=0,
            at_most=1,
        )
        time_warp_max_frames: int = Define(
            0, "The farthest that warping moves a frame in time.", at_least=0
        )
        freq_warp_bins: float = Define(
            0.0,
            "About the farthest that warping moves a bin, to imitate another voice.",
            at_least=0,
            at_most=4096,
        )
        filter_gain: float = Define(
            0.0,
            "The size of a random smooth filter over the bins, in standard deviations.",
            at_least=0,
            at_most=100,
        )

    applies_to = "features"

    def __call__(self, features: Padded, seeds: tf.Tensor) -> Padded:
        """Augments [batch, time, bins], with an integer seed for each row."""
        settings = {key: self.p.Get(key) for key in declared_keys(SpecAugment.Params)}
        return ops.spec_augment(features, seeds, **settings)
