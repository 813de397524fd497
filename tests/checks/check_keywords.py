"""custom.Keywords on voices that it has not heard: `make check-keywords`.

Each of FSDD's speakers is left out in turn. The digits 0 to 4 are the keywords.
"""

import functools
import json
import statistics
import tempfile

import numpy as np
import soundfile
import soxr

from support import formats, speech
from support.corpora import finish, start
from support.long_runs import timed_run, transcribed

RATE = 8000
SPEAKERS = ("george", "jackson", "lucas", "nicolas", "theo", "yweweler")
KEYWORDS = {"ZERO", "ONE", "TWO", "THREE", "FOUR"}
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


def spotter(recordings, speaker, with_other_sounds, name="", overrides=""):
    """Trains without this speaker, and returns the TFLite file."""
    name = f"{speaker}{'-with-other-sounds' * with_other_sounds}{name}"
    clips = (x for x in sorted(recordings.glob("*.wav")) if speaker not in x.name)
    rows = [{"path": str(x), "text": x.name[0] if x.name[0] < "5" else "other"} for x in clips]
    rows += [{"path": str(x), "text": "other"} for x in other_sounds()] if with_other_sounds else []
    formats.write_json(manifest := folder() / f"{name}.jsonl", rows)
    flags = (
        "--model=custom.Keywords",
        f"--data_dir={manifest}",
        f"--model_params_override={overrides}",
    )
    logdir, minutes, _ = timed_run(folder() / name, *flags)
    if not (out := folder() / f"{name}.tflite").exists():
        finish(start("asrkit", "export", f"--model={logdir}", "--format=tflite", f"--out={out}"))
    print(f"{name}: {minutes:.1f} minutes")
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
    soundfile.write(path := folder() / "recording.wav", np.concatenate(parts).clip(-1, 1), RATE)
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


def means(recordings, with_other_sounds):
    """Returns the share of keywords that are found, and the false accepts an hour."""
    shares, rates = [], []
    for speaker in SPEAKERS:
        path, spans, hours = recording(recordings, speaker, "test-ten")
        model = spotter(recordings, speaker, with_other_sounds)
        right, on_digits, elsewhere = map(len, hits_of(model, path, spans))
        shares.append(right / sum(each[0] < "5" for each in spans))
        rates.append((on_digits + elsewhere) / hours)
        print(f"{shares[-1]:.1%}; false in {hours:.2f} h: {on_digits} on digits, {elsewhere} else")
    print(
        f"found {statistics.mean(shares):.1%}, {statistics.mean(rates):.1f} false accepts an hour"
    )
    return statistics.mean(shares), statistics.mean(rates)


def test_nine_in_ten_are_found_with_two_false_accepts_an_hour(real_data):
    found, false_accepts = means(real_data("fsdd/recordings"), with_other_sounds=True)
    assert found >= 0.9
    assert false_accepts <= 2
