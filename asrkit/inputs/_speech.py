"""The input pipeline for audio with transcripts."""

import logging
from collections.abc import Generator, Iterator, Sequence
from typing import Any, Literal

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from asrkit._base.errors import UserError
from asrkit.core import Assets, Batch, HostShare, Input, Padded, Task, _assets
from asrkit.core._input import OnLost
from asrkit.corpus._audio import SAMPLE_RATES
from asrkit.corpus._index import LONGEST_SECONDS, Index, Kind
from asrkit.corpus._strings import Rows
from asrkit.hyperparams import Define
from asrkit.inputs import _selection, _statistics
from asrkit.inputs._cache import AudioCache
from asrkit.inputs._columns import Column, ColumnReader
from asrkit.inputs._cropping import Bounds
from asrkit.inputs._extractor import SpeechFeatures
from asrkit.inputs._features import Frontend, LingvoLogMel, LogMel, SpecAugment, Waveform
from asrkit.inputs._feed import SpeechFeed
from asrkit.inputs._loader import Loader, Request
from asrkit.inputs._noise import Noise
from asrkit.inputs._normalization import by_utterance
from asrkit.inputs._plan import partition
from asrkit.inputs._text import TextNormalizer
from asrkit.inputs._tokenizers import Characters, Tokenizer
from asrkit.inputs._vocabulary import TokenizerVocabulary

_log = logging.getLogger(__name__)


class SpeechInput(Input):
    """Reads audio where it lies, and computes and augments its features on the fly."""

    class Params(Input.Params):
        frontend: Frontend.Params = Define(LogMel.Params(), "From audio to features.")
        normalization: Literal["global", "speaker", "utterance"] = Define(
            "global", "Over what the features have mean 0 and deviation 1."
        )
        text: TextNormalizer.Params | None = Define(None, "None leaves transcripts as written.")
        tokenizer: Tokenizer.Params = Define(Characters.Params(), "From text to labels.")
        columns: dict[str, Column.Params] = Define(
            {}, "The manifest's columns that reach the task's loss as `labels.columns`, by name."
        )
        cache: AudioCache.Params | None = Define(
            None, "None decodes the audio in every epoch.", role="local"
        )

        spec_augment: SpecAugment.Params | None = Define(SpecAugment.Params(), "None is off.")
        noise: Noise.Params | None = Define(None, "None is off.")
        speeds: tuple[float, ...] = Define(
            (1.0,), "Each epoch plays an utterance at one of these.", at_least=0.5, at_most=2
        )

        crop_seconds: float | None = Define(
            None,
            "Of a longer clip, a random part is trained on, and the middle is used after that.",
            at_least=0.001,
            at_most=LONGEST_SECONDS,
        )
        pad_seconds: float = Define(
            0.0,
            "A shorter clip gets silence, in the same way.",
            at_least=0,
            at_most=LONGEST_SECONDS,
        )

        min_seconds: float = Define(0.0, "Shorter utterances are not trained on.", at_least=0)
        max_seconds: float = Define(
            40.0,
            "Longer utterances get no loss, but are decoded.",
            at_least=0,
            at_most=LONGEST_SECONDS,
        )
        min_characters: int = Define(0, "Shorter transcripts are not trained on.", at_least=0)
        max_characters: int | None = Define(None, "Nor are longer ones.", at_least=0)
        drop_unknown: bool = Define(False, "Do not train on a transcript with an unknown token.")

        length_jitter: float = Define(
            0.05, "Lengths this close, as a share, trade places between epochs.", at_least=0
        )
        sorted_epochs: int = Define(0, "The first epochs go from short to long.", at_least=0)
        bucket_upper_bound: tuple[int, ...] = Define(
            (), "Each bucket's most frames. Buckets take the place of batch_seconds.", at_least=1
        )
        bucket_batch_limit: tuple[int, ...] = Define(
            (), "Each bucket's utterances in a step.", at_least=1
        )

    def __init__(self, p: Params, assets: Assets) -> None:
        _check(p)
        self.p = p
        mean, stddev = (_assets.load(assets, _assets.STATISTICS, key) for key in ("mean", "stddev"))
        self._frontend: Frontend = p.frontend.Instantiate(mean, stddev)
        self._tokenizer: Tokenizer = p.tokenizer.Instantiate(assets)
        self._columns = ColumnReader(p.columns)
        self._augment = p.spec_augment.Instantiate() if p.spec_augment else None
        self._noise = p.noise.Instantiate() if p.noise else None
        self._cache = p.cache.Instantiate() if p.cache else None
        self.feature_dim = self._frontend._num_bins
        self.sample_rate = self._frontend._sample_rate
        self.vocabulary = self._tokenizer.vocabulary
        self._longest_seconds = _assets.load(
            assets, _assets.STATISTICS, "longest_seconds", p.max_seconds
        )
        self._bounds = None
        if p.crop_seconds or p.pad_seconds:
            most = self._samples(p.crop_seconds) if p.crop_seconds else tf.int32.max
            self._bounds = Bounds(self._samples(p.pad_seconds), most)

    def transform(self, features: Padded) -> Padded:
        """A subclass may change the values here, before SpecAugment, but not their shape."""
        return features

    @classmethod
    def planned_sizes(cls, p: Params) -> tuple[int, int] | None:
        vocab_size = p.tokenizer.cls._planned_size(p.tokenizer)
        return vocab_size and (p.frontend.Instantiate()._num_bins, vocab_size)

    @classmethod
    def fit_assets(cls, p: Params, corpus: Index) -> Assets:
        _check(p)
        ColumnReader(p.columns).require(corpus, training=True)
        frontend = p.frontend.Instantiate()
        _check_stored_features(p, corpus, training=True)

        if not any(_normalized(p, corpus)):
            raise UserError("every transcript in the training set is empty")
        _log.info("Learning the tokens and the feature statistics")
        tokens = p.tokenizer.cls._fit(p.tokenizer, _normalized(p, corpus))
        mean, stddev = np.zeros(1), np.ones(1)
        if not isinstance(frontend, Waveform):
            (mean,), (stddev,) = _statistics.of_corpus(frontend, corpus, p.stall_seconds)
        longest = min(float(corpus.seconds.max()), p.max_seconds)
        values = _assets.dump(mean=mean.tolist(), stddev=stddev.tolist(), longest_seconds=longest)
        return {**tokens, _assets.STATISTICS: values}

    def token_assets_for(self, p: Any, corpus: Index) -> Assets:
        if p.tokenizer.cls is not self.p.tokenizer.cls:
            return {}
        return self._tokenizer._assets_for(_normalized(p, corpus))

    def unusable_rows(self, corpus: Index, task: Task | None) -> dict[int, str]:
        _check_stored_features(self.p, corpus, training=False)
        if task is not None and len(corpus):
            self._columns.require(corpus, training=False)
        return _selection.screen(self, corpus, task, training=False)[0]

    def make_feed(self, corpus: Index, task: Task, seed: int, share: HostShare) -> SpeechFeed:
        _check_stored_features(self.p, corpus, training=True)
        self._columns.require(corpus, training=True)
        return SpeechFeed(self, corpus, task, seed, share)

    def evaluation_batches(
        self, corpus: Index, on_lost: OnLost, with_labels: bool = True
    ) -> Generator[tuple[Rows, Batch], None, None]:
        lengths = self._lengths(corpus, (1.0,))[0]
        order = np.argsort(lengths, kind="stable")
        budget = self._samples(min(self.p.batch_seconds, self.p.micro_batch_seconds))
        labels = self._labels(corpus.take(order)) if with_labels else None
        columns = self._columns.values(corpus.take(order)) if with_labels else None
        request = Request(order, partition(lengths[order], budget), labels, columns=columns)
        yield from (each for each in self._loader(corpus, on_lost).load(request) if len(each[0]))

    def make_feature_extractor(self) -> SpeechFeatures:
        has_transform = type(self).transform is not SpeechInput.transform
        transform = self.transform if has_transform else None
        return SpeechFeatures(self._frontend, self._bounds, self.p.normalization, transform)

    def make_vocabulary(self) -> TokenizerVocabulary:
        return TokenizerVocabulary(self._tokenizer, self.p.text and self.p.text.Instantiate())

    def column_types(self) -> dict[str, tf.DType]:
        return self._columns.types

    def longest_training_seconds(self) -> float:
        return self._longest_seconds

    @classmethod
    def planned_frame_seconds(cls, p: Params) -> float:
        frontend = p.frontend.Instantiate()
        return frontend._frame_step / frontend._sample_rate

    def reference_texts(self, corpus: Index) -> list[str]:
        return list(_normalized(self.p, corpus))

    def _loader(self, corpus: Index, lost: OnLost) -> Loader:
        loader = Loader(
            corpus, self._frontend, lost, self.p.stall_seconds, self._bounds, self.transform
        )
        if self.p.normalization == "speaker":
            loader.normalizer = _statistics.speaker_normalizer(
                self._frontend, corpus, self.p.stall_seconds
            )
        elif self.p.normalization == "utterance":
            loader.normalizer = lambda features, rows: by_utterance(features)
        return loader

    def _samples(self, seconds: float) -> int:
        return int(min(seconds * self.sample_rate, 2**53))

    def _lengths(self, corpus: Index, speeds: Sequence[float]) -> NDArray[np.int64]:
        """[speeds, utterances]: the number of samples after resampling, cropping and padding."""
        samples = corpus.num_samples * self.sample_rate
        lengths = np.stack([samples // self._rates(corpus, speed) for speed in speeds])
        return self._bounds.lengths(lengths) if self._bounds else lengths

    @staticmethod
    def _rates(corpus: Index, speeds: Any) -> NDArray[np.int64]:
        """The rates to claim to the resampler, so that the audio plays at these speeds."""
        rates = np.rint(corpus.sample_rates * np.where(corpus.has(Kind.FEATURES), 1, speeds))
        return np.clip(rates.astype(np.int64), SAMPLE_RATES[0], SAMPLE_RATES[-1])

    def _frames(self, corpus: Index, lengths: NDArray[np.int64]) -> NDArray[np.int64]:
        stored = corpus.num_samples // self.feature_dim
        return np.where(corpus.has(Kind.FEATURES), stored, self._frontend._num_frames(lengths))

    def _labels(self, corpus: Index) -> tf.RaggedTensor:
        return self._tokenizer._labels(self.reference_texts(corpus))


def _normalized(p: SpeechInput.Params, corpus: Index) -> Iterator[str]:
    return map(p.text.Instantiate(), corpus.texts) if p.text else iter(corpus.texts)


def _check(p: SpeechInput.Params) -> None:
    if not p.speeds:
        raise UserError("input.speeds needs at least one speed: (1.0,) leaves audio as it is")
    if p.frontend.cls is Waveform and (p.spec_augment or p.normalization != "global"):
        raise UserError(
            "a Waveform has no bins to mask or to normalise: set input.spec_augment:None and "
            "input.normalization:global"
        )
    if p.pad_seconds > (p.crop_seconds or LONGEST_SECONDS):
        raise UserError("input.pad_seconds must not be more than input.crop_seconds")
    bounds = p.bucket_upper_bound
    if len(bounds) != len(p.bucket_batch_limit) or list(bounds) != sorted(set(bounds)):
        raise UserError(
            f"input.bucket_upper_bound {bounds} must rise, and input.bucket_batch_limit "
            f"{p.bucket_batch_limit} must have a number for each"
        )


def _check_stored_features(p: SpeechInput.Params, corpus: Index, training: bool) -> None:
    stored = corpus.has(Kind.FEATURES)
    if stored.any() and not issubclass(p.frontend.cls, LingvoLogMel):
        raise UserError(
            "Lingvo's records hold its features, so they need a model that is trained with "
            "input.frontend:LingvoLogMel"
        )
    if stored.any() and (p.crop_seconds or p.pad_seconds):
        raise UserError("Lingvo's records hold no audio for input.crop_seconds or pad_seconds")
    if training and stored.all() and (p.speeds != (1.0,) or p.noise):
        raise UserError(
            "Lingvo's records hold no audio to change: set input.speeds:(1.0,) and input.noise:None"
        )
