"""An encoder of your own that streams: causal convolutions over stacked frames.

cd examples && trainer --model=streaming_encoder.Digits
asrkit transcribe --import=streaming_encoder --model=runs/streaming_encoder.Digits --stream \\
    digits.flac
"""

from typing import Any

import tensorflow as tf

from asrkit import registry
from asrkit.core import Padded, Seed, StreamingLayer
from asrkit.hyperparams import Define
from asrkit.layers import DepthwiseConvolution, FeedForward, LayerNorm, Linear
from asrkit.params import demo
from asrkit.tasks.asr import AsrTask


class CausalConvolutions(StreamingLayer):
    """Joins neighbouring frames, then applies convolutions that look only back."""

    class Params(StreamingLayer.Params):
        dim: int = Define(64, "The width of the blocks.", at_least=1)
        num_blocks: int = Define(3, "The number of blocks.", at_least=1)
        kernel_size: int = Define(7, "Encoded frames that a convolution sees.", at_least=1)
        stack: int = Define(4, "Feature frames in one encoded frame.", at_least=1)

    p: Params

    def __init__(self, p: Params, input_dim: int) -> None:
        super().__init__(p, input_dim)
        self.output_dim = p.dim
        self.projection = Linear(p.stack * input_dim, p.dim)
        blocks = range(p.num_blocks)
        self.convolutions = [DepthwiseConvolution(p.dim, p.kernel_size) for _ in blocks]
        self.feed_forwards = [FeedForward(p.dim, 4 * p.dim) for _ in blocks]
        self.norm = LayerNorm(p.dim)

    def output_lengths(self, lengths: Any) -> Any:
        return (lengths + self.p.stack - 1) // self.p.stack

    @property
    def step_frames(self) -> int:
        return self.p.stack

    def initial_state(self, batch: tf.Tensor | int) -> list[tf.Tensor]:
        return [each.initial_state(batch) for each in self.convolutions]

    def step(self, x: Padded, state: Any, seed: Seed | None = None) -> tuple[Padded, Any]:
        # Training, whole files, streams and exported graphs all run this one method.
        batch, time, _ = tf.unstack(tf.shape(x.values))
        groups, lengths = self.output_lengths(time), self.output_lengths(x.lengths)
        frames = tf.pad(x.zeroed(), [[0, 0], [0, groups * self.p.stack - time], [0, 0]])
        y = self.projection(tf.reshape(frames, [batch, groups, self.p.stack * self.input_dim]))
        next_state = []
        for number, convolution in enumerate(self.convolutions):
            mixed, past = convolution(Padded(y, lengths), state[number])
            y += self.feed_forwards[number](mixed)
            next_state.append(past)
        return Padded(self.norm(y), lengths), next_state


@registry.RegisterSingleTaskModel
class Digits(demo.Conformer):
    """The demo, with that encoder."""

    def Task(self) -> AsrTask.Params:
        return AsrTask.Params(encoder=CausalConvolutions.Params())
