"""Writes each family's step as HLO, with its arguments and the result of the CPU's own kernels."""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from asrkit import registry
from asrkit.core import RunParams
from benchmarks.accelerator.steps import FAMILIES, MadeUpStep, small_params

PRECISIONS = ("float32", "bfloat16")
TIMED = ("librispeech.Conformer", "librispeech.ConformerCtc")
# Rows, frames and blocks. A CPU would take too long over the real size.
SIZES = {"accelerator": (32, 1500, 16), "cpu": (2, 400, 2)}


def timed_params(recipe: str, blocks: int) -> RunParams:
    p = registry.get_params(recipe).FromText("train.precision:bfloat16")
    return p.Set(**{"task.encoder.num_blocks": blocks})


def write_step(step: MadeUpStep, file: Path, with_weights: bool, **about: Any) -> None:
    """Writes the HLO, and in `.npz` its arguments. Without weights, only their shapes are kept."""
    function = step.for_xla()
    hlo = function.experimental_get_compiler_ir(*step.arguments)(stage="hlo_serialized")
    sums = {id(each.handle) for each in step.gradients.sums}
    variables = {id(x.handle): x for x in (*step.weights.values(), *step.gradients.sums)}
    traced = function.get_concrete_function(*step.arguments)
    captured = [variables[id(each)] for each in traced.captured_inputs]
    given = tf.nest.flatten(step.arguments)
    arrays = [each.numpy() for each in given + captured * with_weights]
    about |= {
        "shapes": [] if with_weights else [each.shape.as_list() for each in captured],
        "sums": [len(given) + at for at, x in enumerate(captured) if id(x.handle) in sums],
    }
    np.savez_compressed(file, *arrays, hlo=np.frombuffer(hlo, np.uint8), about=json.dumps(about))


def write_references(folder: Path) -> None:
    for name, recipe in FAMILIES.items():
        loss, gradient = MadeUpStep(small_params(recipe)).loss_and_gradient()
        np.savez(folder / f"reference-{recipe}.npz", loss=loss, gradient=gradient, name=name)


def write_steps(folder: Path) -> None:
    for recipe in FAMILIES.values():
        for precision in PRECISIONS:
            step = MadeUpStep(small_params(recipe, f"train.precision:{precision}"))
            file = folder / f"compared-{recipe}-{precision}.npz"
            write_step(step, file, True, recipe=recipe, precision=precision)
    for size, (rows, frames, blocks) in SIZES.items():
        for recipe in TIMED:
            step = MadeUpStep(timed_params(recipe, blocks), rows, frames, 80, 1024)
            file = folder / f"timed-{size}-{recipe}.npz"
            write_step(step, file, False, recipe=recipe, blocks=blocks)


if __name__ == "__main__":
    tf.config.set_visible_devices([], "GPU")
    (out := Path(sys.argv[1])).mkdir(parents=True, exist_ok=True)
    write_references(out)
    if "--references_only" not in sys.argv:
        write_steps(out)
