"""What both sides of a benchmark share: the inputs, the clock, and the way they are called.

A side is a process of its own, since the two need different environments. asrkit's goes first, and
leaves in the working folder whatever the peer must have too, such as weights and tokens.
"""

import dataclasses
import os
import re
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import soxr
from numpy.typing import NDArray

Floats = NDArray[np.float32]

DATA = Path(os.environ.get("ASRKIT_DATA") or "data").absolute()
SPEECH = Path(os.environ.get("ASRKIT_SPEECH") or "speech").absolute()
# `make check-from-scratch` leaves these two.
MINI_RUN = Path(os.environ.get("ASRKIT_RUNS") or "runs", "from-scratch/Mini").absolute()
MINI_LM = MINI_RUN.with_name("4.arpa")
RATE = 16000
WAV2VEC2 = "facebook/wav2vec2-base-960h"
PARAKEET = "nvidia/parakeet-tdt-0.6b-v3"
WHISPER = "openai/whisper-base"
BEAM = 16
ENCODER_INPUT = (8, 250, 144)
CTC_LOGITS = (32, 300, 1024)
TRANSDUCER_LOGITS = (4, 300, 61, 1024)
FEATURES = (32, 1200, 80)
WARP_FRAMES = 80
STEP_SECONDS = 200
STEPS = 5  # The first is not timed.


@dataclasses.dataclass
class Measured:
    seconds: Sequence[float]  # Of each round.
    outputs: Mapping[str, Any]  # To compare with the other side's.
    audio_seconds: float | Sequence[float] = 0.0  # In each round, if the figure is a rate.


def timed(
    run: Callable[[], Any], at_least: int = 5, warm_up: Callable[[], Any] | None = None
) -> tuple[list[float], Any]:
    """Returns each round's seconds after a first, for three seconds or more, and a result."""
    result, seconds = (warm_up or run)(), list[float]()
    while len(seconds) < at_least or sum(seconds) < 3:
        del result  # So that no round has to find room beside it.
        start = time.perf_counter()
        result = run()
        seconds.append(time.perf_counter() - start)
    return seconds, result


def serve(functions: Mapping[str, Any]) -> None:
    """Runs the function that the command line names, and saves what it measured."""
    found: Measured = functions[sys.argv[1]]()
    outputs: dict[str, Any] = {
        f"output {name}": np.asarray(each) for name, each in found.outputs.items()
    }
    np.savez("measured.npz", seconds=found.seconds, audio_seconds=found.audio_seconds, **outputs)


def peak_bytes(process: int | str = "self") -> int:
    status = Path(f"/proc/{process}/status").read_text()
    return 1024 * int(status.partition("VmHWM:")[2].split()[0])


def normal(*shape: int, seed: int = 0) -> Floats:
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def labels(rows: int) -> NDArray[np.int32]:
    return np.random.default_rng(1).integers(1, 1024, (rows, 60), np.int32)


def _transcripts(subset: Path, which: slice) -> dict[Path, str]:
    """Returns some transcripts of a subset of LibriSpeech, by file."""
    lists = sorted(subset.glob("*/*/*.trans.txt"))
    lines = [(x, line.partition(" ")) for x in lists for line in x.read_text().splitlines()]
    return {each.with_name(f"{name}.flac"): text for each, (name, _, text) in lines[which]}


def librispeech() -> dict[Path, str]:
    """Returns the transcripts of the corpus's first 174 files, by file."""
    return _transcripts(DATA / "LibriSpeech/train-clean-5", slice(174))


def parakeet_clips() -> list[Path]:
    return list(librispeech())[::11]


def whisper_clips() -> list[Path]:
    return list(librispeech())[1:160:5]


def speechocean() -> dict[Path, str]:
    """Returns the transcripts of every twelfth utterance of speechocean762's training set."""
    root = SPEECH / "speechocean762"
    paths, texts = (
        dict(line.split(maxsplit=1) for line in (root / "train" / name).read_text().splitlines())
        for name in ("wav.scp", "text")
    )
    return {root / paths[id]: texts[id] for id in list(paths)[::12]}


def persian() -> dict[Path, str]:
    """Returns the transcripts of every sixth clip of the Persian training set."""
    rows = [x.split("\t") for x in (SPEECH / "persian/train.tsv").read_text("utf-8").splitlines()]
    return {SPEECH / "persian/clips" / row[1]: row[2] for row in rows[1::6]}


def dev_ten_sample() -> dict[Path, str]:
    """Returns the transcripts of every sixth utterance of dev-ten."""
    return _transcripts(SPEECH / "LibriSpeech/dev-ten", slice(None, None, 6))


def as_sentence(text: str) -> str:
    return f"{text.capitalize()}." if text.isupper() else text


def short_clip() -> Path:
    return min(librispeech(), key=lambda file: file.stat().st_size)


def an4(split: str) -> dict[Path, str]:
    names = (DATA / f"an4/etc/an4_{split}.fileids").read_text().split()
    lines = (DATA / f"an4/etc/an4_{split}.transcription").read_text().splitlines()
    texts = (re.sub(r"</?s>|\(.*\)", "", line).strip() for line in lines)
    return {DATA / f"an4/wav/{name}.wav": text for name, text in zip(names, texts, strict=True)}


def an4_dev() -> dict[Path, str]:
    return dict(list(an4("train").items())[::10])


def resampled(file: Path) -> Floats:
    audio, rate = soundfile.read(file, dtype="float32")
    return audio if rate == RATE else soxr.resample(audio, rate, RATE)


def samples(file: Path) -> Floats:
    return soundfile.read(file, dtype="float32")[0]


def duration(files: Iterable[Path]) -> float:
    return sum(soundfile.info(file).duration for file in files)


def word_error_rate(texts: Mapping[Path, str], hypotheses: Sequence[str]) -> float:
    errors = 0
    for reference, hypothesis in zip(texts.values(), hypotheses, strict=True):
        row = list(range(len(hypothesis.split()) + 1))
        for said in reference.split():
            above, row = row, [row[0] + 1]
            for at, heard in enumerate(hypothesis.split()):
                row.append(min(above[at] + (said != heard), above[at + 1] + 1, row[at] + 1))
        errors += row[-1]
    return errors / sum(len(text.split()) for text in texts.values())


def searched(decoder: Callable[[float, float], Callable[[Floats], str]]) -> Measured:
    """Tunes a decoder's language model weight and word bonus on Dev, then times it on Test."""
    dev, test = (list(np.load(f"{name}.npz").values()) for name in ("dev", "test"))
    grid = [(weight, bonus) for weight in (0.5, 1, 2, 4) for bonus in (0, 2, 4, 8)]
    best = min(grid, key=lambda pair: word_error_rate(an4_dev(), list(map(decoder(*pair), dev))))
    decode, files = decoder(*best), an4("test")
    seconds, heard = timed(lambda: list(map(decode, test)))
    return Measured(seconds, {"wer": word_error_rate(files, heard)}, duration(files))


def changes(before: Floats, after: Floats) -> dict[str, float]:
    """Summarises what SpecAugment did, as shares, since each side's random draws differ."""
    masked = np.stack([row == np.median(row) for row in after])
    return {"masked": masked.mean(), "warped": (before != after)[~masked].mean()}


def contents(batches: Sequence[tuple[Any, Any, Any]]) -> dict[str, float]:
    """Summarises batches that are each features, their lengths and the numbers of tokens."""
    rows = [row[:n] for x, sizes, _ in batches for row, n in zip(x, sizes, strict=True)]
    return {
        "frames": sum(map(len, rows)),
        "tokens": sum(int(np.sum(tokens)) for *_, tokens in batches),
        "power": float(np.mean(np.concatenate(rows) ** 2)),
    }
