"""wav2vec 2.0's feature encoder: strided convolutions over the samples."""

from typing import Any

import tensorflow as tf

from asrkit.core import Padded, weight
from asrkit.layers._basic import LayerNorm
from asrkit.layers._wav2vec2_layout import Wav2Vec2Layout
from asrkit.ops import _fused


class FeatureEncoder(tf.Module):
    """Maps samples, [batch, samples, 1], to frames, [batch, time, channels]."""

    def __init__(self, p: Wav2Vec2Layout.Params) -> None:
        super().__init__()
        self.p, self._receptive_field, self._stride = p, 1, 1
        for width, stride in zip(p.widths, p.strides, strict=True):
            self._receptive_field += (width - 1) * self._stride
            self._stride *= stride
        shapes = zip(p.widths, (1, *p.channels), p.channels, strict=False)
        self.kernels = [weight(shape, fan_in=shape[0] * shape[1]) for shape in shapes]
        self.biases = [weight([channels]) for channels in p.channels]
        normed = p.channels if p.convolution_norm == "layer" else p.channels[:1]
        self.norms = [LayerNorm(channels) for channels in normed]

    def output_lengths(self, lengths: Any) -> Any:
        return _window_count(lengths, self._receptive_field, self._stride)

    def __call__(self, x: Padded) -> Padded:
        # A row at a time, since the first convolution alone makes 6.5 MB for each second.
        frames = _fused.row_by_row(self._convolve, x, self.p.channels[-1])
        return Padded(frames, self.output_lengths(x.lengths))

    def _convolve(self, x: Padded) -> tf.Tensor:
        # Too few samples for a frame make one of padding, since convolutions refuse none.
        missing = tf.maximum(self._receptive_field - tf.shape(x.values)[1], 0)
        x = Padded(tf.pad(x.zeroed(), [[0, 0], [0, missing], [0, 0]]), x.lengths)
        y = _normalize_over_time(x, 1e-7) if self.p.normalize_audio else x.values
        for number, stride in enumerate(self.p.strides):
            y = _fused.strided_convolution(y, self.kernels[number], self.biases[number], stride)
            if self.p.convolution_norm == "layer":
                y = self.norms[number](y)
            elif number == 0:
                lengths, norm = _window_count(x.lengths, self.p.widths[0], stride), self.norms[0]
                y = _normalize_over_time(Padded(y, lengths), 1e-5, norm.scale, norm.bias)
            y = _fused.gelu(y)
        return y


def _window_count(lengths: Any, width: int, stride: int) -> Any:
    """Returns how many whole windows of this width and stride fit in each length."""
    count = (lengths - width + stride) // stride
    return (count + abs(count)) // 2  # At least 0, for tensors and arrays alike.


def _normalize_over_time(x: Padded, epsilon: float, scale: Any = 1.0, bias: Any = 0.0) -> tf.Tensor:
    """Normalises each channel by its valid frames alone, in float32. The padding must be finite."""
    values, counts = tf.cast(x.values, tf.float32), tf.cast(tf.maximum(x.lengths, 1), tf.float32)
    weights = tf.expand_dims(tf.cast(x.mask(), tf.float32), 1) / tf.reshape(counts, [-1, 1, 1])
    centred = values - weights @ values
    factor = tf.math.rsqrt(weights @ tf.square(centred) + epsilon) * scale
    return tf.cast(centred * factor + bias, x.values.dtype)
