"""The usual runtimes of Parakeet and Whisper, each at its best batch size."""

import functools
import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from benchmarks import work
from benchmarks.work import Floats, Measured, timed

_BATCH_SIZES = (1, 2, 4, 8, 16)

Transcribe = Callable[[list[Floats]], list[str]]  # One batch.


def _at_best_batch_size(name: str, transcribe: Transcribe, files: Sequence[Path]) -> Measured:
    """Batches clips of similar lengths. The first turn tries each size, and notes the best."""

    def run(size: int) -> list[str]:
        clips = sorted(enumerate(map(work.samples, files)), key=lambda each: len(each[1]))
        batches = ([clip for _, clip in clips[at : at + size]] for at in range(0, len(clips), size))
        texts = [" ".join(text.split()) for batch in batches for text in transcribe(batch)]
        return [text for _, text in sorted(zip((row for row, _ in clips), texts, strict=True))]

    def seconds_at(size: int) -> float:
        start = time.perf_counter()
        run(size)
        return time.perf_counter() - start

    warm_up = functools.partial(transcribe, list(map(work.samples, files[:2])))
    if not (best := Path(f"{name}.batch_size")).exists():
        warm_up()
        best.write_text(str(min(_BATCH_SIZES, key=seconds_at)))
    size = int(best.read_text())
    seconds, texts = timed(lambda: run(size), at_least=1, warm_up=warm_up)
    return Measured(seconds, {"text": texts, "batch_size": size}, work.duration(files))


def _transformers(name: str, **options: str) -> Transcribe:
    import torch
    import transformers

    torch.set_flush_denormal(True)
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    architecture = transformers.AutoConfig.from_pretrained(name).architectures[0]
    model = getattr(transformers, architecture).from_pretrained(name, dtype=torch.float32)
    processor = transformers.AutoProcessor.from_pretrained(name)

    @torch.inference_mode()
    def transcribe(clips: list[Floats]) -> list[str]:
        inputs = processor(clips, sampling_rate=work.RATE, return_tensors="pt")
        found = model.generate(**inputs, **options)
        return processor.batch_decode(getattr(found, "sequences", found), skip_special_tokens=True)

    return transcribe


def parakeet() -> Measured:
    return _at_best_batch_size("transformers", _transformers(work.PARAKEET), work.parakeet_clips())


parakeet_int8_by_transformers = parakeet


def whisper_by_transformers() -> Measured:
    transcribe = _transformers(work.WHISPER, language="en")
    return _at_best_batch_size("transformers", transcribe, work.whisper_clips())


def whisper_int8() -> Measured:
    return whisper_by_faster_whisper("int8")


def whisper_by_faster_whisper(compute_type: str = "float32") -> Measured:
    """Pads each clip with silence, as transformers does. Its own padding changes some words."""
    import ctranslate2
    import faster_whisper

    if not Path("converted").exists():
        files = ["tokenizer.json", "preprocessor_config.json"]
        ctranslate2.converters.TransformersConverter(work.WHISPER, copy_files=files).convert(
            "converted"
        )
    threads = len(os.sched_getaffinity(0))
    model = faster_whisper.WhisperModel(
        "converted", "cpu", compute_type=compute_type, cpu_threads=threads
    )
    pipeline = faster_whisper.BatchedInferencePipeline(model)

    def transcribe(clips: list[Floats]) -> list[str]:
        segments, _ = pipeline.transcribe(
            np.concatenate([np.pad(clip, (0, 30 * work.RATE - len(clip))) for clip in clips]),
            language="en",
            beam_size=1,
            clip_timestamps=[{"start": 30 * n, "end": 30 * n + 30} for n in range(len(clips))],
            batch_size=len(clips),
        )
        return [each.text for each in segments]

    return _at_best_batch_size("faster-whisper", transcribe, work.whisper_clips())


def first_word() -> Measured:
    """Loads Parakeet and transcribes a short clip. The caller times the whole process."""
    (text,) = _transformers(work.PARAKEET)([work.samples(work.short_clip())])
    return Measured([], {"text": text, "ended": time.time(), "bytes": work.peak_bytes()})


if __name__ == "__main__":
    work.serve(globals())
