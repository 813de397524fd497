"""A demo model that has really learned, through `asrkit transcribe`, `score` and `load`."""

import json
from pathlib import Path

import jiwer
import numpy as np
import pytest
import soundfile
import soxr

import asrkit
from asrkit.corpus import SyntheticDigits
from support.corpora import ROOT, noise, open_corpus, score_file
from support.shared_run import MODEL, STEPS, STRINGS_PER_VOICE, copy_of_run

EXAMPLE, SPOKEN = ROOT / "examples/digits.flac", "three one four one five nine"
SCORE, HYPS = f"score-{STEPS:08}.txt", f"hyps-{STEPS:08}.txt"


@pytest.fixture(scope="module")
def logdir(tmp_path_factory):
    return copy_of_run(tmp_path_factory)


@pytest.fixture(scope="module")
def recognizer(logdir):
    return asrkit.load(logdir)


@pytest.fixture(scope="module")
def test_set():
    corpus = (
        SyntheticDigits.Params(split="test", strings_per_voice=STRINGS_PER_VOICE)
        .Instantiate()
        .build_index(None)
    )
    return Path(corpus.paths[0]).parents[2]


def texts(path):
    return [line.partition(" ")[2] for line in path.read_text().splitlines()]


def test_the_model_learns_and_its_score_is_jiwers(logdir, cli, test_set):
    refs, hyps = logdir / "decoder_test/refs.txt", logdir / "decoder_test" / HYPS
    score = score_file(logdir / "decoder_test" / SCORE)
    assert score["wer"] == pytest.approx(jiwer.wer(texts(refs), texts(hyps)))
    assert score["cer"] == pytest.approx(jiwer.cer(texts(refs), texts(hyps)))
    assert score["wer"] < 0.1
    assert score["total_samples"] == len(list(test_set.rglob("*.flac")))
    for reference in (refs, test_set):
        assert json.loads(cli("score", reference, hyps, "--json").out)["wer"] == score["wer"]


@pytest.mark.parametrize("head", ["ctc", "transducer"])
def test_transcripts_do_not_change_with_the_batch_size(logdir, cli, test_set, head):
    flags = ["transcribe", f"--model={logdir}", "--format=kaldi", f"--decode_with={head}", test_set]
    small, large = (cli(*flags, f"--batch_seconds={seconds}").out for seconds in (0.1, 1000))
    assert small == large
    assert head != "ctc" or small == (logdir / "decoder_test" / HYPS).read_text()


def test_scores_do_not_change_with_the_batch_size(logdir, trainer):
    files = [logdir / job / SCORE for job in ("eval_dev", "decoder_dev")]
    before = [score_file(file) for file in files]
    for file in files:
        file.unlink()
    trainer(
        MODEL,
        f"--logdir={logdir}",
        f"--job=evaler_once_dev@{STEPS},decoder_once_dev",
        "--model_params_override=input.batch_seconds:1",
    )
    assert score_file(files[0]) == pytest.approx(before[0], rel=1e-4)
    assert score_file(files[1]) == before[1]


def test_files_and_samples_of_any_kind_give_the_same_words(recognizer, tmp_path):
    samples, rate = soundfile.read(EXAMPLE)
    stereo = np.stack([soxr.resample(samples, rate, 44100)] * 2, 1)
    soundfile.write(tmp_path / "stereo.wav", stereo, 44100)
    for audio in (
        EXAMPLE,
        str(tmp_path / "stereo.wav"),
        samples,
        (samples * 32767).astype(np.int16),
    ):
        assert recognizer.transcribe(audio) == SPOKEN
    assert recognizer.transcribe(stereo, sample_rate=44100) == SPOKEN


@pytest.mark.parametrize("count", [0, 1, 399])
def test_a_clip_shorter_than_a_frame_has_no_words(recognizer, tmp_path, count):
    samples = noise(1)[:count]
    soundfile.write(tmp_path / "clip.wav", samples, 16000)
    assert recognizer.transcribe(samples) == recognizer.transcribe(tmp_path / "clip.wav") == ""


@pytest.mark.parametrize(
    ("audio", "message"),
    [
        ("absent.wav", "absent.wav: No such file"),
        (np.full(500, np.nan), "NaN"),
        (np.full(500, 9000.0), "Divide"),
        (np.zeros([2, 500]), r"\[time, channels\]"),
        (np.zeros(500, np.int64), "floats"),
    ],
)
def test_audio_that_cannot_be_right_is_refused(recognizer, audio, message):
    with pytest.raises(asrkit.UserError, match=message):
        recognizer.transcribe(audio)


def test_inputs_are_answered_in_order_and_a_bad_file_loses_nothing_else(
    logdir, cli, test_set, tmp_path
):
    bad, empty, nan = tmp_path / "bad one.wav", tmp_path / "empty.wav", tmp_path / "nan.wav"
    bad.write_text("not audio")
    soundfile.write(empty, [], 16000)
    soundfile.write(nan, [0, np.nan] * 500, 16000, "FLOAT")
    inputs = [EXAMPLE, bad, empty, nan, EXAMPLE, test_set / "v00", EXAMPLE]

    result = cli("transcribe", f"--model={logdir}", "--format=jsonl", *inputs, status=2)

    lines = [json.loads(line) for line in result.out.splitlines()]
    assert [line["id"] for line in lines[:6]] == [
        "digits",
        "bad_one",
        "empty",
        "nan",
        "digits",
        "v00-0-0000",
    ]
    assert [line["text"] for line in [*lines[:5], lines[-1]]] == [
        SPOKEN,
        "",
        "",
        "",
        SPOKEN,
        SPOKEN,
    ]
    assert result.err.count("error:") == 2
    assert str(bad) in result.err


def test_a_missing_file_among_others_is_one_more_that_is_reported(logdir, cli):
    result = cli("transcribe", f"--model={logdir}", "absent.wav", EXAMPLE, status=2)
    assert result.out.splitlines() == ["", SPOKEN]
    assert "error: absent: cannot read absent.wav" in result.err


@pytest.mark.parametrize("suffix", ["flac", "mp3"])
def test_a_long_file_is_recognised_and_aligned_as_well_as_its_clips(
    logdir, cli, test_set, tmp_path, suffix
):
    corpus, file = open_corpus(test_set), tmp_path / f"long.{suffix}"
    clips = [soundfile.read(path)[0] for path in corpus.paths] * 4
    text = " ".join([*corpus.texts] * 4)
    soundfile.write(file, np.concatenate(clips), 16000)
    assert soundfile.info(file).duration > 300  # The longest that is taken whole.
    (tmp_path / "long.txt").write_text(text)
    flags = [f"--model={logdir}", "--window_seconds=6", "--batch_seconds=30"]
    apart = score_file(logdir / "decoder_test" / SCORE)["wer"]
    heard = cli("transcribe", *flags, file).out
    words = json.loads(cli("align", f"--model={logdir}", tmp_path).out)["words"]

    assert jiwer.wer(text, heard) <= apart + 0.03
    assert [each["word"] for each in words] == text.split()
    ends = np.cumsum([len(clip) / 16000 for clip in clips])
    own_clips = np.repeat(range(len(clips)), [len(each.split()) for each in corpus.texts] * 4)
    assert (
        np.mean(np.searchsorted(ends, [(w["start"] + w["end"]) / 2 for w in words]) == own_clips)
        > 0.98
    )


def test_mistakes_in_the_command(logdir, cli, tmp_path):
    assert "no logdir absent" in cli("transcribe", "--model=absent", EXAMPLE, status=2).err
    assert "no checkpoint" in cli("transcribe", f"--model={tmp_path}", EXAMPLE, status=2).err
    assert "absent.wav" in cli("transcribe", f"--model={logdir}", "absent.wav", status=2).err
    assert "not a corpus" in cli("transcribe", f"--model={logdir}", tmp_path, status=2).err
    assert (
        "Did you mean --format?" in cli("transcribe", "--model=m", "--fromat=x", "a", status=2).err
    )
