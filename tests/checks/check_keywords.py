"""custom.Keywords on voices that it has not heard: `make check-keywords`.

Each of FSDD's speakers is left out in turn. The digits 0 to 4 are the keywords.
"""

import functools
import json
import tempfile

import numpy as np
import soundfile
import soxr

from asrkit.tasks.classify import KeywordTask
from support import formats, speech
from support.corpora import finish, start
from support.long_runs import timed_run, transcribed

RATE = 8000
SPEAKERS = ("george", "jackson", "lucas", "nicolas", "theo", "yweweler")
KEYWORDS = {"ZERO", "ONE", "TWO", "THREE", "FOUR"}
THRESHOLDS = (0.1, 0.3, 0.5, DEFAULT := KeywordTask.Params().threshold, 0.9)
TAKES = {"dev-ten": range(25, 50), "test-ten": range(25)}  # The settings were chosen on the first.


@functools.cache
def folder():
    return speech.kept_folder("keywords", tempfile.mkdtemp())


def read(file):
    samples, rate = soundfile.read(file, dtype="float32", always_2d=True)
    return soxr.resample(samples.mean(1), rate, RATE)


def sentences(subset):
    texts = speech.librispeech(subset).items()
    return [file for file, text in texts if KEYWORDS.isdisjoint(text.split())]


def noises(for_training):
    """Returns half of ESC-10. The clips of one recording are on one side."""
    files = sorted(speech.corpus_folder("esc10").glob("*/*.ogg"))
    return [each for each in files if int(each.name.split("-")[1]) % 2 == for_training]


def other_sounds():
    """Returns 8 kHz copies of other speakers' sentences and of noise."""
    (copies := folder() / "other").mkdir(exist_ok=True)
    for file in [*sentences("train-clean-5")[::2], *noises(for_training=True)]:
        if not (copy := copies / f"{file.stem}.wav").exists():
            soundfile.write(copy, read(file).clip(-1, 1), RATE)
    return sorted(copies.iterdir())


def spotter(recordings, speaker):
    """Trains without this speaker, and returns the TFLite file."""
    clips = (x for x in sorted(recordings.glob("*.wav")) if speaker not in x.name)
    rows = [{"path": str(x), "text": x.name[0] if x.name[0] < "5" else "other"} for x in clips]
    rows += [{"path": str(x), "text": "other"} for x in other_sounds()]
    formats.write_json(manifest := folder() / f"{speaker}.jsonl", rows)
    flags = "--model=custom.Keywords", f"--data_dir={manifest}"
    logdir, minutes, _ = timed_run(folder() / speaker, *flags)
    if not (out := folder() / f"{speaker}.tflite").exists():
        finish(start("asrkit", "export", f"--model={logdir}", "--format=tflite", f"--out={out}"))
    print(f"{speaker}: {minutes:.1f} minutes")
    return out


def recording(recordings, speaker, subset):
    """Returns a file of sentences and of all ten digits, over noise, and each digit's times."""
    random, parts, spans = np.random.default_rng(0), [], []
    digits = [recordings / f"{d}_{speaker}_{take}.wav" for d in range(10) for take in TAKES[subset]]
    files, sounds, at = [*digits, *sentences(subset)], [read(x) for x in noises(False)], 0
    for file in (files[each] for each in random.permutation(len(files))):
        samples, pause = read(file), int(random.uniform(0.3, 1) * RATE)
        if file in digits:
            spans.append((file.name[0], at / RATE, (at + len(samples)) / RATE))
        part = np.pad(samples / samples.std(), (0, pause)) * 10 ** (random.uniform(-32, -22) / 20)
        noise = np.resize(sounds[random.integers(len(sounds))], len(part))
        level = part[: len(samples)].std() * 10 ** (-random.uniform(10, 20) / 20)
        parts.append(part + noise * level / max(noise.std(), 1e-3))
        at += len(part)
    soundfile.write(path := folder() / f"{speaker}.wav", np.concatenate(parts).clip(-1, 1), RATE)
    return path, spans, at / RATE / 3600


def hits_of(model, path, spans, *flags):
    """Returns the confidences of the right hits, and of the false ones on digits and elsewhere."""
    (line,), _ = transcribed(model, "--format=jsonl", *flags, path)
    right, on_digits, elsewhere, left = [], [], [], list(spans)
    for hit in json.loads(line)["words"]:
        near = [x for x in spans if x[1] - 0.2 < (hit["start"] + hit["end"]) / 2 < x[2] + 0.2]
        if own := [each for each in near if each[0] == hit["word"] and each in left]:
            left.remove(own[0])
        (right if own else on_digits if near else elsewhere).append(hit["confidence"])
    return right, on_digits, elsewhere


def figures(recordings, speaker):
    """Returns for each threshold the share of keywords found, and the false accepts an hour."""
    if not (file := folder() / f"{speaker}-hits.json").exists():
        path, spans, hours = recording(recordings, speaker, "test-ten")
        hits = hits_of(spotter(recordings, speaker), path, spans, f"--threshold={THRESHOLDS[0]}")
        file.write_text(json.dumps([sum(each[0] < "5" for each in spans), hours, hits]))
    said, hours, hits = json.loads(file.read_text())
    right, on_digits, elsewhere = (np.less_equal.outer(THRESHOLDS, x).sum(1) for x in hits)
    print(
        f"{speaker}: {right} of {said}; in {hours:.2f} h, {on_digits} on digits, {elsewhere} else"
    )
    return right / said, (on_digits + elsewhere) / hours


def test_nine_in_ten_are_found_with_two_false_accepts_an_hour(real_data):
    found, false = np.mean([figures(real_data("fsdd/recordings"), x) for x in SPEAKERS], 0)
    print(f"At {THRESHOLDS}: found {found.round(3)}, with {false.round(1)} false accepts an hour")
    assert found[THRESHOLDS.index(DEFAULT)] >= 0.9
    assert false[THRESHOLDS.index(DEFAULT)] <= 2
