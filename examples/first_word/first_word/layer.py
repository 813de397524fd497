"""An encoder."""

import tensorflow as tf

from asrkit.core import Layer, Padded, Seed, weight
from asrkit.hyperparams import Define
from asrkit.layers import LayerNorm


class Dilated(Layer):
    """Convolutions over time, each of which looks twice as far as the one before."""

    class Params(Layer.Params):
        dim: int = Define(48, "Their width.", at_least=1)
        depth: int = Define(4, "How many.", at_least=1)

    def __init__(self, p: Params, input_dim: int) -> None:
        super().__init__(p, input_dim)
        self.output_dim = p.dim
        dims = [input_dim] + [p.dim] * (p.depth - 1)
        self.kernels = [weight([3, dim, p.dim], fan_in=3 * dim) for dim in dims]
        self.norms = [LayerNorm(p.dim) for _ in dims]

    def __call__(self, x: Padded, seed: Seed | None = None) -> Padded:
        for number, (kernel, norm) in enumerate(zip(self.kernels, self.norms, strict=True)):
            reach, time = 2**number, tf.shape(x.values)[1]
            frames = tf.pad(x.zeroed(), [[0, 0], [reach, reach], [0, 0]])
            kernel = tf.cast(kernel, frames.dtype)
            taps = [frames[:, at * reach :][:, :time] @ kernel[at] for at in range(3)]
            x = Padded(tf.nn.relu(norm(tf.add_n(taps))), x.lengths)
        return x
