"""custom.Parakeet and custom.Whisper with their defaults, on real speech.

`make check-fine-tuning` runs them. With $ASRKIT_RUNS, a run is kept there, and so is trained once.
"""

import json
import os
import re
import subprocess

import jiwer
import numpy as np
import pytest
import soundfile

import asrkit
from asrkit._scoring.rates import error_rates
from asrkit._searching.whisper.windows import Request
from asrkit._store.logdir import Logdir
from asrkit._text.english import whisper_normalize
from asrkit._text.normalization import normalize
from support import speech
from support.corpora import ROOT
from support.long_runs import clips_of_test_ten, timed_run, transcribed, write_down
from support.spoken import midpoints_inside

BASES = {"Parakeet": "nvidia/parakeet-tdt-0.6b-v3", "Whisper": "openai/whisper-base"}
CORPORA = {"Parakeet": "speechocean762", "Whisper": "persian"}


def tuned(recipe, tmp_path_factory):
    """Returns a run's logdir, and the minutes and the gigabytes that it took."""
    top = speech.kept_folder("tuned", tmp_path_factory.getbasetemp())
    flags = [f"--model=custom.{recipe}", f"--data_dir={speech.corpus_folder(CORPORA[recipe])}"]
    flags += [f"--model_params_override=train.init_from:{BASES[recipe]}"] * (recipe == "Whisper")
    return timed_run(top / recipe, *flags)


@pytest.mark.parametrize(
    ("recipe", "rate", "most"), [("Parakeet", "wer", 90), ("Whisper", "cer", 60)]
)
def test_the_run_lowers_the_errors_on_test_by_two_fifths(recipe, rate, most, tmp_path_factory):
    logdir, minutes, gigabytes = tuned(recipe, tmp_path_factory)
    run = asrkit.Run(logdir)
    before, after = (run.scores("test")[step][rate] for step in (0, run.best_step))
    print(f"{before:.2%} to {after:.2%}, in {minutes:.0f} minutes and {gigabytes:.1f} GB")
    assert after <= 0.6 * before
    assert minutes <= most
    assert gigabytes <= 12


def style_of(texts):
    """Returns the shares that open with a capital and that end a sentence, and commas per word."""
    commas = sum(x.count(",") for x in texts) / sum(len(x.split()) for x in texts)
    opens = np.mean([x[:1].isupper() and not x.isupper() for x in texts])
    return np.array([opens, np.mean([bool(re.search(r"[.?!]\W*$", x)) for x in texts]), commas])


@pytest.mark.parametrize(("recipe", "margin"), [("Parakeet", 0.003), ("Whisper", 0.01)])
def test_it_still_writes_read_english(recipe, margin, tmp_path_factory):
    texts, logdir = speech.librispeech("test-ten"), tuned(recipe, tmp_path_factory)[0]
    after, _ = transcribed(logdir, *["--language=en"] * (recipe == "Whisper"), *texts)
    write_down(f"tuned.{recipe}", after)
    if not (kept := logdir.with_suffix(".base.json")).exists():
        kept.write_text(json.dumps(clips_of_test_ten(BASES[recipe])))
    both = json.loads(kept.read_text()), after
    references = list(map(whisper_normalize, texts.values()))
    rates = [jiwer.wer(references, list(map(whisper_normalize, each))) for each in both]
    print("WER {:.2%} to {:.2%}".format(*rates), "style {} to {}".format(*map(style_of, both)))
    assert rates[1] <= rates[0] + margin
    assert all(style_of(after) >= 0.75 * style_of(both[0]))


def persian_recording(tmp_path, count):
    """Returns clips of Test with pauses between, their texts, and the spans of their speech."""
    rows = (speech.corpus_folder("persian") / "test.tsv").read_text("utf-8").splitlines()[1:]
    pieces, spans, random = [], [], np.random.default_rng(0)
    for file in speech.persian_clips(tmp_path)[:count]:
        clip, offset = soundfile.read(file, dtype="float32")[0], sum(map(len, pieces))
        power = np.convolve(clip**2, np.ones(1600), "same")
        spans.append((offset + np.flatnonzero(power > power.max() / 100)[[0, -1]]) / speech.RATE)
        pieces += [clip, np.zeros(int(random.uniform(0.1, 1) * speech.RATE), np.float32)]
    return np.concatenate(pieces), [x.split("\t")[2] for x in rows[:count]], np.array(spans)


def test_whispers_subtitles_are_well_timed(tmp_path, tmp_path_factory):
    samples, texts, spans = persian_recording(tmp_path, 100)
    soundfile.write(file := tmp_path / "long.flac", samples, speech.RATE)
    logdir = tuned("Whisper", tmp_path_factory)[0]
    lines, _ = transcribed(logdir, "--format=srt", file)
    clocks = re.findall(r"(\d+):(\d+):(\d+),(\d+)", " ".join(x for x in lines if "-->" in x))
    times = np.array(clocks, float) @ [3600, 60, 1, 0.001]
    outside = np.maximum(spans[:, :1] - times, times - spans[:, 1:]).clip(0).min(0)
    cues = times.reshape(-1, 2)
    covered = (np.minimum(cues[:, 1:], spans[:, 1]) - np.maximum(cues[:, :1], spans[:, 0])).clip(0)
    share = covered.sum() / np.diff(spans).sum()
    print(f"{len(cues)} cues in {len(samples) / speech.RATE:.0f} s cover {share:.1%} of the speech")
    print(f"{np.mean(outside < 0.5):.1%} of their edges are within 0.5 s of it")

    found = asrkit.load(logdir).recognize(file)
    words = [(word, span) for x, span in zip(texts, spans, strict=True) for word in x.split()]
    reference, widened = " ".join(x for x, _ in words), [x + [-0.2, 0.2] for _, x in words]  # noqa: RUF005
    inside = np.mean(midpoints_inside(found, reference, widened))
    cer = jiwer.cer(normalize(reference, "fa"), normalize(found.text, "fa"))
    print(f"{inside:.1%} of the words lie in their own sentence's speech. CER {cer:.1%}")
    assert min(share, np.mean(outside < 0.5), inside) >= 0.9


def test_whisper_still_writes_timestamps(tmp_path, tmp_path_factory):
    """Other runtimes make their subtitles of these."""
    samples, _, spans = persian_recording(tmp_path, 60)
    decoder = asrkit.load(tuned("Whisper", tmp_path_factory)[0])._decoder
    whisper, errors = decoder.transcriber._decoder, []
    for own in spans.reshape(-1, 4, 2):
        offset = max(own[0, 0] - 0.5, 0)
        clip = samples[
            int(offset * speech.RATE) : int(min(own[-1, 1] + 0.5, offset + 30) * speech.RATE)
        ]
        (window,) = whisper.encode(decoder.features_of([clip], speech.RATE))
        ids = whisper.decode([Request(window, "fa", timestamps=True)])[0].hypotheses[0].ids
        stamps = offset + np.array([x for x in map(whisper.tokens.seconds, ids) if x is not None])
        errors += np.abs(own.reshape(-1, 1) - stamps).min(1).tolist()
    print(f"a sentence's edge is a median of {np.median(errors):.2f} s from a timestamp")
    print(f"and {np.mean(np.less(errors, 0.5)):.0%} are within 0.5 s")
    assert np.median(errors) < 0.25


def test_whisper_still_writes_nothing_over_noise(tmp_path, tmp_path_factory):
    files = speech.noise_clips(tmp_path)[2::4]
    texts, _ = transcribed(tuned("Whisper", tmp_path_factory)[0], *files)
    worded = {x.name: text for x, text in zip(files, texts, strict=True) if re.search(r"\w", text)}
    print(f"words for {len(worded)} of {len(files)} clips: {worded}")
    assert len(worded) <= 0.03 * len(files)


@pytest.mark.parametrize("recipe", BASES)
def test_the_peers_give_the_words_of_its_export(recipe, cli, tmp_path, tmp_path_factory):
    logdir = tuned(recipe, tmp_path_factory)[0]
    out = tmp_path / ("out-ct2" if recipe == "Whisper" else "out")
    cli("export", f"--model={logdir}", "--format=huggingface", f"--out={out}")
    files = speech.persian_clips(tmp_path) if recipe == "Whisper" else list(speech.speechocean())
    files = files[:: len(files) // 60]
    np.savez(f"{out}.npz", *(soundfile.read(each, dtype="float32")[0] for each in files))
    ours, _ = transcribed(logdir, "--guards=false", "--beam_size=1", *files)

    saved = Logdir(logdir).checkpoints.files(asrkit.Run(logdir).best_step)
    share = sum(x.stat().st_size for x in saved) / (out / "model.safetensors").stat().st_size
    print(f"a checkpoint is {share:.1%} of the model")
    assert share < 0.05 or recipe == "Whisper"
    script, results = ROOT / "tests/support/exported_runner.py", tmp_path / "peers.json"
    subprocess.run([os.environ["TORCH_PYTHON"], script, results, out], check=True)
    for peer, texts in json.loads(results.read_text())[str(out)].items():
        rates = error_rates(ours, texts)
        print(f"{peer}: {rates['wer']:.2%} of {rates['words']} words differ")
        assert rates["wer"] <= 0.01 or peer == "by_faster_whisper_unpadded"  # Its input differs.
