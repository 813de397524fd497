"""What streaming encoders share: the Params of their chunks, and a state of past frames."""

import tensorflow as tf

from asrkit._base.errors import UserError
from asrkit.core import Padded, Seed
from asrkit.hyperparams import Configurable, Define
from asrkit.ops._plain_layers import AttentionSpan


class Chunks(Configurable):
    """Makes an encoder stream: it looks no further ahead than the end of the current chunk."""

    class Params(Configurable.Params):
        size: int = Define(
            8,
            "Encoded frames in a chunk, outside training.",
            at_least=1,
            at_most=10**6,
            role="search",
        )
        training_sizes: tuple[int, ...] = Define(
            (4, 8, 16, 32),
            "Chunk sizes for training, in encoded frames. Each batch draws one.",
            at_least=1,
            at_most=10**6,
        )
        history: int = Define(
            64, "Encoded frames before its chunk that attention sees.", at_least=0, at_most=10**6
        )


def attention_span(
    chunks: Chunks.Params | None, seed: Seed | None, reach: int | None = None
) -> AttentionSpan:
    """Returns what attention sees under `chunks`. A seed draws one of the training sizes."""
    if not chunks:
        return AttentionSpan(reach)
    size, sizes = chunks.size, chunks.training_sizes
    if seed:
        if not sizes:
            raise UserError("the encoder's chunks.training_sizes needs at least one size")
        pick = tf.random.stateless_uniform([], seed.tensor, 0, len(sizes), tf.int32)
        size = tf.gather(sizes, pick)
    return AttentionSpan(reach, size, chunks.history)


def prepend_past(past: tf.Tensor, x: Padded) -> tuple[Padded, tf.Tensor]:
    """Returns `x` with the frames of `past` before it, and the past for the next step.

    `past` is [batch, size, ...], and `x` is [batch, time, ...]. The next past is each row's last
    `size` valid frames, in the type of `past`, so a row of length 0 keeps the one that it has.
    """
    size = tf.shape(past)[1] if past.shape[1] is None else past.shape[1]
    if past.shape[1] == 0:  # Some runtimes refuse to compute on an empty tensor.
        return x, past
    joined = tf.concat([tf.cast(past, x.values.dtype), x.values], 1)
    if joined.shape[0] == 1:  # A slice is quicker, and every export's runtime has it.
        inner = joined.shape.rank - 2
        last = tf.slice(joined, [0, x.lengths[0], *[0] * inner], [1, size, *[-1] * inner])
    else:
        last = tf.gather(joined, tf.expand_dims(x.lengths, 1) + tf.range(size), batch_dims=1)
    last.set_shape(past.shape)
    return Padded(joined, x.lengths + size), tf.cast(last, past.dtype)
