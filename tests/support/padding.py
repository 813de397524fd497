"""Measures the padding in the batches that are planned for 960 hours of speech."""

import dataclasses

import numpy as np

from asrkit import registry
from asrkit.core import HostShare
from asrkit.inputs._feed import SpeechFeed
from asrkit.inputs._selection import Selection, select
from support.corpora import fitted, open_corpus


class LibriSpeechPlans:
    """The plans of librispeech.Conformer, for a sample of LibriSpeech repeated to 960 hours."""

    def __init__(self, folder):
        sample, p = open_corpus(folder), registry.get_params("librispeech.Conformer")
        self._pipeline = fitted(p.input, sample)._speech_pipeline
        self._task = p.task.Instantiate(80, 1024)
        rows = np.tile(np.arange(len(sample)), int(960 * 3600 / sample.seconds.sum()) + 1)
        unusable, token_counts = select(self._pipeline, sample, self._task, training=True)
        assert not unusable
        self._corpus, self._selection = sample.take(rows), Selection({}, token_counts[rows])
        self._frames = 1 + (self._corpus.num_samples - 400) // 160

    def measure(self, static, devices, micro_batch_seconds, stride):
        """Returns the share of padding in every `stride`th step of an epoch, and the shapes used.

        Rows that only fill a shape count as padding, and so does a device that has no batch.
        """
        p = self._pipeline.p.Copy().Set(micro_batch_seconds=micro_batch_seconds)
        pipeline = dataclasses.replace(self._pipeline, p=p)
        share = HostShare(devices=devices, static=static)
        feed = SpeechFeed(pipeline, self._corpus, self._selection, self._task, 1, share)
        steps = [feed.plan[number].rows for number in range(int(feed.plan.steps_per_epoch))]
        np.testing.assert_array_equal(np.sort(np.concatenate(steps)), np.arange(len(self._corpus)))

        used, padded, shapes = 0, 0, set()
        for number in range(0, len(steps), stride):
            batches, shape, _ = feed.layout(number)
            rows = np.concatenate([each.rows for each in batches])
            np.testing.assert_array_equal(np.sort(rows), np.sort(steps[number]))
            used += self._frames[rows].sum()
            if static:
                padded += -(-len(batches) // devices) * devices * shape.rows * shape.frames
                shapes.add(shape)
            else:
                padded += sum(len(each.rows) * self._frames[each.rows].max() for each in batches)
        return 1 - used / padded, len(shapes)
