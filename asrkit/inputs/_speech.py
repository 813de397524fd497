"""The input pipeline for audio with transcripts."""

import functools
import logging
from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import Any, Literal

import numpy as np
import tensorflow as tf

from asrkit._base.errors import UserError
from asrkit._base.user_code import user_code
from asrkit._tokens.building import token_ngram_order, tokenizer_and_vocabulary
from asrkit._tokens.built_in import Characters
from asrkit._tokens.text import (
    TextNormalizer,
    language_of,
    make_normalizer,
    warn_of_unsuited_rules,
)
from asrkit._tokens.token_ngrams import fit_token_ngrams
from asrkit._tokens.tokenizer import Tokenizer, checked_assets
from asrkit._tokens.tokenizer_json import HuggingFaceTokenizer
from asrkit._tokens.vocabulary import TokenizerVocabulary
from asrkit.core import (
    Assets,
    Batch,
    FeatureExtractor,
    HostShare,
    Input,
    LabelLearner,
    Padded,
    Task,
    Vocabulary,
    _assets,
)
from asrkit.core._input import OnLost
from asrkit.core._method_order import is_overridden
from asrkit.core._padded import require_padded
from asrkit.core._vocabulary import RESERVED
from asrkit.corpus._index import LONGEST_SECONDS, Index, Kind
from asrkit.corpus._strings import Rows
from asrkit.hyperparams import Define
from asrkit.hyperparams._params import giving_way
from asrkit.inputs import _statistics
from asrkit.inputs._augmentation import Augmentation
from asrkit.inputs._augmenter import AugmentationStep, make_steps
from asrkit.inputs._cache import AudioCache
from asrkit.inputs._columns import Column, ColumnReader
from asrkit.inputs._extractor import SpeechFeatures
from asrkit.inputs._feed import SpeechFeed
from asrkit.inputs._frontend_probes import require_frame_counts, require_sizes
from asrkit.inputs._frontends import Frontend, LogMel
from asrkit.inputs._loader import Request
from asrkit.inputs._noise import Noise
from asrkit.inputs._ordering import nearly_in_order
from asrkit.inputs._pipeline import Pipeline
from asrkit.inputs._plan import partition
from asrkit.inputs._selection import in_parts, select
from asrkit.inputs._spec_augment import SpecAugment

_log = logging.getLogger(__name__)

_SAMPLE_SIZE = 5000  # Transcripts, in which to look for signs of their language.


class SpeechInput(Input):
    """Reads audio where it lies, and computes and augments its features on the fly."""

    class Params(Input.Params):
        frontend: Frontend.Params = Define(LogMel.Params(), "Turns audio into features.")
        normalization: Literal["global", "speaker", "utterance"] = Define(
            "global",
            "Whether the features get mean 0 and deviation 1 over the whole training set, each "
            "speaker, or each utterance.",
        )
        language: str | None = giving_way(
            Define(
                None,
                "The language of the transcripts, as a code such as tr. Its rules apply to them.",
            )
        )
        known_languages: tuple[str, ...] = giving_way(
            Define(
                (),
                "The codes of the languages that a pretrained model knows. If any are listed, "
                "--language must be one of them. `mul` is any that its tokens can write.",
            )
        )
        text: TextNormalizer.Params | None = Define(
            None, "Normalises transcripts and references. None leaves them as written."
        )
        tokenizer: Tokenizer.Params | None = Define(
            Characters.Params(), "Turns text into labels. None gives no labels, and needs no text."
        )
        token_ngram_order: int = giving_way(
            Define(
                0,
                "The order of a language model of the training transcripts' tokens. A CTC head "
                "searches with it when it is given no other. 0 keeps none, and nor does a Lexicon.",
                at_least=0,
                at_most=6,
            )
        )
        columns: dict[str, Column.Params] = Define(
            {}, "The manifest's columns that reach the task's loss as `labels.columns`, by name."
        )
        cache: AudioCache.Params | None = Define(
            None, "Keeps decoded training audio. None decodes it in every epoch.", role="local"
        )

        augmentations: list[Augmentation.Params] = Define(
            [], "Steps of augmentation in order: those on the waveform, then those on the features."
        )
        spec_augment: SpecAugment.Params | None = Define(
            SpecAugment.Params(),
            "Masks the features in training, after any other step. None does not.",
        )
        noise: Noise.Params | None = Define(
            None, "Adds noise in training, after any other step on the waveform. None does not."
        )
        speeds: tuple[float, ...] = Define(
            (1.0,), "Each epoch plays an utterance at one of these speeds.", at_least=0.5, at_most=2
        )

        crop_seconds: float | None = Define(
            None,
            "A longer clip is cropped to this: at random in training, and else to its middle.",
            at_least=0.001,
            at_most=LONGEST_SECONDS,
        )
        pad_seconds: float = Define(
            0.0,
            "A shorter clip is padded to this with silence: at random in training, else evenly.",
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
        max_characters: int | None = Define(
            None, "Longer transcripts are not trained on.", at_least=0
        )
        drop_unknown: bool = Define(False, "Do not train on a transcript with an unknown token.")

        length_jitter: float = Define(
            0.05,
            "Utterances whose lengths differ by this share may swap batches between epochs.",
            at_least=0,
        )
        sorted_epochs: int = Define(
            0, "The number of first epochs that go from short utterances to long.", at_least=0
        )
        bucket_upper_bound: tuple[int, ...] = Define(
            (),
            "The most frames in each bucket of lengths. Buckets replace batch_seconds.",
            at_least=1,
        )
        bucket_batch_limit: tuple[int, ...] = Define(
            (), "The number of utterances in a step, for each bucket.", at_least=1
        )

    def __init__(self, p: Params, assets: Assets) -> None:
        _check(p)
        self.p = p
        mean, stddev = (_assets.load(assets, _assets.STATISTICS, key) for key in ("mean", "stddev"))
        frontend = _make_frontend(p, mean, stddev)
        self.feature_dim, self.sample_rate = frontend.feature_dim, frontend.sample_rate
        self._longest_seconds = _assets.load(
            assets, _assets.STATISTICS, "longest_seconds", p.max_seconds
        )
        self._tokenizer, self._own_vocabulary = tokenizer_and_vocabulary(p, assets)
        self._speech_pipeline = Pipeline(
            p,
            frontend,
            ColumnReader(p.columns),
            _make_augmentation(p, frontend),
            p.cache.Instantiate() if p.cache else None,
            lambda features: require_padded(self.transform(features), "transform"),
            lambda corpus: self.reference_texts(corpus),
            lambda texts: self._made_vocabulary.encode_texts(texts),
            is_overridden(self, "transform", SpeechInput),
        )

    def transform(self, features: Padded) -> Padded:
        """Returns normalised features as they are. A subclass may change their values, not shape.

        It runs in training and after it, before any augmentation of the features.
        """
        return features

    @property
    def vocabulary(self) -> Sequence[str]:
        """The tokens of `make_vocabulary`, by id."""
        return self._token_names

    @vocabulary.setter
    def vocabulary(self, names: Sequence[str]) -> None:
        self._token_names = names

    @classmethod
    def planned_sizes(cls, p: Params) -> tuple[int, int] | None:
        size = p.tokenizer.cls.planned_vocab_size(p.tokenizer) if p.tokenizer else len(RESERVED)
        return (_make_frontend(p).feature_dim, size) if size else None

    @classmethod
    def planned_frame_seconds(cls, p: Params) -> float:
        frontend = _make_frontend(p)
        return frontend.hop_samples / frontend.sample_rate

    @classmethod
    def fit_assets(cls, p: Params, corpus: Index) -> Assets:
        _check(p)
        ColumnReader(p.columns).require(corpus, training=True)
        frontend = _make_frontend(p)
        require_frame_counts(frontend)
        _check_stored_features(p, frontend, corpus, _make_augmentation(p, frontend))
        sample = np.arange(0, len(corpus), len(corpus) // _SAMPLE_SIZE + 1)
        warn_of_unsuited_rules(p, list(corpus.texts.take(sample)))
        _log.info("Learning the tokens and the feature statistics")
        tokens = _fit_tokenizer(p.tokenizer, _Transcripts(p, corpus)) if p.tokenizer else {}
        if p.tokenizer and (order := token_ngram_order(p)):
            with user_code("building input.tokenizer"):
                vocabulary = TokenizerVocabulary(p.tokenizer.Instantiate(tokens), None)
            tokens = {**tokens, **fit_token_ngrams(vocabulary, _Transcripts(p, corpus), order)}
        mean, stddev = np.zeros(frontend.feature_dim), np.ones(frontend.feature_dim)
        if frontend.needs_statistics:
            (mean,), (stddev,) = _statistics.of_corpus(frontend, corpus, p.stall_seconds)
        longest = min(float(corpus.seconds.max()), p.max_seconds)
        values = _assets.dump(mean=mean.tolist(), stddev=stddev.tolist(), longest_seconds=longest)
        return {**tokens, _assets.STATISTICS: values}

    def token_assets_for(self, p: Any, corpus: Index) -> Assets:
        theirs = getattr(p, "tokenizer", None)
        # Only the class that wrote the assets is sure to read them in the same way.
        if not (self._tokenizer and theirs and theirs.cls is self.p.tokenizer.cls):
            return {}
        with user_code("trying the tokens of train.init_from on the training set"):
            if isinstance(self._tokenizer, HuggingFaceTokenizer) and theirs.extend:
                assets = self._tokenizer.extended_assets(theirs, _Transcripts(p, corpus))
            else:
                assets = self._tokenizer.assets_to_keep(_Transcripts(p, corpus))
        return checked_assets(assets, theirs.cls)

    def make_vocabulary(self) -> Vocabulary:
        return self._own_vocabulary

    def make_feature_extractor(self) -> FeatureExtractor:
        pipeline = self._speech_pipeline
        transform = self.transform if is_overridden(self, "transform", SpeechInput) else None
        return SpeechFeatures(pipeline.frontend, pipeline.bounds, self.p.normalization, transform)

    def make_feed(self, corpus: Index, task: Task, seed: int, share: HostShare) -> SpeechFeed:
        pipeline = self._speech_pipeline
        if is_overridden(self, "make_feature_extractor", SpeechInput) and not all(
            is_overridden(self, name, SpeechInput) for name in ("make_feed", "evaluation_batches")
        ):
            raise UserError(
                f"training would bypass {type(self).__name__}.make_feature_extractor. To change "
                "the features, override transform, or set input.frontend to a Frontend of your own."
            )
        _check_stored_features(self.p, pipeline.frontend, corpus, pipeline.augmentation)
        pipeline.columns.require(corpus, training=True)
        selection = select(pipeline, corpus, task, training=True)
        if is_overridden(self, "unusable_rows", SpeechInput):
            reasons = self.unusable_rows(corpus, task) | selection.unusable
            selection = selection._replace(unusable=dict(sorted(reasons.items())))
        feed = SpeechFeed(pipeline, corpus, selection, task, seed, share)
        if isinstance(task, LabelLearner):
            parts = in_parts(feed.corpus, "Counting tokens")
            task.learn_from_labels(pipeline.labels(part) for _, part in parts)
        return feed

    def evaluation_batches(
        self, corpus: Index, on_lost: OnLost, with_labels: bool = True
    ) -> Generator[tuple[Rows, Batch], None, None]:
        pipeline = self._speech_pipeline
        lengths = pipeline.lengths(corpus, (1.0,))[0]
        budget = pipeline.samples(min(self.p.batch_seconds, self.p.micro_batch_seconds))
        if with_labels:
            order = np.argsort(lengths, kind="stable")
            ordered = corpus.take(order)
            labels, columns = pipeline.labels(ordered), pipeline.columns.values(ordered)
            request = Request(order, partition(lengths[order], budget), labels, columns)
        else:  # For transcription, whose results are written in order as they come.
            request = Request(*nearly_in_order(lengths, budget))
        yield from (each for each in pipeline.loader(corpus, on_lost).load(request) if len(each[0]))

    def unusable_rows(self, corpus: Index, task: Task | None) -> dict[int, str]:
        pipeline = self._speech_pipeline
        _check_stored_features(self.p, pipeline.frontend, corpus, None)
        if task is not None and len(corpus):
            pipeline.columns.require(corpus, training=False)
        return select(pipeline, corpus, task, training=False).unusable

    def reference_texts(self, corpus: Index) -> list[str]:
        return list(_Transcripts(self.p, corpus))

    def column_types(self) -> dict[str, tf.DType]:
        return self._speech_pipeline.columns.types

    def longest_training_seconds(self) -> float:
        return self._longest_seconds

    @functools.cached_property
    def _token_names(self) -> Sequence[str]:
        return list(self._made_vocabulary.tokens)

    @functools.cached_property
    def _made_vocabulary(self) -> Vocabulary:
        """What `make_vocabulary` returns. It is asked for late, when a subclass is fully built."""
        return self.make_vocabulary()


class _Transcripts(Iterable[str]):
    """A corpus's normalised transcripts. They can be read many times, and are never all held."""

    def __init__(self, p: SpeechInput.Params, corpus: Index) -> None:
        self._normalizer, self._texts = make_normalizer(p), corpus.texts

    def __iter__(self) -> Iterator[str]:
        return map(self._normalizer, self._texts) if self._normalizer else iter(self._texts)


def _fit_tokenizer(p: Tokenizer.Params, texts: Iterable[str]) -> Assets:
    if not any(texts):
        raise UserError(
            "every transcript in the training set is empty. For a task that needs none, set "
            "input.tokenizer:None."
        )
    with user_code("learning the tokens from the training set"):
        return checked_assets(p.cls.fit_assets(p, texts), p.cls)


def _make_frontend(p: SpeechInput.Params, mean: Any = None, stddev: Any = None) -> Frontend:
    with user_code("building input.frontend"):
        frontend = p.frontend.Instantiate(mean, stddev)
    require_sizes(frontend)
    return frontend


def _make_augmentation(p: SpeechInput.Params, frontend: Frontend) -> list[AugmentationStep]:
    with_own_keys = {"input.noise": p.noise, "input.spec_augment": p.spec_augment}
    steps = make_steps(p.augmentations, with_own_keys, frontend.sample_rate)
    gives_samples = frontend.feature_dim == frontend.hop_samples == 1
    changes_features = any(step.augmentation.applies_to == "features" for step in steps)
    if gives_samples and (changes_features or p.normalization != "global"):
        raise UserError(
            f"a {type(frontend).__name__} has no bins to mask or to normalise: set "
            "input.spec_augment:None and input.normalization:global, and list no step on the "
            "features in input.augmentations"
        )
    return steps


def _check(p: SpeechInput.Params) -> None:
    """Refuses Params that contradict each other."""
    language_of(p)
    if not p.speeds:
        raise UserError("input.speeds needs at least one speed: (1.0,) leaves audio as it is")
    if p.pad_seconds > (p.crop_seconds or LONGEST_SECONDS):
        raise UserError("input.pad_seconds must not be more than input.crop_seconds")
    bounds = p.bucket_upper_bound
    if len(bounds) != len(p.bucket_batch_limit) or list(bounds) != sorted(set(bounds)):
        raise UserError(
            f"input.bucket_upper_bound {bounds} must rise, and input.bucket_batch_limit "
            f"{p.bucket_batch_limit} must have a number for each"
        )


def _check_stored_features(
    p: SpeechInput.Params,
    frontend: Frontend,
    corpus: Index,
    augmentation: Sequence[AugmentationStep] | None,
) -> None:
    """Refuses whatever needs the audio that Lingvo's records lack. Only training has steps."""
    stored = corpus.has(Kind.FEATURES)
    if not stored.any():
        return
    if not frontend.matches_lingvo_records():
        raise UserError(
            "Lingvo's records hold its features, so they need a model that is trained with "
            "input.frontend:LingvoLogMel"
        )
    if p.crop_seconds or p.pad_seconds:
        raise UserError("Lingvo's records hold no audio for input.crop_seconds or pad_seconds")
    if augmentation is not None and stored.all():
        keys = [step.key for step in augmentation if step.augmentation.applies_to == "waveform"]
        if keys or p.speeds != (1.0,):
            remedy = f"remove {keys[0]}" if keys else "set input.speeds:(1.0,)"
            raise UserError(f"Lingvo's records hold no audio to change: {remedy}")
