"""Loads planned batches ahead of the model, in tf.data, with no Python in the loop."""

import os
from collections.abc import Callable, Generator, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from asrkit import ops
from asrkit._errors import RunError
from asrkit.core import Padded
from asrkit.core._input import Batch
from asrkit.corpus._index import Index
from asrkit.ops._library import plain_message, threads


class Request(NamedTuple):
    """Utterances in the order of loading, and where each batch starts and ends among them."""

    utterances: Index
    labels: tf.RaggedTensor
    sample_rates: NDArray[np.int64]  # As claimed to the resampler, which sets the speed.
    seeds: NDArray[np.int64]
    bounds: Sequence[int] | NDArray[np.int64]


Featurize = Callable[[Padded, tf.Tensor, tf.Tensor], Padded]  # (audio, sample rates, seeds)


def load(request: Request, featurize: Featurize, ahead: int) -> Generator[Batch, None, None]:
    index = request.utterances
    paths = [os.fsencode(os.path.join(index.root, path)) for path in index.paths]
    columns = [
        tf.constant(paths, tf.string),
        tf.constant(index.num_samples),
        tf.constant(index.sample_rates),
        tf.constant(request.sample_rates),
        tf.constant(request.seeds),
        request.labels.to_tensor(),
        tf.cast(request.labels.row_lengths(), tf.int32),
    ]

    @tf.autograph.experimental.do_not_convert
    def load_batch(start: tf.Tensor, end: tf.Tensor) -> Batch:
        files, lengths, rates, claimed_rates, seeds, labels, label_lengths = (
            column[start:end] for column in columns
        )
        audio = _read_as_indexed(files, lengths, rates)
        labels = labels[:, : tf.reduce_max(label_lengths)]
        return Batch(featurize(audio, claimed_rates, seeds), Padded(labels, label_lengths))

    bounds = np.asarray(request.bounds, np.int64)
    dataset = tf.data.Dataset.from_tensor_slices((bounds[:-1], bounds[1:]))
    dataset = dataset.map(load_batch, num_parallel_calls=threads(), deterministic=True)
    options = tf.data.Options()
    options.autotune.enabled = False  # Its thread can take many seconds to end with the iterator.
    try:
        yield from dataset.prefetch(ahead).with_options(options)
    except (tf.errors.DataLossError, tf.errors.InvalidArgumentError) as error:
        raise RunError(plain_message(error)) from None


def _read_as_indexed(files: tf.Tensor, lengths: tf.Tensor, rates: tf.Tensor) -> Padded:
    """The plan and the labels rely on the index, so a file that has changed since is an error."""
    audio, actual_rates = ops.read_audio(files)
    same: Any = tf.cast(audio.lengths, tf.int64) == lengths
    same &= tf.cast(actual_rates, tf.int64) == rates
    culprit = files[tf.argmin(tf.cast(same, tf.int32))]
    complaint = "asrkit: " + culprit + " has changed since it was indexed. Run the command again."
    with tf.control_dependencies(
        [tf.raw_ops.Assert(condition=tf.reduce_all(same), data=[complaint])]
    ):
        return Padded(audio.values, tf.identity(audio.lengths))
