"""`asrkit audit`, `segment` and `label` on real speech. `make check-preparing` runs them.

$CHECK_SHARE, such as 0.1, takes only that share of the speech, and $CHECK_MODEL another model than
the default. $CHECK_CHAPTERS=dev-ten tries `segment` on the set that its rules were chosen on.
"""

import collections
import itertools
import json
import os
import random
import textwrap

import jiwer
import numpy as np
import soundfile

from asrkit._text.normalization import normalize
from support import speech, spoiling
from support.corpora import finish, start

SHARE = float(os.environ.get("CHECK_SHARE", 1))
MODEL = [f"--model={name}" for name in [os.environ.get("CHECK_MODEL")] if name]
CHAPTERS = os.environ.get("CHECK_CHAPTERS", "test-ten")
TIMER = "--model=facebook/wav2vec2-base-960h"  # It times the true words.


def asrkit(*arguments):
    return finish(start("asrkit", *arguments), timeout=7200)[0]


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def write_manifest(path, texts):
    rows = ({"audio_filepath": str(file), "text": text} for file, text in texts.items())
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def chapters(subset):
    """Returns each chapter's transcripts by file."""
    groups = itertools.groupby(speech.librispeech(subset).items(), lambda each: each[0].parent)
    found = [dict(group) for _, group in groups]
    random.Random(0).shuffle(found)
    left, chosen = round(SHARE * sum(map(len, found))), []
    while left:
        chosen.append(dict(itertools.islice(found.pop().items(), left)))
        left -= len(chosen[-1])
    return chosen


def join(files, path):
    """Writes the files as one, and returns the second at which each starts, and the end."""
    clips = [soundfile.read(file, dtype="int16")[0] for file in files]
    soundfile.write(path, np.concatenate(clips), speech.RATE)
    return np.cumsum([0, *map(len, clips)]) / speech.RATE


def test_audit_ranks_spoiled_labels_first(tmp_path):
    chance, true = random.Random(0), speech.librispeech("dev-ten")
    files = sorted(chance.sample(list(true), round(SHARE * len(true))))
    kinds = dict(zip(chance.sample(files, round(len(files) / 20)), itertools.cycle(spoiling.KINDS)))
    texts = {file: true[file] for file in files}
    for file, kind in kinds.items():
        texts[file] = spoiling.spoiled(true[file], kind, list(true.values()), chance)

    manifest = write_manifest(tmp_path / "spoiled.jsonl", texts)
    lines = json_lines(asrkit("audit", *MODEL, manifest, "--json"))
    assert sorted(each["id"] for each in lines) == sorted(file.stem for file in files)
    first = {each["id"] for each in lines[: len(lines) // 10]}
    found = collections.Counter(kind for file, kind in kinds.items() if file.stem in first)
    likely = {each["id"] for each in lines if each["suspicion"] >= 0.5}
    print(f"{found.total()} of {len(kinds)} are in the first {len(first)}: {dict(found)}")
    print(f"{len(likely)} are called wrong, {sum(x.stem in likely for x in kinds)} of them spoiled")
    assert found.total() >= 0.9 * len(kinds)


def test_segment_recovers_the_speech_that_has_its_text(tmp_path):
    chance, totals, clips = random.Random(0), np.zeros(4), np.zeros(2)
    foreign = list(speech.librispeech("dev-ten" if CHAPTERS == "test-ten" else "test-ten").values())
    chosen = chapters(CHAPTERS)
    manifest = write_manifest(tmp_path / "true.jsonl", collections.ChainMap(*chosen))
    timed = {each["id"]: each["words"] for each in json_lines(asrkit("align", TIMER, manifest))}
    for number, chapter in enumerate(chosen):
        audio, text, out = (tmp_path / f"{number}.{each}" for each in ("flac", "txt", "jsonl"))
        starts = join(chapter, audio)
        paragraphs, lost = spoiling.loosened(list(chapter.values()), foreign, chance)
        text.write_text(textwrap.fill(" ".join(paragraphs)))  # Nothing shows where a clip ends.
        print(asrkit("segment", *MODEL, audio, text, f"--out={out}"))

        rows = json_lines(out.read_text())
        segments = [(x["offset"], x["offset"] + x["duration"], x["text"]) for x in rows]
        spoken = [
            (word["word"], starts[at] + word["start"], starts[at] + word["end"], at not in lost)
            for at, file in enumerate(chapter)
            for word in timed[file.stem]
        ]
        totals += spoiling.measure(segments, spoken)
        for a, b in (starts[at : at + 2] for at in range(len(chapter)) if at not in lost):
            clips += sum(max(min(b, end) - max(a, start), 0) for start, end, _ in segments), b - a
    recovered, recoverable, wrong, written = totals
    print(f"recovered {recovered / recoverable:.1%} of the words' time")
    print(f"and {clips[0] / clips[1]:.1%} of the clips', with their silence")
    print(f"{wrong:.0f} of {written:.0f} words are wrong: {wrong / written:.2%}")
    assert min(recovered / recoverable, clips[0] / clips[1]) >= 0.85
    assert wrong < 0.01 * written


def test_label_gives_segments_that_say_their_text(tmp_path):
    """The model hears each segment again on its own, so a word that was cut would be an error."""
    chapter = chapters(CHAPTERS)[0]
    join(chapter, audio := tmp_path / "chapter.flac")
    asrkit("label", *MODEL, audio, f"--out={(out := tmp_path / 'labels.jsonl')}")
    labels = [normalize(each["text"]) for each in json_lines(out.read_text())]
    again = [normalize(each) for each in asrkit("transcribe", *MODEL, out).splitlines()]
    true = normalize(" ".join(chapter.values()))
    rates = jiwer.wer(true, " ".join(labels)), jiwer.wer(true, " ".join(again))
    print("{} segments. WER: {:.2%}, and {:.2%} when heard again".format(len(labels), *rates))
    assert len(again) == len(labels)
    assert rates[0] < 0.1
    assert rates[1] < rates[0] + 0.015
