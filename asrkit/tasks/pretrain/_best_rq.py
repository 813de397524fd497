"""BEST-RQ (Chiu et al. 2022), built from public parts alone."""

from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from asrkit._base.errors import UserError
from asrkit.core import (
    Layer,
    MemoryEstimator,
    Metric,
    Padded,
    Seed,
    UnlabelledTask,
    fold,
    memory_of,
)
from asrkit.hyperparams import Define
from asrkit.layers import Conformer, Linear

_GOLDEN_RATIO = (5**0.5 - 1) / 2  # Its multiples' fractions are spread evenly, and never repeat.
_NOISE_STDDEV = 0.1


class BestRqTask(UnlabelledTask, MemoryEstimator):
    """Trains an encoder to predict masked frames' codes, which a fixed random quantiser gives.

    The codes are those of the features as they come, so set input.spec_augment to None.
    """

    class Params(UnlabelledTask.Params):
        encoder: Layer.Params = Define(Conformer.Params(), "The layer that encodes the features.")
        codebook_size: int = Define(8192, "The number of codes.", at_least=2, at_most=2**16)
        code_dim: int = Define(16, "The size of a code's vector.", at_least=1, at_most=1024)
        cepstra: int = Define(12, "The cepstra of a frame that its code depends on.", at_least=1)
        mask_frames: int = Define(4, "Encoded frames in a span that may be masked.", at_least=1)
        mask_share: float = Define(
            0.4, "The chance that a span is masked.", at_least=0.01, at_most=0.99
        )

    p: Params

    def __init__(self, p: Params, input_dim: int, vocab_size: int) -> None:
        super().__init__(p, input_dim, vocab_size)
        self.encoder: Layer = p.encoder.Instantiate(input_dim)
        self.output = Linear(self.encoder.output_dim, p.codebook_size)
        if input_dim == 1:
            raise UserError("BEST-RQ quantises spectra, so input.frontend must be one like LogMel")
        many = 2**10 * 3**4 * 5**2  # Frames that any likely subsampling divides.
        self._stride = max(round(many / int(self.encoder.output_lengths(np.array(many)))), 1)
        random = np.random.RandomState(0)  # Unlike a Generator's, its numbers never change.
        count = min(p.cepstra, input_dim)
        angles = np.outer(np.arange(input_dim) + 0.5, np.arange(count)) * np.pi / input_dim
        self._dct = (np.cos(angles) * np.sqrt(2 / input_dim)).astype(np.float32)
        self._projection = random.randn(self._stride * count, p.code_dim).astype(np.float32)
        codebook = random.randn(p.code_dim, p.codebook_size).astype(np.float32)
        self._codebook = codebook / np.linalg.norm(codebook, axis=0)

    def codes(self, features: Padded) -> Padded:
        """Returns the code of each encoded frame, [batch, time]: that of its stacked cepstra.

        Each is normalised over the utterance. A spectrum's bins rise and fall together, so their
        own codes would be few, and say little but how loud a frame is.
        """
        features = Padded(tf.cast(features.zeroed(), tf.float32) @ self._dct, features.lengths)
        counts = tf.cast(tf.maximum(features.lengths, 1), tf.float32)[:, None, None]
        mean = tf.reduce_sum(features.zeroed(), 1, keepdims=True) / counts
        centred = Padded(features.values - mean, features.lengths).zeroed()
        scaled = centred * tf.math.rsqrt(
            tf.reduce_sum(centred**2, 1, keepdims=True) / counts + 1e-2
        )
        batch, time = tf.shape(scaled)[0], tf.shape(scaled)[1]
        whole = tf.pad(scaled, [[0, 0], [0, -time % self._stride], [0, 0]])
        stacked = tf.reshape(whole, [batch, -1, len(self._projection)])
        similarity = stacked @ self._projection @ self._codebook
        return Padded(tf.argmax(similarity, -1, tf.int32), -(-features.lengths // self._stride))

    def loss(self, features: Padded, labels: Padded, seed: Seed | None) -> dict[str, Metric]:
        """Returns the cross-entropy and the accuracy on the masked frames, and the codes' spread.

        `chance_accuracy` is that of always guessing the utterance's commonest code, and
        `codes_in_use` is 1 over the chance that two of an utterance's frames share a code.
        """
        codes = self.codes(features)
        masked = self._mask(codes, seed) & codes.mask()
        noise = tf.zeros_like(features.values)
        if seed:
            draw = tf.random.stateless_normal(tf.shape(noise), seed.fold("noise").tensor)
            noise = tf.cast(_NOISE_STDDEV * draw, noise.dtype)
        by_feature = tf.gather(masked, tf.range(tf.shape(noise)[1]) // self._stride, axis=1)
        hidden = Padded(tf.where(by_feature[:, :, None], noise, features.values), features.lengths)
        encoded = self.encoder(hidden, fold(seed, "encoder"))
        # An encoder that does not pad its edges gives a frame or so fewer.
        time = tf.minimum(tf.shape(encoded.values)[1], tf.shape(masked)[1])
        logits = tf.cast(self.output(encoded.zeroed()[:, :time]), tf.float32)
        targets = codes.values[:, :time]
        weights = tf.cast(masked[:, :time] & encoded.mask()[:, :time], tf.float32)
        picked = tf.gather(logits, targets, batch_dims=2)
        is_right = tf.cast(tf.argmax(logits, -1, tf.int32) == targets, tf.float32)

        valid = tf.cast(codes.mask(), tf.float32)
        is_same = tf.cast(codes.values[:, :, None] == codes.values[:, None, :], tf.float32)
        sharing = valid * tf.reduce_sum(is_same * valid[:, None, :], 2)  # Frames with its code.
        frames, count = tf.reduce_sum(valid, 1), tf.reduce_sum(weights, 1)
        cross_entropy = tf.reduce_logsumexp(logits, -1) - picked
        return {
            "loss": Metric(tf.reduce_sum(weights * cross_entropy, 1), count),
            "masked_accuracy": Metric(tf.reduce_sum(weights * is_right, 1), count),
            "chance_accuracy": Metric(tf.reduce_max(sharing, 1), frames),
            "codes_in_use": Metric(frames * (frames - 1), tf.reduce_sum(sharing, 1) - frames),
        }

    def _mask(self, codes: Padded, seed: Seed | None) -> tf.Tensor:
        """Returns [batch, time], True in the masked spans. Evaluation has fixed ones."""
        batch, time = tf.shape(codes.values)[0], tf.shape(codes.values)[1]
        size, places = self.p.mask_frames, tf.range(time)
        if not seed:
            draws = tf.cast(places // size, tf.float32) * _GOLDEN_RATIO % 1
            return tf.broadcast_to(draws < self.p.mask_share, [batch, time])
        shifts = tf.random.stateless_uniform(
            [batch, 1], seed.fold("shift").tensor, 0, size, tf.int32
        )
        draws = tf.random.stateless_uniform([batch, time // size + 2], seed.fold("mask").tensor)
        return tf.gather(draws, (places + shifts) // size, batch_dims=1) < self.p.mask_share

    def can_learn(self, frames: NDArray[np.int64], labels: tf.RaggedTensor) -> NDArray[np.bool_]:
        return self.encoder.output_lengths(frames) > 0

    def estimate_memory(self, frames: Any, tokens: Any) -> Any:
        time = self.encoder.output_lengths(frames)
        own = time * (4 * self.p.codebook_size + 2 * time)
        return memory_of(self.encoder, frames, tokens, self.encoder.output_dim) + own
