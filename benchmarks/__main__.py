"""Runs each pair in turn, checks that they agree, and writes build/bench.json."""

import argparse
import contextlib
import dataclasses
import json
import sys
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from asrkit._text.normalization import normalize
from asrkit.ops import edit_distance
from benchmarks import work
from benchmarks.figures import FIGURES
from benchmarks.sides import ROOT, measure

Check = Callable[[Any, Any], bool]  # Of our output and the peer's.


def within(share: float) -> Check:
    return lambda ours, theirs: np.linalg.norm(ours - theirs) <= share * np.linalg.norm(theirs)


def nearly_same_words(ours: Any, theirs: Any) -> bool:
    """Rounding to 8 bits changes a few words, and other ones in each runtime."""
    words = [normalize(" ".join(each)).split() for each in (ours, theirs)]
    return edit_distance(*words) <= 0.03 * len(words[1])


class Pair(NamedTuple):
    target: float
    peers: tuple[str, ...]  # Of several, the faster counts.
    checks: Mapping[str, Check]
    one_core: bool = False
    turns: int = 1  # Of each side. More even out a machine whose speed drifts.
    modules: tuple[str, str] = ("ours", "peers")
    own_targets: Mapping[str, float] = {}  # Of peers that count apart, each in a row of its own.


_LOSS = {"loss": within(1e-4), "gradient": within(5e-3)}  # The peers sum in float32.
_TRAINING = {"loss": within(1e-4), "audio": within(1e-6)}
_SAME_TEXT = {"text": np.array_equal}
_NEARLY_SAME_TEXT = {"text": nearly_same_words}
_SEARCHES, _NO_WORSE = ("pyctcdecode", "flashlight-text"), {"wer": np.less_equal}
_PRETRAINED = ("pretrained", "pretrained_peers")
_FIRST_LOSS, _TUNING = {"loss": within(1e-3)}, ("tuning", "tuning_peers")
_NEEDS = {  # A folder that not every machine has, and where it comes from.
    "mini_search": (work.MINI_RUN, "`make check-from-scratch` leaves it under $ASRKIT_RUNS"),
    "finetune_parakeet": (work.SPEECH / "speechocean762", "Set $ASRKIT_SPEECH"),
    "finetune_whisper": (work.SPEECH / "persian", "Set $ASRKIT_SPEECH"),
}
PAIRS = {
    "encoder_step": Pair(
        1.5, ("torchaudio",), dict.fromkeys(("output", "gradient"), within(1e-4)), turns=3
    ),
    "train_ctc": Pair(1.6, ("Lhotse + torchaudio",), _TRAINING),
    "train_transducer": Pair(4, ("Lhotse + torchaudio",), _TRAINING),
    "ctc_loss": Pair(2, ("torch",), _LOSS),
    "transducer_loss": Pair(10, ("torchaudio",), _LOSS),
    "fbank": Pair(3, ("kaldi-native-fbank", "torchaudio"), {"features": within(1e-5)}, True),
    "input_pipeline": Pair(
        2,
        ("Lhotse",),
        {"frames": within(0.005), "tokens": within(0), "power": within(0.15)},
        True,
        turns=2,
    ),
    "spec_augment": Pair(5, ("Lhotse",), {"masked": within(0.2), "warped": within(0.1)}, True),
    "beam_search": Pair(1.5, _SEARCHES, _NO_WORSE, True, turns=3),
    "mini_search": Pair(1, _SEARCHES, _NO_WORSE, True, modules=("mini", "mini_peers")),
    "transcribe": Pair(1.2, ("transformers",), _SAME_TEXT, turns=3),
    "parakeet": Pair(1.15, ("transformers",), _SAME_TEXT, turns=3, modules=_PRETRAINED),
    "whisper": Pair(
        1.25,
        ("transformers", "faster-whisper"),
        _SAME_TEXT,
        turns=3,
        modules=_PRETRAINED,
        own_targets={"faster-whisper": 1},
    ),
    "parakeet_int8": Pair(
        2.5 if "vnni" in Path("/proc/cpuinfo").read_text() else 1.7,
        ("transformers", "sherpa-onnx"),
        _NEARLY_SAME_TEXT,
        turns=3,
        modules=_PRETRAINED,
        own_targets={"sherpa-onnx": 1},
    ),
    "whisper_int8": Pair(1, ("faster-whisper",), _NEARLY_SAME_TEXT, turns=3, modules=_PRETRAINED),
    "finetune_parakeet": Pair(1.5, ("transformers + peft",), _FIRST_LOSS, modules=_TUNING),
    "finetune_whisper": Pair(4, ("transformers + peft",), _FIRST_LOSS, modules=_TUNING),
}


def summary(found: work.Measured) -> tuple[float, str, str]:
    """Returns the median, its unit, and both as text with the range of the middle half."""
    seconds = np.array(found.seconds)
    values, unit = 1000 * seconds, "ms"
    if found.audio_seconds:
        values, unit = found.audio_seconds / seconds, "audio s/s"
    low, median, high = np.quantile(values, [0.25, 0.5, 0.75]).tolist()
    wer = f", WER {found.outputs['wer']:.2%}" if "wer" in found.outputs else ""
    batch = f", in batches of {size}" if (size := found.outputs.get("batch_size")) else ""
    beam = f", with a beam of {width}" if (width := found.outputs.get("beam")) else ""
    return median, unit, f"{median:,.1f} {unit} ±{(high - low) / 2 / median:.0%}{wer}{batch}{beam}"


def compare(name: str, pair: Pair) -> tuple[list[dict[str, Any]], work.Measured, bool]:
    """Returns rows of bench.json, our result, and whether every peer agrees with it."""
    if name == "beam_search":
        measure("ours", "beam_search_input")
    sides = [(pair.modules[0], name)] + [
        # sherpa-onnx runs our own export, from our environment.
        (
            pair.modules[peer != "sherpa-onnx"],
            f"{name}_by_{peer.replace('-', '_')}" if len(pair.peers) > 1 else name,
        )
        for peer in pair.peers
    ]
    turns = [[measure(*side, pair.one_core) for side in sides] for _ in range(pair.turns)]
    ours, *peers = (
        dataclasses.replace(side[0], seconds=[x for turn in side for x in turn.seconds])
        for side in zip(*turns, strict=True)
    )
    (median, unit, text), rows, agree = summary(ours), list[dict[str, Any]](), True
    apart = list[dict[str, Any]]()
    print(f"{name}: asrkit {text}", flush=True)
    for peer, theirs in zip(pair.peers, peers, strict=True):
        other, _, text = summary(theirs)
        ratio = other / median if unit == "ms" else median / other
        target = pair.own_targets.get(peer, pair.target)
        print(f"  {peer} {text}: ratio {ratio:.2f}, target {target:g}", flush=True)
        for key, check in pair.checks.items():
            if not check(ours.outputs[key], theirs.outputs[key]):
                print(f"  They DISAGREE on {key}: {ours.outputs[key]} and {theirs.outputs[key]}")
                agree = False
        row = {"name": name, "ours": median, "peer": other, "peer_name": peer, "unit": unit}
        if peer in pair.own_targets:
            apart.append(row | {"name": f"{name}_beside_{peer.replace('-', '_')}", "ratio": ratio})
        else:
            rows.append(row | {"ratio": ratio})
    return [min(rows, key=lambda row: row["ratio"]), *apart], ours, agree


def main() -> int:
    parser, known = argparse.ArgumentParser("benchmarks", description=__doc__), [*PAIRS, *FIGURES]
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(known)} (default: all)")
    names = (chosen := parser.parse_args().names) or list(known)
    if unknown := [name for name in names if name not in known]:
        parser.error(f"there is no benchmark {unknown[0]}. There are: {', '.join(known)}")
    if not (work.librispeech() and (work.DATA / "an4/etc").is_dir()):
        parser.error(
            f"{work.DATA} lacks LibriSpeech/train-clean-5 or an4. Set ASRKIT_DATA, or run "
            "`asrkit download mini-librispeech` and `asrkit download an4`."
        )
    for name, (needed, hint) in _NEEDS.items():
        if name in names and not needed.is_dir():
            lack = f"{name} needs {needed}. {hint}."
            if chosen:
                parser.error(lack)
            print(f"Left out: {lack}")
            names.remove(name)
    rows, measured, all_agree = [], dict[str, work.Measured](), True
    for name in (name for name in known if name in names):
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            if name in FIGURES:
                print(f"{name}: {FIGURES[name](measured)}", flush=True)
                continue
            found, measured[name], agree = compare(name, PAIRS[name])
        rows += found
        all_agree &= agree
        (ROOT / "build").mkdir(exist_ok=True)
        (ROOT / "build/bench.json").write_text(json.dumps(rows, indent=1) + "\n")
    return 0 if all_agree else 1


if __name__ == "__main__":
    sys.exit(main())
