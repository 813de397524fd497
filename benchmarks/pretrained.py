"""asrkit's side of the benchmarks of Parakeet and Whisper."""

import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

import asrkit
from asrkit._pretrained.find import find_source
from asrkit.core._features import features_spec
from asrkit.core._graphs import compiled
from asrkit.corpus._indexing import index_files
from asrkit.inference.export.sherpa.folder import sherpa_recogniser
from benchmarks import work
from benchmarks.work import Measured, timed


def _transcribe(name: str, files: Sequence[Path], **options: Any) -> Measured:
    decoder = asrkit.load(name, beam_size=1, guards=False, **options)._decoder

    def run(count: int | None = None) -> list[str]:
        results = decoder.transcribe_corpus(index_files(files[:count]), False)
        return [each.transcript.text for ready in results for each in ready]

    seconds, texts = timed(run, at_least=1, warm_up=lambda: run(2))
    return Measured(seconds, {"text": texts}, work.duration(files))


def parakeet() -> Measured:
    return _transcribe(work.PARAKEET, work.parakeet_clips())


def whisper() -> Measured:
    return _transcribe(work.WHISPER, work.whisper_clips(), language="en")


def _exported(name: str, format: str) -> str:
    """Returns an int8 export in the working folder, which the first turn makes."""
    if not Path(format).exists():
        flags = [f"--model={name}", f"--format={format}", "--int8", f"--out={format}"]
        subprocess.run([Path(sys.executable).with_name("asrkit"), "export", *flags], check=True)
    return format


def parakeet_int8() -> Measured:
    return _transcribe(_exported(work.PARAKEET, "onnx"), work.parakeet_clips())


def parakeet_int8_by_sherpa_onnx() -> Measured:
    """A clip at a time, which is its fastest: it pads a batch."""
    threads, files = len(os.sched_getaffinity(0)), work.parakeet_clips()
    transcribe = sherpa_recogniser(Path(_exported(work.PARAKEET, "sherpa")), work.RATE, threads)

    def run(count: int | None = None) -> list[str]:
        return [transcribe(work.samples(each)) for each in files[:count]]

    seconds, texts = timed(run, at_least=1, warm_up=lambda: run(2))
    return Measured(seconds, {"text": texts}, work.duration(files))


def whisper_int8() -> Measured:
    return _transcribe(_exported(work.WHISPER, "onnx"), work.whisper_clips(), language="en")


def _encode(name: str, files: Sequence[Path]) -> Measured:
    """Times the encoder alone, and counts the operations in its matrix products."""
    source = find_source(name)
    model: Any = source.model(source.params())
    features = model.audio_decoder.features_of(list(map(work.samples, files)), work.RATE)
    encoder = model.task.encoder
    graph = compiled(encoder, features_spec(encoder.input_dim))
    seconds, encoded = timed(lambda: graph(features), at_least=3)
    frames = np.asarray(encoded.lengths, float)
    dense = sum(
        each.shape.num_elements()
        for key, each in model.weights.items()
        if key.startswith("encoder.blocks.") and key.endswith("kernel") and each.shape.rank == 2
    )
    attention = 2 * encoder.stage_count * encoder.output_dim * frames  # Scores, then values.
    return Measured(seconds, {"flops": 2 * np.sum(frames * (dense + attention))})


def parakeet_encoder() -> Measured:
    return _encode(work.PARAKEET, work.parakeet_clips()[:6])


def whisper_encoder() -> Measured:
    return _encode(work.WHISPER, work.whisper_clips()[:4])


if __name__ == "__main__":
    work.serve(globals())
