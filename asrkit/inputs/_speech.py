"""The input pipeline for audio with transcripts."""

import array
import itertools
import logging
from collections.abc import Generator, Iterable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from asrkit._errors import UserError
from asrkit.core import Input, Padded, Task
from asrkit.core._input import LONGEST_SECONDS, Assets, Batch, Step
from asrkit.corpus._index import Index, Rows
from asrkit.corpus._indexing import SAMPLE_RATES
from asrkit.hyperparams import Define
from asrkit.inputs import _assets, _loader
from asrkit.inputs._features import LogMel, SpecAugment
from asrkit.inputs._plan import BatchPlan, partition
from asrkit.inputs._tokenizers import Characters, Tokenizer

_log = logging.getLogger(__name__)

_STATISTICS = "statistics.json"
_STATISTICS_UTTERANCES = 2000
_STEPS_PER_REQUEST = 500  # Python plans this many steps, and tf.data then loads them alone.


class SpeechInput(Input):
    """Reads audio where it lies, and computes and augments its features on the fly."""

    class Params(Input.Params):
        frontend: LogMel.Params = Define(LogMel.Params(), "From audio to features.")
        tokenizer: Tokenizer.Params = Define(Characters.Params(), "From text to labels.")
        spec_augment: SpecAugment.Params | None = Define(SpecAugment.Params(), "None is off.")
        speeds: tuple[float, ...] = Define(
            (1.0,), "Each epoch plays an utterance at one of these.", at_least=0.5, at_most=2
        )
        max_seconds: float = Define(
            40.0,
            "Longer utterances get no loss, but are decoded.",
            at_least=0,
            at_most=LONGEST_SECONDS,
        )
        length_jitter: float = Define(
            0.05, "Lengths this close, as a share, trade places between epochs.", at_least=0
        )

    def __init__(self, p: Params, assets: Assets) -> None:
        if not p.speeds:
            raise UserError("input.speeds needs at least one speed: (1.0,) leaves audio as it is")
        self.p = p
        mean, stddev = (_assets.load(assets, _STATISTICS, key) for key in ("mean", "stddev"))
        self._frontend: LogMel = p.frontend.Instantiate(mean, stddev)
        self._tokenizer: Tokenizer = p.tokenizer.Instantiate(assets)
        self._augment = p.spec_augment.Instantiate() if p.spec_augment else None
        self.feature_dim = p.frontend.num_bins
        self.sample_rate = p.frontend.sample_rate
        self.vocabulary = self._tokenizer.vocabulary

    @classmethod
    def _planned_sizes(cls, p: Params) -> tuple[int, int] | None:
        vocab_size = p.tokenizer.cls._planned_size(p.tokenizer)
        return vocab_size and (p.frontend.num_bins, vocab_size)

    @classmethod
    def _fit(cls, p: Params, corpus: Index) -> Assets:
        frontend = p.frontend.Instantiate()
        if not any(corpus.texts):
            raise UserError("every transcript in the training set is empty")
        _log.info("Learning the tokens and the feature statistics")
        tokens = p.tokenizer.cls._fit(p.tokenizer, corpus.texts)
        return {**tokens, _STATISTICS: _feature_statistics(frontend, corpus)}

    def _unusable(self, corpus: Index, task: Task | None, training: bool) -> dict[int, str]:
        lengths = self._lengths(corpus, self.p.speeds if training else (1.0,))
        limits = {"the most that is decoded in one piece": LONGEST_SECONDS}
        if task is not None:
            limits["input.max_seconds"] = self.p.max_seconds
        if training:
            limits["input.batch_seconds"] = self.p.batch_seconds
        limit = min(limits, key=limits.__getitem__)
        reasons = {}
        if task is not None:
            labels = self._labels(corpus.texts)
            counts = labels.row_lengths().numpy()
            frames = self._frontend._num_frames(lengths.min(axis=0))
            for row in np.flatnonzero(~task.can_learn(frames, labels)).tolist():
                reasons[row] = f"too short: {frames[row]} frames for {counts[row]} tokens"
        longest = lengths.max(axis=0)
        for row in np.flatnonzero(longest > self._samples(limits[limit])).tolist():
            seconds = longest[row] / self.sample_rate
            reasons[row] = f"too long: {seconds:.2f} s, and {limit} is {limits[limit]:g} s"
        return dict(sorted((reasons | corpus.known_problems()).items()))

    def _training_steps(
        self, corpus: Index, seed: int, steps: range
    ) -> Generator[Step, None, None]:
        lengths = self._lengths(corpus, self.p.speeds)
        plan = BatchPlan(lengths, self._samples(self.p.batch_seconds), self.p.length_jitter, seed)
        micro_budget = self._samples(self.p.micro_batch_seconds)
        for first in steps[::_STEPS_PER_REQUEST]:
            numbers = range(first, min(first + _STEPS_PER_REQUEST, steps.stop))
            choices = [plan[number] for number in numbers]
            chosen_lengths = [lengths[choice.variants, choice.rows] for choice in choices]
            sizes = [np.diff(partition(each, micro_budget)) for each in chosen_lengths]
            rows, variants, seeds = (np.concatenate(each) for each in zip(*choices, strict=True))
            chosen = corpus.take(rows)
            rates = _rates_at_speed(chosen.sample_rates, np.array(self.p.speeds)[variants])
            bounds = np.cumsum(np.concatenate([[0], *sizes]))
            request = _loader.Request(chosen, self._labels(chosen.texts), rates, seeds, bounds)
            batches = _loader.load(request, self._augmented, ahead=2 * max(map(len, sizes)))
            for number, micro_sizes, samples in zip(numbers, sizes, chosen_lengths, strict=True):
                yield Step(
                    list(itertools.islice(batches, len(micro_sizes))),
                    audio_seconds=samples.sum() / self.sample_rate,
                    epochs=(number + 1) / plan.steps_per_epoch,
                )

    def _evaluation_batches(self, corpus: Index) -> Generator[tuple[Rows, Batch], None, None]:
        lengths = self._lengths(corpus, (1.0,))[0]
        order = np.argsort(lengths, kind="stable")
        budget = self._samples(min(self.p.batch_seconds, self.p.micro_batch_seconds))
        bounds, chosen = partition(lengths[order], budget), corpus.take(order)
        labels = self._labels(chosen.texts)
        request = _loader.Request(chosen, labels, chosen.sample_rates, np.zeros_like(order), bounds)
        batches = _loader.load(request, lambda audio, rates, _: self._features(audio, rates), 2)
        for (start, end), batch in zip(itertools.pairwise(bounds), batches, strict=True):
            yield order[start:end], batch

    def _features(self, audio: Padded, sample_rates: tf.Tensor) -> Padded:
        return self._frontend(audio, sample_rates)

    def _text(self, ids: Sequence[int]) -> str:
        return self._tokenizer.decode(ids)

    def _augmented(self, audio: Padded, sample_rates: tf.Tensor, seeds: tf.Tensor) -> Padded:
        features = self._features(audio, sample_rates)
        return self._augment(features, seeds) if self._augment else features

    def _samples(self, seconds: float) -> int:
        return int(min(seconds * self.sample_rate, 2**53))

    def _lengths(self, corpus: Index, speeds: Sequence[float]) -> NDArray[np.int64]:
        """[speeds, utterances]: the number of samples after resampling."""
        rates = _rates_at_speed(corpus.sample_rates, np.reshape(speeds, [-1, 1]))
        return corpus.num_samples * self.sample_rate // rates

    def _labels(self, texts: Iterable[str]) -> tf.RaggedTensor:
        ids, splits = array.array("i"), [0]
        for text in texts:
            ids.extend(self._tokenizer.encode(text))
            splits.append(len(ids))
        return tf.RaggedTensor.from_row_splits(np.array(ids, np.int32), splits, validate=False)


def _rates_at_speed(sample_rates: NDArray[np.int64], speeds: Any) -> NDArray[np.int64]:
    rates = np.rint(sample_rates * speeds).astype(np.int64)
    return np.clip(rates, SAMPLE_RATES[0], SAMPLE_RATES[-1])


def _feature_statistics(frontend: LogMel, corpus: Index) -> bytes:
    """Each bin's mean and deviation, over utterances from all through the corpus."""
    rows = np.flatnonzero(corpus.seconds <= LONGEST_SECONDS)
    sample = corpus.take(rows[:: len(rows) // _STATISTICS_UTTERANCES + 1])
    no_labels = tf.RaggedTensor.from_row_lengths(np.zeros(0, np.int32), np.zeros(len(sample), int))
    bounds = np.append(np.arange(0, len(sample), 8), len(sample))
    request = _loader.Request(sample, no_labels, sample.sample_rates, sample.num_samples, bounds)
    count, sums, squares = 0, 0.0, 0.0
    for batch in _loader.load(request, lambda audio, rates, _: frontend(audio, rates), ahead=2):
        values = batch.features.values.numpy().astype(np.float64)  # Its padding is zeros.
        count += int(batch.features.lengths.numpy().sum())
        sums += values.sum(axis=(0, 1))
        squares += np.square(values).sum(axis=(0, 1))
    if count == 0:
        raise UserError("no training utterance is between one frame and five minutes long")
    mean = np.divide(sums, count)
    # The floor keeps a bin that never varies from blowing up when it does.
    stddev = np.sqrt(np.maximum(squares / count - mean**2, 1e-2))
    return _assets.dump(mean=mean.tolist(), stddev=stddev.tolist())
