"""Checks that hold a tokenizer, a front end or a step of augmentation to its contract."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from asrkit._tokens.tokenizer import checked_assets, joined
from asrkit._tokens.vocabulary import TokenizerVocabulary
from asrkit.core import Padded
from asrkit.core._graphs import compiled, of_any_size
from asrkit.core._vocabulary import UNKNOWN
from asrkit.inputs import Augmentation, Frontend, Tokenizer
from asrkit.inputs._augmenter import make_steps
from asrkit.inputs._frontend_probes import has_local_frames, require_frame_counts, require_sizes
from asrkit.testing._assertions import as_assertion, require, row_alone, valid_frames
from asrkit.testing._layers import pad_with_nan

_SEEDS = 8  # For each length, so that a step that is applied by chance is seen at work.


def check_tokenizer(p: Tokenizer.Params, texts: Sequence[str], lossless: bool = True) -> None:
    """Learns a tokenizer from the texts, and raises AssertionError unless it keeps its contract.

    With `lossless`, each text must also decode to itself, unless it has an unknown token.
    """
    with as_assertion():
        assets = checked_assets(p.cls.fit_assets(p, list(texts)), p.cls)
        tokenizer = p.Instantiate(assets)
        vocabulary, reloaded = (
            TokenizerVocabulary(x, None) for x in (tokenizer, p.Instantiate(assets))
        )
        labels = vocabulary.encode_texts(texts).to_list()
        require(
            tokenizer.encode_texts(texts).to_list() == [list(tokenizer.encode(x)) for x in texts],
            "encode_texts differs from encode, or encode differs from call to call",
        )
        spellings = vocabulary.token_bytes()
        require(
            (reloaded.token_bytes(), reloaded.encode_texts(texts).to_list()) == (spellings, labels),
            "two tokenizers that are built from the same assets differ",
        )
        require(vocabulary.decode([]) == "", "no tokens must decode to no text")
        for text, ids in zip(texts, labels, strict=True):
            if UNKNOWN not in ids:
                decoded, spelt = vocabulary.decode(ids), joined(spellings[id] for id in ids)
                require(decoded == spelt, f"decode gives {decoded!r}, but token_bytes {spelt!r}")
                is_same = decoded == " ".join(text.split())
                require(is_same or not lossless, f"{text!r} comes back as {decoded!r}")


def check_frontend(p: Frontend.Params) -> None:
    """Raises AssertionError unless a front end's sizes are as it says, and padding is invisible.

    Its features must be finite, for silence too, and local if it has `window_samples`.
    """
    with as_assertion():
        frontend: Frontend = p.Instantiate(None, None)
        require_sizes(frontend)
        require_frame_counts(frontend)
        window, hop = frontend.window_samples or frontend.hop_samples, frontend.hop_samples
        lengths = [window + 20 * hop, window + 7 * hop + hop // 2, window, window - 1, 0, window]
        audio = _random_rows(lengths, [], scales=[0.3, 0.01, 0.1, 0.1, 0.1, 0])
        graph = compiled(frontend.normalized_features, _spec_of(audio))
        together = graph(pad_with_nan(audio, extra_frames=3 * hop))
        require(np.isfinite(together.values).all(), "the features are not all finite")
        for row, length in enumerate(lengths):
            alone = frontend.normalized_features(row_alone(audio, row))
            _require_close(
                valid_frames(together, row),
                valid_frames(alone, 0),
                f"the features of {length} samples depend on the padding or on the other rows",
            )
        require(
            frontend.window_samples is None or has_local_frames(frontend),
            "a frame depends on samples outside its window: set window_samples to None",
        )
        frames = valid_frames(together, 0)
        levels = frontend.frame_loudness(frames)
        require(levels.shape == frames.shape[:1], "frame_loudness must give a value for each frame")


def check_augmentation(
    p: Augmentation.Params, sample_rate: int = 16000, feature_dim: int = 80
) -> None:
    """Raises AssertionError unless a step's result depends on its utterance and its seed alone.

    It must also keep lengths and stay finite, for silence and for very short utterances too.
    """
    with as_assertion():
        (step,) = make_steps([p], {}, sample_rate)
        on_waveform = step.augmentation.applies_to == "waveform"
        longest, inner = (sample_rate // 2, []) if on_waveform else (50, [feature_dim])
        lengths = [longest, longest // 3, longest // 3, 1, 0] * _SEEDS
        x = _random_rows(lengths, inner, scales=[0.3, 0.1, 0, 0.1, 0.1] * _SEEDS)
        seconds = np.array(lengths) / (2 * longest)
        draw = step.draw(np.arange(len(lengths)), np.ones(len(lengths), np.int64), seconds)
        graph = compiled(lambda x: step.apply(x, draw, draw.inputs)[0], _spec_of(x))
        try:
            together = graph(pad_with_nan(x, extra_frames=3))
        except tf.errors.InvalidArgumentError:
            step.apply(x, draw, draw.inputs)  # Run eagerly, it says more plainly what is wrong.
            raise
        require(np.isfinite(together.zeroed()).all(), "its result is not all finite")
        for row, length in enumerate(lengths):
            inputs = tf.nest.map_structure(lambda each, at=row: each[at : at + 1], draw.inputs)
            _require_close(
                valid_frames(together, row),
                valid_frames(step.apply(row_alone(x, row), draw, inputs)[0], 0),
                f"an utterance of length {length} depends on the padding, on the other rows, or on "
                "random numbers that do not come from its seed",
            )


def _require_close(one: NDArray[np.float32], other: NDArray[np.float32], complaint: str) -> None:
    tolerance = 1e-4 * np.abs(other).max(initial=1)
    require(one.shape == other.shape and np.allclose(one, other, 1e-3, tolerance), complaint)


def _random_rows(lengths: list[int], inner: list[int], scales: list[float]) -> Padded:
    """Returns normal random values, [batch, time, *inner], with a deviation for each row."""
    random = np.random.default_rng(0)
    rows = [random.normal(0, scale, [max(lengths), *inner]) for scale in scales]
    return Padded(tf.constant(np.stack(rows), tf.float32), tf.constant(lengths, tf.int32))


def _spec_of(x: Padded) -> Padded:
    """Returns the signature of audio or features with any batch size and length."""
    values = of_any_size(x.values) if x.values.shape.rank == 3 else tf.TensorSpec([None, None])
    return Padded(values, tf.TensorSpec([None], tf.int32))
