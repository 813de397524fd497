"""The figures that have no peer. Each is a sentence, and may use what the pairs have measured."""

import itertools
import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
import soundfile

from benchmarks import runs, work
from benchmarks.sides import measure
from benchmarks.work import Measured

Earlier = Mapping[str, Measured]

_H100_FLOPS = 989e12  # NVIDIA's figure for the SXM card, in dense bfloat16.
_H100_SHARE = 0.4  # Assumed, and high for a model this narrow. A lower one needs fewer cores.


def _ours(earlier: Earlier, name: str, one_core: bool = False) -> Measured:
    return earlier.get(name) or measure("ours", name, one_core)


def matrix_share(earlier: Earlier) -> str:
    rows, frames, dim = work.ENCODER_INPUT
    # For a frame of a block: 23 dim^2 in its dense layers, and two products in attention.
    flops = 3 * 2 * 16 * rows * frames * (23 * dim**2 + 2 * frames * dim)
    ours = flops / np.median(_ours(earlier, "encoder_step").seconds)
    most = measure("alone", "matrix_rate").outputs["flops"]
    return f"encoder_step reaches {ours / 1e9:.0f} of {most / 1e9:.0f} GFLOP/s: {ours / most:.0%}"


def encoder_share(_: Earlier) -> str:
    most, parts = measure("alone", "matrix_rate").outputs["flops"], []
    for name in ("parakeet", "whisper"):
        found = measure("pretrained", f"{name}_encoder")
        rate = found.outputs["flops"] / np.median(found.seconds)
        parts.append(f"{name}'s encoder reaches {rate / 1e9:.0f} ({rate / most:.0%})")
    return f"of {most / 1e9:.0f} GFLOP/s, {', and '.join(parts)}"


def first_word(_: Earlier) -> str:
    def ours() -> tuple[float, float]:
        program, start = Path(sys.executable).with_name("asrkit"), time.time()
        command = [str(program), "transcribe", f"--model={work.PARAKEET}", str(work.short_clip())]
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        ) as process:
            assert process.stdout
            if not process.stdout.readline().strip():
                sys.exit("asrkit transcribe wrote nothing")
            return time.time() - start, 1024 * os.wait4(process.pid, 0)[2].ru_maxrss

    def theirs() -> tuple[float, float]:
        start, found = time.time(), measure("pretrained_peers", "first_word").outputs
        return found["ended"] - start, found["bytes"]

    turns = [(*ours(), *theirs()) for _ in range(4)][1:]  # The first fills the caches.
    seconds, peak, their_seconds, their_peak = np.median(turns, axis=0)
    return (
        f"Parakeet's first words come after {seconds:.1f} s, in {peak / 1e9:.2f} GB, and from "
        f"transformers after {their_seconds:.1f} s, in {their_peak / 1e9:.2f} GB"
    )


def pruning(_: Earlier) -> str:
    (fast, small), (slow, large) = (
        (1000 * np.median(each.seconds), each.outputs["bytes"] / 1e6)
        for each in (measure("alone", "pruned_head"), measure("alone", "full_head"))
    )
    return (
        f"the transducer head takes {fast:.0f} ms and {small:.0f} MB, and unpruned {slow:.0f} ms "
        f"and {large:.0f} MB: {fast / slow:.0%} of the time and {small / large:.0%} of the memory"
    )


def launch(_: Earlier) -> str:
    def importing() -> float:
        start, program = time.perf_counter(), "import os, tensorflow; os._exit(0)"
        subprocess.run([sys.executable, "-c", program], check=True, capture_output=True)
        return time.perf_counter() - start

    def first_step(recipe: str, settings: str) -> float:
        return runs.train(recipe, work.DATA, settings, steps=1).first_step_seconds

    turns = [(importing(), first_step("demo.Conformer", "")) for _ in range(5)]
    imports, demo = np.median(turns, axis=0)
    large = first_step("librispeech.Conformer", "input.batch_seconds:60")
    return (
        f"import tensorflow takes {imports:.1f} s, the demo's first step ends after {demo:.1f} s "
        f"({demo / imports:.1f} times that), and librispeech.Conformer's after {large:.1f} s"
    )


def input_wait(earlier: Earlier) -> str:
    return (
        f"train_ctc waits for input {_ours(earlier, 'train_ctc').outputs['waiting']:.2%} of a step"
    )


def _summary(run: runs.Run) -> str:
    rate = np.median([line["audio_seconds_per_second"] for line in run.metrics[1:]])
    return (
        f"first step after {run.first_step_seconds:.1f} s, then {rate:.1f} audio s/s, "
        f"in {run.peak_bytes / 1e9:.2f} GB"
    )


def longer_utterances(_: Earlier) -> str:
    files, lines = work.librispeech(), []
    audio = np.concatenate([work.samples(file) for file in list(files)[:20]])
    words = " ".join(files.values()).split()
    for seconds in (12, 120):
        soundfile.write(
            file := Path("clip.flac").absolute(), audio[: seconds * work.RATE], work.RATE
        )
        texts = (" ".join(words[at:][: 3 * seconds]) for at in range(0, len(words), 3 * seconds))
        settings = f"{runs.settings(step_seconds=seconds)};input.max_seconds:{seconds}"
        run = runs.train(runs.TRANSDUCER, runs.manifest((file, x) for x in texts), settings, 4)
        lines.append(f"\n  utterances of {seconds} s: {_summary(run)}")
    return "".join(lines)


def larger_corpus(_: Earlier) -> str:
    lines = []
    for rows in (28_000, 280_000):  # About 100 and 1,000 hours.
        data = runs.manifest(itertools.islice(itertools.cycle(work.librispeech().items()), rows))
        run = runs.train(runs.TRANSDUCER, data, runs.settings(step_seconds=40), 4)
        lines.append(f"\n  {rows:,} utterances: {_summary(run)}")
    return "".join(lines)


def _rate_on_one_core(earlier: Earlier, name: str) -> float:
    found = _ours(earlier, name, one_core=True)
    return float(np.median(np.divide(found.audio_seconds, found.seconds)))


def host_share(earlier: Earlier) -> str:
    ours, bare = (_rate_on_one_core(earlier, x) for x in ("samples_from_flac", "bare_decoding"))
    return (
        f"with features on the device, a core delivers {ours:,.0f} audio s/s from FLAC: "
        f"{ours / bare:.0%} of the {bare:,.0f} of bare decoding"
    )


def host_cores(earlier: Earlier) -> str:
    per_core = _rate_on_one_core(earlier, "samples_from_pack")
    seconds = measure("alone", "step_for_xla").audio_seconds
    flops = measure("peers", "step_flops").outputs["flops"] / seconds
    needed = 8 * _H100_SHARE * _H100_FLOPS / flops
    return (
        f"an estimate. At {flops / 1e9:.1f} GFLOP for a second of audio, eight H100s at "
        f"{_H100_SHARE:.0%} of their peak take {needed:,.0f} audio s/s: {needed / per_core:.0f} "
        f"cores that each load {per_core:,.0f} from a pack of 16-bit samples"
    )


FIGURES: dict[str, Callable[[Earlier], str]] = {
    each.__name__: each
    for each in (
        matrix_share,
        encoder_share,
        first_word,
        pruning,
        launch,
        input_wait,
        longer_utterances,
        larger_corpus,
        host_share,
        host_cores,
    )
}
