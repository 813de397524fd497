"""The larger corpora of the long checks, under $ASRKIT_SPEECH, and transformers' transcripts."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr

ROOT = Path(__file__).parents[2]
RATE = 16000


def corpus_folder(name):
    """Returns a corpus's folder, or skips."""
    folder = Path(os.environ.get("ASRKIT_SPEECH", "speech"), name).absolute()
    if not folder.exists():
        pytest.skip(f"needs {name} under $ASRKIT_SPEECH")
    return folder


def kept_folder(name, otherwise):
    """Returns a folder whose files outlive the check, if $ASRKIT_RUNS is set."""
    folder = Path(os.environ.get("ASRKIT_RUNS") or otherwise, name)
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def librispeech(subset):
    """Returns the transcripts of `dev-ten` or `test-ten`, by file."""
    lists = sorted(corpus_folder(f"LibriSpeech/{subset}").glob("*/*/*.trans.txt"))
    lines = [(x, line.partition(" ")) for x in lists for line in x.read_text().splitlines()]
    return {each.with_name(f"{name}.flac"): text for each, (name, _, text) in lines}


def speechocean():
    """Returns the transcripts of speechocean762's test set, by file."""
    root = corpus_folder("speechocean762")
    paths, texts = (
        dict(line.split(maxsplit=1) for line in (root / "test" / name).read_text().splitlines())
        for name in ("wav.scp", "text")
    )
    return {root / path: texts[name] for name, path in paths.items()}


def english_clips():
    """Returns the transcripts of 200 clips under 30 s: test-ten's and speechocean762's in turn."""
    read = [x for x in librispeech("test-ten").items() if soundfile.info(x[0]).duration < 30]
    halves = [
        [clips[n * len(clips) // 100] for n in range(100)]
        for clips in (read, list(speechocean().items()))
    ]
    return dict(clip for pair in zip(*halves, strict=True) for clip in pair)


def persian_clips(scratch):
    root = corpus_folder("persian")
    rows = (root / "test.tsv").read_text("utf-8").splitlines()[1:]
    return as_wav([root / "clips" / row.split("\t")[1] for row in rows], "persian", scratch)


def noise_clips(scratch):
    """Returns ESC-10's 400 clips, and three of silence."""
    files = as_wav(sorted(corpus_folder("esc10").glob("*/*.ogg")), "esc10", scratch)
    for seconds in (1, 5, 29):
        files.append(files[0].with_name(f"silence-{seconds}.wav"))
        soundfile.write(files[-1], np.zeros(seconds * RATE), RATE)
    return files


def as_wav(files, name, scratch):
    """Returns mono 16 kHz copies, so that both sides read the same samples."""
    copies = [kept_folder(name, scratch) / f"{file.stem}.wav" for file in files]
    for file, copy in zip(files, copies, strict=True):
        if not copy.exists():
            samples, rate = soundfile.read(file, dtype="float32", always_2d=True)
            soundfile.write(copy, soxr.resample(samples.mean(1), rate, RATE).clip(-1, 1), RATE)
    return copies


def by_transformers(model, files, scratch, **options):
    """Returns transformers' greedy transcript of each file. The options are `generate`'s."""
    variant = ".".join(map(str, options.values())) or "any"
    out = kept_folder("peer", scratch) / f"{model.split('/')[1]}.{variant}.jsonl"

    def texts():
        rows = map(json.loads, out.read_text().splitlines()) if out.exists() else ()
        return {row["path"]: row["text"] for row in rows}

    if set(map(str, files)) - set(texts()):
        (listing := scratch / "files.txt").write_text("".join(f"{file}\n" for file in files))
        script = ROOT / "tests/support/transformers_transcriber.py"
        command = [os.environ["TORCH_PYTHON"], script, model, listing, out, json.dumps(options)]
        subprocess.run(command, check=True)
    found = texts()
    return [found[str(file)] for file in files]
