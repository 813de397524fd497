"""A user's front end, and subclasses of the built-in ones."""

import numpy as np
import pytest
import soundfile
import tensorflow as tf

from asrkit import UserError
from asrkit.core import Padded
from asrkit.core._padded import one_row
from asrkit.inputs import Frontend, LogMel, SpeechInput, Waveform
from support.corpora import feed_of, fitted, never_lost


class Spectrogram(Frontend):
    sample_rate, feature_dim, window_samples, hop_samples = 16000, 33, 64, 48

    def compute_features(self, audio):
        power = tf.abs(tf.signal.stft(audio.values, 64, 48, window_fn=None)) ** 2
        return Padded(tf.math.log(power + 1e-3), self.count_frames(audio.lengths))


class Clamped(LogMel):
    """As in Whisper, the floor follows the loudest bin of the utterance."""

    def compute_features(self, audio):
        features = super().compute_features(audio)
        floor = tf.reduce_max(features.zeroed(), [1, 2], keepdims=True) - 4
        return Padded(tf.maximum(features.values, floor), features.lengths)


def samples_of(corpus):
    return [soundfile.read(path, dtype="float32")[0] for path in corpus.paths]


def test_a_users_features_are_normalised_batched_and_streamed(four_utterances):
    pipeline = fitted(SpeechInput.Params(frontend=Spectrogram.Params()), four_utterances)
    recordings = samples_of(four_utterances)
    windows = [np.lib.stride_tricks.sliding_window_view(x, 64)[::48] for x in recordings]
    plain = [np.log(np.abs(np.fft.rfft(each)) ** 2 + 1e-3) for each in windows]
    expected = [(x - np.concatenate(plain).mean(0)) / np.concatenate(plain).std(0) for x in plain]

    ((rows, batch),) = pipeline.evaluation_batches(four_utterances, never_lost)
    stream = pipeline.make_feature_extractor().open_stream(16000)
    pieces = [stream.add(each, False) for each in np.split(recordings[0], [10, 200, 230, 5000])]

    for row, values, length in zip(rows, *batch.features, strict=True):
        np.testing.assert_allclose(values[:length], expected[row], atol=1e-3)
    streamed = np.concatenate([*pieces, stream.add(recordings[0][:0], True)])
    np.testing.assert_allclose(streamed, expected[0], atol=1e-3)


def test_a_subclass_of_log_mel_is_not_bypassed_and_streams_only_if_it_can(four_utterances):
    p = SpeechInput.Params(frontend=Clamped.Params())
    statistics = SpeechInput.fit_assets(p, four_utterances)
    audio = one_row(samples_of(four_utterances)[0])
    extractor = p.Instantiate(statistics).make_feature_extractor()
    plain = LogMel.Params().Instantiate().compute_features(audio).values.numpy()

    clamped = (
        Clamped.Params().Instantiate(np.full(80, 3), np.full(80, 2)).normalized_features(audio)
    )

    np.testing.assert_allclose(clamped.values, (np.maximum(plain, plain.max() - 4) - 3) / 2, 1e-5)
    with pytest.raises(UserError, match="cannot stream: a frame of Clamped depends on more"):
        extractor.open_stream(16000)


def test_a_subclass_of_waveform_is_treated_as_one(four_utterances):
    class Louder(Waveform):
        def compute_features(self, audio):
            return super().compute_features(Padded(2 * audio.values, audio.lengths))

    p = SpeechInput.Params(frontend=Louder.Params())
    with pytest.raises(UserError, match="a Louder has no bins to mask"):
        fitted(p, four_utterances)
    extractor = fitted(p.Set(spec_augment=None), four_utterances).make_feature_extractor()
    assert extractor(one_row(tf.constant([1.0, 2.0]))).values.numpy().tolist() == [[[2], [4]]]


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"hop_samples": 0.01}, "must set hop_samples to a positive integer"),
        ({"feature_dim": 32}, r"float32 \[batch, time, 32\], but returns float32 \[5, 10, 33\]"),
        ({"hop_samples": 16}, "its count_frames says"),
        ({"compute_features": lambda self, audio: audio.values}, "must return a Padded"),
        ({"compute_features": lambda self, audio: audio.oops}, "(?s)your code failed.*audio.oops"),
    ],
)
def test_a_faulty_front_end_is_refused_before_any_step(four_utterances, members, message):
    p = SpeechInput.Params(frontend=type("Faulty", (Spectrogram,), members).Params())
    with pytest.raises(UserError, match=message):
        fitted(p, four_utterances)


def test_an_extractor_that_training_would_bypass_is_refused(four_utterances):
    class Own(SpeechInput):
        def make_feature_extractor(self):
            return super().make_feature_extractor()

    with pytest.raises(UserError, match=r"would bypass Own\.make_feature_extractor"):
        feed_of(fitted(Own.Params(), four_utterances), four_utterances)
