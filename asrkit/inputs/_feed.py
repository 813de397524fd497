"""A training set as steps: which utterances, which of them on this host, in which micro-batches."""

import copy
import dataclasses
import functools
import itertools
import logging
from collections.abc import Generator, Iterable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from asrkit._base.errors import UserError
from asrkit.core import Batch, HostShare, Padded, RepeatingFeed, Step, Task, memory_of
from asrkit.core._input import OnLost
from asrkit.core._vocabulary import UNKNOWN
from asrkit.corpus import Index
from asrkit.corpus._strings import Rows
from asrkit.inputs._device_features import DeviceFeatures, SampleLoader
from asrkit.inputs._loader import Loader, Request
from asrkit.inputs._pipeline import Pipeline, rates_for_speeds
from asrkit.inputs._plan import BatchPlan, BucketPlan, Choice, MixedPlan, Plan, VariantPlan
from asrkit.inputs._selection import Selection
from asrkit.inputs._shapes import Shape, choose_buckets, rows_at_once

_log = logging.getLogger(__name__)

_STEPS_PER_REQUEST = 500  # Python plans this many steps, and tf.data then loads them alone.
_TYPICAL_SECONDS = 10  # The micro-batch budget counts seconds of an utterance this long.


class Layout(NamedTuple):
    """This host's part of a step."""

    micro_batches: list[Choice]
    shape: Shape | None  # That each is filled up to.
    samples: int  # Of the whole step.


class SpeechFeed(RepeatingFeed):
    """The training steps of a SpeechInput."""

    def __init__(
        self,
        pipeline: Pipeline,
        corpus: Index,
        selection: Selection,
        task: Task,
        seed: int,
        share: HostShare,
    ) -> None:
        self._pipeline, self._p, self._task = pipeline, pipeline.p, task
        self._seed, self._share = seed, share
        self._micro_batch_seconds = pipeline.p.micro_batch_seconds
        self.device_features: DeviceFeatures | None = None  # With it, the batches have samples.
        self.unusable = selection.unusable
        self._usable = corpus.rows_except(self.unusable)
        self.corpus = corpus.take(self._usable)  # The plan's rows are those of this.
        self.token_counts = selection.token_counts[self._usable]
        self._lengths = pipeline.lengths(self.corpus, self._p.speeds)  # [speeds, utterances]

    def with_micro_batch_seconds(self, seconds: float) -> "SpeechFeed":
        _ = self._share.static and self._buckets  # So that the copies share them.
        resized = copy.copy(self)
        resized._micro_batch_seconds = seconds
        vars(resized).pop("_shapes", None)
        return resized

    def move_features_to_device(self) -> str | None:
        """Leaves the features to a step with static shapes, or returns what needs the host."""
        features = DeviceFeatures(self._pipeline)
        if not (obstacle := features.obstacle(self.corpus)):
            self.device_features = features
        return obstacle

    def cause_of_variation(self) -> str | None:
        p = self._p
        causes = {step.key: True for step in self._pipeline.augmentation} | {
            "input.speeds": tuple(p.speeds) != (1.0,),
            "input.crop_seconds": p.crop_seconds,
            "input.pad_seconds": p.pad_seconds,
            "input.normalization": p.normalization == "speaker",
        }
        return next((key for key, varies in causes.items() if varies), None)

    def steps_with_rows(
        self, numbers: Iterable[int], on_lost: OnLost
    ) -> Generator[tuple[Step, list[Rows]], None, None]:
        pipeline = self._pipeline
        if self._share.static:
            listed = ", ".join("x".join(map(str, shape)) for shape in self._shapes.values())
            unit = "samples" if pipeline.frontend.hop_samples == 1 else "frames"
            _log.info("Static batch shapes, as utterances x %s x tokens: %s", unit, listed)
        loader = self._loader(lambda row, why: on_lost(int(self._usable[row]), why))
        numbers = iter(numbers)
        while some := list(itertools.islice(numbers, _STEPS_PER_REQUEST)):
            layouts = [self.layout(number) for number in some]
            ahead = 2 * max(len(layout.micro_batches) for layout in layouts)
            loaded = loader.load(self._request(some, layouts), ahead) if ahead else iter(())
            for number, (micro_batches, shape, samples) in zip(some, layouts, strict=True):
                own = [
                    each for each in itertools.islice(loaded, len(micro_batches)) if len(each[0])
                ]
                step = Step(
                    [self._as_sent(shape).fill(batch) if shape else batch for _, batch in own],
                    counts=[len(rows) for rows, _ in own],
                    audio_seconds=samples / pipeline.frontend.sample_rate,
                    epochs=(number + 1) / self.plan.steps_per_epoch,
                )
                yield step, [self._usable[rows] for rows, _ in own]

    def layout(self, number: int) -> Layout:
        """Returns this host's part of a step.

        The longest utterances are dealt first, so the replicas have about the same work.
        """
        step, share = self.plan[number], self._share
        own = np.arange(len(step.rows))[::-1][share.host :: share.hosts]
        if share.static:
            shape = self._shapes[self._buckets[0][step.variants[0], step.rows[0]]]
            parts = [own[at : at + shape.rows] for at in range(0, len(own), shape.rows)]
        else:
            shape, devices = None, range(share.devices)
            each = [self._split(step, own[device :: share.devices]) for device in devices]
            parts = [part for turn in itertools.zip_longest(*each) for part in turn]
        chosen = [Choice(*(column[at[::-1]] for column in step)) for at in parts if at is not None]
        return Layout(chosen, shape, int(self._lengths[step.variants, step.rows].sum()))

    def costliest_batch(self) -> Batch:
        if self._share.static:
            shapes = list(self._shapes.values())
        else:
            shapes = [self._costliest_at(lengths) for lengths in self._lengths]
        shape = max(shapes, key=lambda s: s.rows * self._cost(s.frames, s.tokens))
        (count, time, width), zeros = self._as_sent(shape), np.zeros(shape.rows, np.int64)
        columns = self._pipeline.columns.values(self.corpus.take(zeros))
        bins, dtype = self._pipeline.frontend.feature_dim, tf.float32
        if self.device_features:
            lengths = zeros + shape.frames * self._pipeline.frontend.hop_samples
            columns, bins, dtype = (
                columns | self.device_features.columns(zeros, lengths, zeros),
                1,
                tf.int16,
            )
        with tf.device("CPU"):
            return Batch(
                Padded(tf.zeros([count, time, bins], dtype), tf.fill([count], time)),
                Padded(tf.fill([count, width], UNKNOWN), tf.fill([count], width)),
                {name: tf.constant(values) for name, values in columns.items()},
            )

    def example_features(self) -> dict[str, NDArray[np.float32]]:
        if self._pipeline.frontend.feature_dim == 1:  # Samples make no picture.
            return {}
        middle = len(self.corpus) // 2
        one = self.corpus.take(np.argpartition(self._lengths[0], middle)[middle : middle + 1])
        seeds, first_step = np.array([self._seed]), np.ones(1, np.int64)
        request = Request(np.arange(1), [0, 1], seeds=seeds, training_steps=first_step)
        plain = self._pipeline.loader(one, lambda row, reason: None)
        augmenting = dataclasses.replace(plain, augmentation=self._pipeline.augmentation)
        return {
            name: batch.features.zeroed()[0].numpy()
            for name, loader in (("before", plain), ("after", augmenting))
            for rows, batch in loader.load(request, ahead=0)
            if len(rows)
        }

    def _loader(self, on_lost: OnLost) -> Loader:
        pipeline = self._pipeline
        if self.device_features:
            stall_seconds = self._p.stall_seconds
            return SampleLoader(
                self.corpus, pipeline.frontend, on_lost, stall_seconds, cache=pipeline.cache
            )
        loader = pipeline.loader(self.corpus, on_lost)
        loader.cache, loader.augmentation = pipeline.cache, pipeline.augmentation
        return loader

    def _as_sent(self, shape: Shape) -> Shape:
        """Returns a shape with samples in place of frames, if those are what the step gets."""
        if not self.device_features:
            return shape
        return shape._replace(frames=self.device_features.samples_for(shape.frames))

    def _costliest_at(self, lengths: NDArray[np.int64]) -> Shape:
        """Returns the costliest of the micro-batches that repeat one utterance, at one speed."""
        frames = self._pipeline.frames(self.corpus, lengths)
        if self._p.bucket_upper_bound:
            in_step = self._buckets[1][self._buckets[0][0]]
        else:
            in_step = self._pipeline.samples(self._p.batch_seconds) // np.maximum(lengths, 1)
        per_replica = -(-np.minimum(in_step, len(lengths)) // self._share.replicas)
        rows = np.minimum(per_replica, self._rows_that_fit(lengths, frames, self.token_counts))
        worst = np.argmax(rows * self._cost(frames, self.token_counts))
        return Shape(*(int(each[worst]) for each in (rows, frames, self.token_counts)))

    def _request(self, numbers: list[int], layouts: list[Layout]) -> Request:
        choices = [choice for layout in layouts for choice in layout.micro_batches]
        rows, variants, seeds = (np.concatenate(each) for each in zip(*choices, strict=True))
        chosen = self.corpus.take(rows)
        rates = rates_for_speeds(chosen, np.array(self._p.speeds)[variants])
        bounds = np.cumsum([0, *(len(choice.rows) for choice in choices)])
        labels, columns = self._pipeline.labels(chosen), self._pipeline.columns.values(chosen)
        if (changed := np.flatnonzero(labels.row_lengths() != self.token_counts[rows])).size:
            raise UserError(
                "input.tokenizer must encode a text in the same way each time, because the batches "
                f"are planned by its tokens, but gave two lengths for {chosen.ids[changed[0]]}"
            )
        counts = [sum(len(choice.rows) for choice in layout.micro_batches) for layout in layouts]
        training_steps = np.repeat(numbers, counts) + 1  # As `Seed.step` counts them.
        request = Request(rows, bounds, labels, columns, rates, seeds, training_steps)
        if not self.device_features:
            return request
        frames = np.repeat([each.shape.frames for each in layouts if each.shape], counts)
        return self.device_features.request(
            request, variants, self._lengths[variants, rows], frames
        )

    def _split(self, step: Choice, longest_first: Rows) -> list[Rows]:
        """Splits places in a step into the fewest micro-batches that each fit the budget."""
        rows = step.rows[longest_first]
        lengths, tokens = self._lengths[step.variants[longest_first], rows], self.token_counts[rows]
        frames = self._pipeline.frames(self.corpus.take(rows), lengths)
        bounds = [0]
        while (first := bounds[-1]) < len(rows):
            room = self._rows_that_fit(
                lengths[first], frames[first], np.maximum.accumulate(tokens[first:])
            )
            bounds.append(first + int(np.sum(np.arange(len(rows) - first) < room)))
        return [longest_first[start:end] for start, end in itertools.pairwise(bounds)]

    def _rows_that_fit(self, lengths: Any, frames: Any, tokens: Any) -> Any:
        """Returns how many utterances of this padded size a micro-batch holds."""
        costed = np.maximum(lengths, self._cost(frames, tokens) / self._cost_of_a_sample)
        budget = self._pipeline.samples(self._micro_batch_seconds)
        return np.maximum(budget // np.maximum(costed, 1), 1).astype(np.int64)

    def _cost(self, frames: Any, tokens: Any) -> Any:
        """Returns the task's estimate of the memory for one utterance of these sizes."""
        return memory_of(self._task, np.asarray(frames, np.int64), np.asarray(tokens, np.int64))

    @functools.cached_property
    def _cost_of_a_sample(self) -> float:
        """The memory for each sample of a typical utterance."""
        samples = self._pipeline.samples(_TYPICAL_SECONDS)
        tokens = self.token_counts.sum() / self.corpus.seconds.sum() * _TYPICAL_SECONDS
        return float(self._cost(self._pipeline.frontend.count_frames(samples), tokens)) / samples

    @functools.cached_property
    def _buckets(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Each utterance's bucket at each speed, and each bucket's utterances in a step."""
        p = self._p
        if p.bucket_upper_bound:
            frames = self._pipeline.frames(self.corpus, self._lengths.max(axis=0))
            buckets = np.searchsorted(p.bucket_upper_bound, frames)
            return np.broadcast_to(buckets, self._lengths.shape), np.array(p.bucket_batch_limit)
        budget = self._pipeline.samples(p.batch_seconds)
        edges, limits = choose_buckets(self._lengths, budget, p.max_shapes)
        return np.searchsorted(edges, self._lengths), limits

    @functools.cached_property
    def _shapes(self) -> dict[int, Shape]:
        """The static shape of each bucket's micro-batches."""
        buckets, limits = self._buckets
        frames = self._pipeline.frames(self.corpus, self._lengths)
        tokens, shapes = np.broadcast_to(self.token_counts, frames.shape), {}
        for bucket in np.unique(buckets).tolist():
            sizes = [int(each[buckets == bucket].max()) for each in (self._lengths, frames, tokens)]
            per_replica = -(-limits[bucket] // self._share.replicas)
            shapes[bucket] = Shape(
                rows_at_once(per_replica, self._rows_that_fit(*sizes)), *sizes[1:]
            )
        return shapes

    @functools.cached_property
    def plan(self) -> Plan | VariantPlan | MixedPlan:
        """Which utterances make each step. It does not depend on the number of replicas."""
        if not self.corpus.weights.any():
            return self._plain_plan(slice(None), self._seed)
        names, codes = self.corpus.subsets.coded()
        parts = []
        for code in range(len(names)):
            rows = np.flatnonzero(codes == code)
            weight = float(self.corpus.weights[rows[0]])
            parts.append((rows, self._plain_plan(rows, self._seed + code), weight))
        return MixedPlan(parts)

    def _plain_plan(self, rows: Rows | slice, seed: int) -> Plan | VariantPlan:
        p, lengths = self._p, self._lengths[:, rows]
        if not (p.bucket_upper_bound or self._share.static):
            budget = self._pipeline.samples(p.batch_seconds)
            return BatchPlan(lengths, budget, p.length_jitter, seed, p.sorted_epochs)
        buckets, limits = self._buckets[0][:, rows], self._buckets[1].tolist()
        if p.bucket_upper_bound:
            return BucketPlan(lengths, buckets[0], limits, seed, p.sorted_epochs)
        return VariantPlan(lengths, buckets, limits, seed, p.sorted_epochs)
