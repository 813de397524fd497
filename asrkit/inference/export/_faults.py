"""Says why a model cannot become a graph, in the user's terms."""

import contextlib
import re
from collections.abc import Iterator

import tensorflow as tf

from asrkit._base import tf_import
from asrkit._base.errors import RunError, UserError
from asrkit.inference._runtimes import UnloadableGraph
from asrkit.inference.export._converters import UnsupportedOps
from asrkit.inference.export._graph import Graph


@contextlib.contextmanager
def converting(format: str) -> Iterator[None]:
    """Silences a converter, and turns what it raises into one message."""
    try:
        with tf_import.silenced():
            yield
    except UnloadableGraph as error:
        raise RunError(f"the converted model does not run: {error.cause}") from None
    except (OSError, MemoryError, UserError, RunError):
        raise
    except UnsupportedOps as error:
        raise RunError(
            f"this model cannot be converted to {format}, which lacks TensorFlow's "
            f"{', '.join(error.ops)}. Use other ops in your layers, or export a saved_model or a "
            "bundle."
        ) from None
    except Exception as error:  # The converters have no common error.
        cause = re.sub(
            r"<unknown>:0: error: loc\(.*\)\):", "", str(error).strip().partition("\n")[0]
        )[:500]
        raise RunError(f"this model cannot be converted to {format}: {cause}") from None


@contextlib.contextmanager
def advising(graph: Graph | None, format: str) -> Iterator[None]:
    """Adds a line on its likely cause to a failure."""
    try:
        yield
    except RunError as error:
        ragged = sorted(each for each in _op_types(graph) if "Ragged" in each) if graph else []
        advice = ""
        if "Erfc" in str(error):
            advice = "\ntf.nn.gelu uses Erfc, unless it has approximate=True."
        elif ragged and format == "onnx":
            advice = f"\nThe model uses {', '.join(ragged)}, which tf2onnx supports only in part."
        raise RunError(f"{error}{advice}") from None


def refuse_foreign_ops(graph: Graph) -> None:
    """Raises a UserError for ops that call Python, or that came from a custom op library."""
    known = set(dir(tf.raw_ops))
    if foreign := sorted(x for x in _op_types(graph) if x not in known or "PyFunc" in x):
        raise UserError(
            f"this model uses {', '.join(foreign)}, which no runtime has. It can only be a bundle."
        )


def _op_types(graph: Graph) -> set[str]:
    traced = graph.traced.graph
    functions = [each.cached_definition for each in traced._functions.values()]
    used = {op.type for op in traced.get_operations()}
    return used | {node.op for function in functions for node in function.node_def}
