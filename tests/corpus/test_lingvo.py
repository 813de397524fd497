"""Lingvo's records and front end, against files that Lingvo wrote where they are at hand."""

import json

import numpy as np
import pytest
import soundfile
import tensorflow as tf

from asrkit import UserError, ops
from asrkit.core import Padded
from asrkit.corpus import Index, _audio
from asrkit.inputs import LingvoLogMel, Reverberation, SpeechInput
from support import formats
from support.corpora import TINY, fitted, never_lost, noise, open_corpus


def lingvo_log_mel(samples):
    """In float64, from the definition."""
    frames = np.lib.stride_tricks.sliding_window_view(32768 * samples, 401)[::160]
    windowed = (frames[:, 1:] - 0.97 * frames[:, :-1]) * np.hanning(401)[:-1]
    triangles = tf.signal.linear_to_mel_weight_matrix(80, 513, 16000, 125, 7600, tf.float64)
    return np.log(np.maximum(np.abs(np.fft.rfft(windowed, 1024)) @ triangles.numpy(), 1))


def write_records(path, examples):
    with tf.io.TFRecordWriter(str(path)) as writer:
        for id, text, frames in examples:
            example = tf.train.Example()
            example.features.feature["uttid"].bytes_list.value.append(id.encode())
            example.features.feature["transcript"].bytes_list.value.append(text.encode())
            example.features.feature["frames"].float_list.value.extend(np.ravel(frames))
            writer.write(example.SerializeToString())
    return path


def test_the_front_end_follows_its_definition():
    samples = noise(0.7).astype(np.float32)
    audio = Padded(np.stack([samples] * 3), [11200, 401, 400])
    features = LingvoLogMel.Params().Instantiate().compute_features(audio)
    assert features.lengths.numpy().tolist() == [68, 1, 0]
    np.testing.assert_allclose(features.values[0], lingvo_log_mel(samples), atol=1e-3)


@pytest.mark.parametrize("name", ["7_jackson_0.16k", "chirp_silence_noise.16k"])
def test_the_front_end_matches_lingvos_output(real_data, name):
    folder = real_data("../reference/lingvo")
    features = (
        LingvoLogMel.Params()
        .Instantiate()
        .compute_features(ops.read_audio([f"{folder}/{name}.wav"])[0])
    )
    expected = np.load(folder / f"{name}.logmel.npy").reshape(-1, 80)
    np.testing.assert_allclose(features.values[0], expected, rtol=0, atol=1e-3)


def test_lingvos_own_records(real_data):
    folder = real_data("../reference/lingvo")
    expected = json.loads((folder / "fsdd20.json").read_text())
    corpus = open_corpus(f"tfrecord:{folder}/fsdd20.tfrecords-*")
    assert list(corpus.ids) == [each["uttid"] for each in expected]
    assert list(corpus.texts) == [each["transcript"] for each in expected]
    shard = tf.data.TFRecordDataset(corpus.paths[0])
    for row, (each, record) in enumerate(zip(expected, shard, strict=True)):
        frames = _audio.read(_audio.Clip.of(corpus, row))
        stored = tf.train.Example.FromString(record.numpy()).features.feature["frames"]
        np.testing.assert_array_equal(frames, stored.float_list.value)
        assert len(frames) == 80 * each["num_frames"]
        assert frames.sum(dtype=np.float64) == pytest.approx(each["frames_sum"], rel=1e-6)


@pytest.fixture
def utterances(tmp_path):
    """Four utterances, as audio files and as two shards of Lingvo's records."""
    utterances = formats.some_speech(tmp_path / "audio", ["a b", "b", "a", "b a"])
    examples = [(e.id, e.text, lingvo_log_mel(soundfile.read(e.path)[0])) for e in utterances]
    for n in range(2):
        write_records(tmp_path / f"train.tfrecords-0000{n}-of-00002", examples[2 * n : 2 * n + 2])
    return utterances


def test_records_and_their_audio_give_the_same_features_in_one_batch(utterances, tmp_path):
    records, audio = open_corpus(tmp_path), open_corpus(formats.nemo(utterances, tmp_path / "m"))
    pipeline = fitted(SpeechInput.Params(frontend=LingvoLogMel.Params()), records)

    ((rows, batch),) = pipeline.evaluation_batches(Index.concatenate([records, audio]), never_lost)

    values, lengths = (each.numpy()[np.argsort(rows)] for each in batch.features)
    np.testing.assert_array_equal(lengths[:4], lengths[4:])
    np.testing.assert_allclose(values[:4], values[4:], atol=1e-3)
    with pytest.raises(UserError, match=r"input\.frontend:LingvoLogMel"):
        fitted(SpeechInput.Params(), records)
    p = SpeechInput.Params(frontend=LingvoLogMel.Params())
    with pytest.raises(UserError, match=r"no audio to change: set input\.speeds"):
        fitted(p.Copy().Set(speeds=(0.9,)), records)
    with pytest.raises(UserError, match=r"no audio to change: remove input\.augmentations\[0\]"):
        fitted(p.Copy().Set(augmentations=[Reverberation.Params(folder="rooms")]), records)

    class Doubled(LingvoLogMel):
        def compute_features(self, audio):
            values, lengths = super().compute_features(audio)
            return Padded(2 * values, lengths)

    with pytest.raises(UserError, match=r"input\.frontend:LingvoLogMel"):
        fitted(p.Set(frontend=Doubled.Params()), records)


def test_a_model_trains_on_records_and_transcribes_audio(trainer, cli, utterances, tmp_path):
    pattern, logdir = f"tfrecord:{tmp_path}/train.tfrecords-*", tmp_path / "run"
    overrides = f"--model_params_override={TINY};task.encoder.num_blocks:1;train.max_steps:2"
    log = trainer(
        "--model=custom.Conformer", "--data_dir", pattern, "--logdir", logdir, overrides
    ).err
    assert "input.frontend : LingvoLogMel" in log
    from_audio = cli(
        "transcribe", "--model", logdir, "--format=kaldi", *(e.path for e in utterances)
    ).out
    assert from_audio == cli("transcribe", "--model", logdir, "--format=kaldi", pattern).out


def test_damage_to_records_is_named(tmp_path):
    good = np.ones([5, 80])
    examples = [("a", "x", good), ("b", "x", good[:, 1:]), ("c", "x", good * np.nan)]
    shard = write_records(tmp_path / "x", [*examples, ("d", "x", good)])
    data = shard.read_bytes()
    shard.write_bytes(data[:-50] + b"!" + data[-49:])
    reasons = open_corpus(shard).known_problems()
    assert list(reasons) == [1, 2, 3]
    for row, reason in {1: "not frames of 80", 2: "NaN", 3: "fails its checksum"}.items():
        assert reason in reasons[row]
    shard.write_bytes(data[:-50])
    with pytest.raises(
        UserError, match=rf"{shard} is damaged: the record at byte \d+ is cut short"
    ):
        open_corpus(shard)
    with pytest.raises(UserError, match="no file matches"):
        open_corpus(f"tfrecord:{tmp_path}/y*")
