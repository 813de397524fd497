"""What a release's runs and models give, in a form that can be stored as JSON and compared."""

import json
from pathlib import Path

import numpy as np
import soundfile
import tensorflow as tf

import asrkit

RELEASES = sorted(Path(__file__).parent.glob("v[0-9]*"))
RELEASES_WITH_RUNS = [each for each in RELEASES if (each / "runs.json").exists()]
_PIECE_SAMPLES = 3000


def stored(release, name):
    """One of a release's JSON files."""
    return json.loads((release / f"{name}.json").read_text())


def read_checkpoint(logdir, step):
    """A checkpoint's tensors by name."""
    reader = tf.train.load_checkpoint(str(Path(logdir, "train", f"ckpt-{step:08d}")))
    return {name: reader.get_tensor(name) for name in sorted(reader.get_variable_to_shape_map())}


def summarize_changes(before, after):
    """For each float tensor, the norm of its change and that change along two random vectors."""
    summary = {}
    for name, tensor in after.items():
        if np.asarray(tensor).dtype.kind == "f":
            change = np.ravel(tensor - before.get(name, 0)).astype(np.float64)
            # RandomState, because NumPy promises that its stream never changes.
            vectors = np.random.RandomState(0).normal(size=[2, change.size])
            summary[name] = [float(f"{x:.5g}") for x in (np.linalg.norm(change), *vectors @ change)]
    return summary


def changed_tensors(released, present):
    """The names in a released summary that a present one lacks, or has other numbers for."""
    return [
        name
        for name, numbers in released.items()
        if name not in present
        or not np.allclose(present[name], numbers, rtol=0, atol=0.02 * numbers[0] + 1e-7)
    ]


def metrics_after(logdir, step):
    """The columns of `metrics.jsonl` that do not depend on the clock, for the later steps."""
    lines = map(json.loads, Path(logdir, "train/metrics.jsonl").read_text().splitlines())
    keys = ("step", "loss", "gradient_norm", "learning_rate", "epochs", "skipped_steps")
    return [{key: line[key] for key in keys} for line in lines if line["step"] > step]


def read_scores(logdir, step):
    """The `name: value` lines of each job's score file for a step."""
    return {
        file.parent.name: {
            name: float(value)
            for name, value in (line.split(": ") for line in file.read_text().splitlines())
        }
        for file in sorted(Path(logdir).glob(f"*/score-{step:08d}.txt"))
    }


def parse_output(text):
    """A command's standard output as a list: of its JSON objects, or else of its lines."""
    if text.startswith("{\n"):
        return [json.loads(text)]
    return [json.loads(line) if line.startswith("{") else line for line in text.splitlines()]


def use_from_python(model, audio, with_words):
    """What `asrkit.load` gives for a file. A graph has no word times, so no `with_words`."""
    recognizer, (samples, rate) = asrkit.load(model), soundfile.read(audio, dtype="float32")
    stream = recognizer.stream(rate)
    partial = [
        stream.accept(samples[start : start + _PIECE_SAMPLES])
        for start in range(0, len(samples), _PIECE_SAMPLES)
    ]
    found = {
        "sample_rate": recognizer.sample_rate,
        "text": recognizer.transcribe(audio),
        "partial": partial,
        "streamed": stream.finish().text,
    }
    if with_words:
        found["words"] = _words(recognizer.recognize(samples, rate))
        found["streamed_words"] = _words(stream.finish())
        found["aligned_words"] = _words(recognizer.align(audio, found["text"]))
    return found


def _words(transcript):
    return [[word.word, word.start, word.end, word.confidence] for word in transcript.words]


def differences(released, present, path=""):
    """Where `present` lacks or changes a part of `released`. Dictionaries may gain keys.

    Floats may differ by as much as two kinds of CPU make them.
    """
    if isinstance(released, dict) and isinstance(present, dict):
        return [
            difference
            for key, value in released.items()
            for difference in (
                differences(value, present[key], f"{path}/{key}")
                if key in present
                else [f"{path}/{key} is gone"]
            )
        ]
    if isinstance(released, list) and isinstance(present, list) and len(released) == len(present):
        return [
            difference
            for index, pair in enumerate(zip(released, present, strict=True))
            for difference in differences(*pair, f"{path}/{index}")
        ]
    if isinstance(released, float) and isinstance(present, int | float):
        is_same = np.isclose(present, released, rtol=2e-3, atol=2e-4)
    else:
        is_same = released == present
    return [] if is_same else [f"{path} was {released!r}, and is {present!r}"]
