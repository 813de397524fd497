"""Writes the compiled programs as HLO, with their arguments and what the CPU's kernels give."""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from asrkit import registry
from asrkit._store.model import Model
from asrkit.core import HostShare
from asrkit.corpus._detect import open_corpus
from benchmarks.accelerator.noise import noise_corpus
from benchmarks.accelerator.steps import FAMILIES, TIMED, Call, MadeUpStep, small_params, timed_step

PRECISIONS = ("float32", "bfloat16")
_FEATURE_ROWS = 128


def write_program(file: Path, call: Call, stored: Any, **about: Any) -> None:
    """Writes a call's HLO, the shapes of its inputs, and the values of the first few.

    The inputs are the arguments, and then the variables. One that is `stored` with too few rows
    is to be repeated. If none is, all are kept.
    """
    hlo = call.hlo("hlo_serialized")
    captured = call.function.get_concrete_function(*call.arguments).captured_inputs
    variables = {id(each.handle): each for each in (*call.read, *call.changed)}
    inputs = [*tf.nest.flatten(call.arguments), *(variables[id(each)] for each in captured)]
    about["shapes"], changed = [each.shape.as_list() for each in inputs], set(map(id, call.changed))
    about["changed"] = [at for at, each in enumerate(inputs) if id(each) in changed]
    arrays = [each.numpy() for each in tf.nest.flatten(stored) or inputs]
    np.savez_compressed(file, *arrays, hlo=np.frombuffer(hlo, np.uint8), about=json.dumps(about))


def write_references(folder: Path) -> None:
    for name, recipe in FAMILIES.items():
        loss, gradient = MadeUpStep(small_params(recipe)).loss_and_gradient()
        np.savez(folder / f"reference-{recipe}.npz", loss=loss, gradient=gradient, name=name)


def write_compared(folder: Path) -> None:
    for recipe in FAMILIES.values():
        for precision in PRECISIONS:
            step = MadeUpStep(small_params(recipe, f"train.precision:{precision}"))
            file = folder / f"compared-{recipe}-{precision}.npz"
            write_program(file, step.for_xla(), (), recipe=recipe, precision=precision)


def write_timed(folder: Path, kind: str, number: int) -> None:
    """Writes one of the timed steps. The first of a kind also has its update."""
    step = timed_step(size := TIMED[kind][number])
    file = folder / f"timed-{kind}-{number}.npz"
    write_program(file, step.for_xla(), step.arguments, **size._asdict())
    if number == 0:
        update = step.update_for_xla()
        write_program(folder / f"update-{kind}.npz", update, update.arguments)


def write_features(folder: Path) -> None:
    """Writes the program that changes speeds and makes masked features, and the C++ ops' result."""
    p = registry.get_params("librispeech.ConformerCtc").FromText(
        "input.speeds:(0.9,1.0,1.1);input.max_shapes:1;input.batch_seconds:70;"
        "input.micro_batch_seconds:140;input.tokenizer:Characters;task.encoder.num_blocks:0"
    )
    with tempfile.TemporaryDirectory() as name:
        corpus = open_corpus(str(noise_corpus(Path(name), 4)))
        model = Model(p, p.input.cls.fit_assets(p.input, corpus))
        feeds: list[Any] = [
            model.input.make_feed(corpus, model.task, 1, HostShare(static=True)) for _ in range(2)
        ]
        feeds[1].move_features_to_device()
        expected, batch = (next(each.steps([0], None)).batches[0] for each in feeds)
    make = feeds[1].device_features
    function = tf.function(lambda x: make(x).features.values, autograph=False, jit_compile=True)
    many = tf.nest.map_structure(
        lambda x: tf.constant(np.resize(x, [_FEATURE_ROWS, *x.shape[1:]])), batch
    )
    write_program(folder / "features.npz", Call(function, (many,)), batch)
    np.save(folder / "reference-features.npy", expected.features.values)


if __name__ == "__main__":
    tf.config.set_visible_devices([], "GPU")
    (out := Path(sys.argv[1])).mkdir(parents=True, exist_ok=True)
    write_references(out)
    if "--references_only" not in sys.argv:
        write_compared(out)
        write_features(out)
        for kind, sizes in TIMED.items():
            for number in range(len(sizes)):
                write_timed(out, kind, number)
