"""The list of augmentation's steps, a user's own steps, and reverberation."""

import logging

import numpy as np
import pytest
import soundfile
import tensorflow as tf

from asrkit import UserError
from asrkit.core import Padded
from asrkit.inputs import Augmentation, Noise, Reverberation, SpecAugment, SpeechInput, Waveform
from support import formats
from support.corpora import feed_of, fitted, never_lost, noise


class MarksFirst(Augmentation):
    """Writes a random number in the first sample, and the step in the last."""

    applies_to = "waveform"

    def augment_utterance(self, values, seed):
        draw = tf.random.stateless_uniform([1], seed.tensor)
        return tf.concat([draw, values[1:-1], [tf.cast(seed.step, tf.float32)]], 0)


class MarksSecond(Augmentation):
    applies_to = "waveform"

    def augment_utterance(self, values, seed):
        return tf.concat([values[:1], tf.random.stateless_uniform([1], seed.tensor), values[2:]], 0)


def on_samples(corpus, *steps, **keys):
    p = SpeechInput.Params(frontend=Waveform.Params(), spec_augment=None, augmentations=steps)
    return fitted(p.Set(**keys), corpus)


def played(pipeline, corpus, numbers):
    """Returns each utterance's samples by its step and its length, which tells it from the rest."""
    steps = zip(numbers, feed_of(pipeline, corpus).steps(numbers, never_lost), strict=True)
    return {
        (number, int(length)): values.numpy()[:length, 0]
        for number, step in steps
        for batch in step.batches
        for values, length in zip(*batch.features, strict=True)
    }


def originals(corpus):
    return {len(x): x for x in (soundfile.read(path)[0] for path in corpus.paths)}


def test_a_seed_depends_on_the_step_and_the_utterance_alone(four_utterances):
    corpus, first, second = four_utterances, MarksFirst.Params(), MarksSecond.Params()
    pipeline = on_samples(corpus, first)

    alone = played(pipeline, corpus, [0, 1, 2])
    split = played(on_samples(corpus, second, first, micro_batch_seconds=1), corpus, [2, 1])

    assert len({x[0] for x in alone.values()} | {x[1] for x in split.values()}) == 12 + 8
    for (number, length), samples in split.items():
        assert (samples[0], samples[-1]) == (alone[number, length][0], number + 1)
        np.testing.assert_array_equal(samples[2:-1], originals(corpus)[length][2:-1])
    ((_, batch),) = pipeline.evaluation_batches(corpus, never_lost)
    assert np.abs(batch.features.values).max() < 1


def test_steps_run_in_order_from_an_override_and_show_in_the_example(four_utterances):
    class Adds(Augmentation):
        applies_to = "features"

        def augment_utterance(self, values, seed):
            return values + 1

    class Doubles(SpecAugment):
        def __call__(self, features, seeds):
            return Padded(2 * super().__call__(features, seeds).values, features.lengths)

    adds, doubles = (f"{__name__}.{each.__qualname__}" for each in (Adds, Doubles))
    p = SpeechInput.Params().FromText(
        f"augmentations:{[adds, doubles]};augmentations[1].time_mask_count:0;spec_augment:None"
    )

    example = feed_of(fitted(p, four_utterances), four_utterances).example_features()

    masked = (example["after"] == 0).all(axis=0)
    assert 0 < masked.sum() <= 54
    np.testing.assert_allclose(example["after"], 2 * (example["before"] + 1) * ~masked, 1e-6)


def test_two_steps_of_one_class_draw_different_numbers(four_utterances):
    class Shifts(Augmentation):
        applies_to = "waveform"

        def __call__(self, x, seeds):
            mark = tf.cast(seeds % 2**20, tf.float32)[:, None]
            return Padded(tf.concat([mark, x.values[:, :-1]], 1), x.lengths)

    pipeline = on_samples(four_utterances, Shifts.Params(), Shifts.Params())
    marks = [x[:2] for x in played(pipeline, four_utterances, [0]).values()]
    assert len(np.unique(marks)) == 8


def fails_at_run_time(self, values, seed):
    return tf.reshape(values, [tf.size(values) + 1])


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"augment_utterance": lambda _, x, seed: x[1:]}, "changes an utterance's length"),
        ({"augment_utterance": lambda _, x, seed: x[:, None]}, "changes an utterance's length"),
        ({"augment_utterance": lambda *_: None}, "float32 tensor, not NoneType"),
        ({"__call__": lambda _, x, seeds: Padded(x.values, x.lengths - 1)}, "changes an utter"),
        ({"augment_utterance": lambda _, x, seed: x.oops}, "(?s)your code failed.*x.oops"),
        ({"augment_utterance": fails_at_run_time}, "(?s)your code failed.*in fails_at_run_time"),
        ({}, "must define augment_utterance or __call__"),
        ({"applies_to": "audio"}, "must set applies_to"),
    ],
)
def test_a_faulty_step_is_refused_by_its_key_with_no_frame_of_ours(
    four_utterances, members, message
):
    step = type("Faulty", (Augmentation,), {"applies_to": "waveform", **members}).Params()
    with pytest.raises(UserError, match=message) as caught:
        played(on_samples(four_utterances, step), four_utterances, [0])
    assert str(caught.value).startswith("input.augmentations[0]: ")
    assert tf.compat.v1.get_variable_scope().caching_device is None  # It breaks later gradients.
    assert "/asrkit/" not in str(caught.value)


def test_an_order_that_cannot_be_kept_is_refused(four_utterances):
    p = SpeechInput.Params(augmentations=[SpecAugment.Params(), MarksFirst.Params()])
    with pytest.raises(UserError, match="MarksFirst changes the waveform, so it must come before"):
        fitted(p, four_utterances)


def test_reverberation_is_a_convolution_from_the_direct_path_at_the_same_level(
    four_utterances, tmp_path
):
    response = noise(1.1) * np.exp(-np.arange(17600) / 3000)  # Longer than some utterances.
    response[300] = -0.9
    soundfile.write(tmp_path / "room.wav", np.stack([response, noise(1.1)], 1), 16000, "FLOAT")
    pipeline = on_samples(four_utterances, Reverberation.Params(folder=str(tmp_path)))

    found = played(pipeline, four_utterances, range(6))

    dry, spared = originals(four_utterances), 0
    wet = {n: np.convolve(x, response)[300 : 300 + n] for n, x in dry.items()}
    for (_, length), samples in found.items():
        if np.array_equal(samples, dry[length]):
            spared += 1
        else:
            level = np.linalg.norm(dry[length]) / np.linalg.norm(wet[length])
            np.testing.assert_allclose(samples, level * wet[length], atol=1e-5)
    assert 5 < spared < 19


def test_an_impulse_response_at_another_rate_keeps_its_delays(four_utterances, tmp_path):
    response = np.zeros(4800)
    response[[900, 2400]] = 0.8, 0.4
    soundfile.write(tmp_path / "room.wav", response, 48000, "FLOAT")
    pipeline = on_samples(
        four_utterances, Reverberation.Params(folder=str(tmp_path), probability=1)
    )

    for (_, length), samples in played(pipeline, four_utterances, [0]).items():
        dry = originals(four_utterances)[length]
        assert np.corrcoef(samples, dry + 0.5 * np.pad(dry, (500, 0))[:length])[0, 1] > 0.97


def test_a_silent_or_lost_recording_leaves_the_audio_as_it_is(four_utterances, tmp_path, caplog):
    soundfile.write(tmp_path / "silent.wav", np.zeros(100), 16000)
    soundfile.write(tmp_path / "lost.wav", noise(0.1), 16000)
    pipeline = on_samples(
        four_utterances, Reverberation.Params(folder=str(tmp_path), probability=1)
    )
    assert len(pipeline._speech_pipeline.augmentation[0].augmentation.clip_corpus) == 2
    (tmp_path / "lost.wav").unlink()

    with caplog.at_level(logging.WARNING):
        found = played(pipeline, four_utterances, range(3))

    assert caplog.text.count("input.augmentations[0] leaves out a clip: cannot read") == 1
    for (_, length), samples in found.items():
        np.testing.assert_array_equal(samples, originals(four_utterances)[length])


@pytest.mark.parametrize("packed", [False, True])
def test_noise_in_the_list_keeps_within_a_corpuss_segments(four_utterances, tmp_path, cli, packed):
    soundfile.write(tmp_path / "hum.wav", np.repeat([-0.5, 0.25, -0.5], 32000), 16000)
    rows = [{"wav": "hum.wav", "txt": "hum", "start": 2, "end": 4}]
    location = formats.write_json(tmp_path / "m.json", rows)
    if packed:
        cli("pack", location, f"--out={tmp_path}/pack")
        location = tmp_path / "pack"
    step = Noise.Params(folder=str(location), probability=0.7, snr_db=(0, 0))

    found = played(on_samples(four_utterances, step), four_utterances, range(3))

    dry = originals(four_utterances)
    added = [(x - dry[n]) / np.sqrt(np.mean(dry[n] ** 2)) for (_, n), x in found.items()]
    assert set(np.round(np.concatenate(added), 3)) == {0, 1}
