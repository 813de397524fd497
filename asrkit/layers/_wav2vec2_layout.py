"""The Params that give a wav2vec 2.0 encoder's sizes and structure."""

from typing import Literal

from asrkit.hyperparams import Configurable, Define


class Wav2Vec2Layout(Configurable):
    """The sizes and structure of a Wav2Vec2, which must fit its pretrained weights."""

    class Params(Configurable.Params):
        normalize_audio: bool = Define(True, "Bring each utterance to mean 0 and deviation 1.")
        channels: tuple[int, ...] = Define(
            (512,) * 7, "The output channels of each convolution over the samples.", at_least=1
        )
        widths: tuple[int, ...] = Define(
            (10, 3, 3, 3, 3, 2, 2), "The kernel width of each of those convolutions.", at_least=1
        )
        strides: tuple[int, ...] = Define(
            (5, 2, 2, 2, 2, 2, 2), "The stride of each of those convolutions.", at_least=1
        )
        convolution_norm: Literal["group", "layer"] = Define(
            "group",
            "group normalises each channel of the first convolution over time. layer normalises "
            "each frame of every convolution.",
        )
        blocks: Literal["norm_after", "norm_before", "conformer"] = Define(
            "norm_after",
            "Transformer blocks with the norm after or before each module, or Conformer blocks "
            "with rotary positions.",
        )
        dim: int = Define(768, "The width of the blocks.", at_least=2)
        num_blocks: int = Define(
            12, "The number of blocks. If the checkpoint has more, its first ones load.", at_least=0
        )
        num_heads: int = Define(12, "Attention heads. dim / num_heads must be even.", at_least=1)
        feed_forward_dim: int = Define(3072, "The width of the feed-forward modules.", at_least=1)
        activation: Literal["gelu", "swish"] = Define("gelu", "The activation in the blocks.")
        kernel_size: int = Define(
            128,
            "The kernel width of the convolution that gives positions, or of a Conformer block's.",
            at_least=1,
        )
        position_groups: int = Define(
            16, "Groups of channels in the convolution that gives positions.", at_least=1
        )
