"""Writes a trained model in another format, and keeps the result only if it passes its check."""

import gc
import logging
import re
from pathlib import Path

import tensorflow as tf

from asrkit._base import tf_import
from asrkit._base.errors import RunError, UserError
from asrkit._store import bundles, staging
from asrkit._store.model import Model, count_parameters
from asrkit._store.source import Source
from asrkit.core import RunParams
from asrkit.corpus import Index
from asrkit.inference._runtimes import FILE_NAMES, Runtime, UnloadableGraph, require
from asrkit.inference.export import _check, _converters
from asrkit.inference.export._graph import Graph
from asrkit.inference.export._hub_folder import write_hub_folder

_log = logging.getLogger(__name__)

_PACKAGES = {"tflite": ["ai_edge_litert"], "onnx": ["tf2onnx", "onnxruntime"]}
_MOST_BYTES = 2e9  # In a protocol buffer or a FlatBuffer.


def export(
    source: Source, p: RunParams, format: str, out: Path, int8: bool, corpora: list[Index]
) -> str:
    """Writes the model to `out`, checks it on synthetic clips and `corpora`, and sums that up."""
    if int8 and format == "bundle":
        raise UserError("a bundle holds the weights exactly. --int8 is for the other formats.")
    if int8 and format == "huggingface":
        raise UserError("a Hugging Face folder holds float32 weights. --int8 is for the graphs.")
    for package in _PACKAGES.get(format, ()):
        require(package)
    if format in FILE_NAMES and out.is_dir():
        out /= FILE_NAMES[format]
    with staging.staged(out) as partial:
        if format == "huggingface":
            rate, verdict = write_hub_folder(source, p, partial, out.resolve().name, corpora)
        else:
            rate, verdict = _write(source, p, format, partial, int8, corpora)
        size = sum(each.stat().st_size for each in [partial, *partial.rglob("*")] if each.is_file())
    return f"{out}: {size / 1e6:,.1f} MB, for audio at {rate} Hz. {verdict}"


def _write(
    source: Source, p: RunParams, format: str, path: Path, int8: bool, corpora: list[Index]
) -> tuple[int, str]:
    """Writes and checks a bundle or a graph. Returns its sample rate and the check's verdict."""
    model = source.model(p)
    _log.info("Exporting %s", source.name)
    clips = _check.clips(corpora, rate := model.input.sample_rate)
    if format == "bundle":
        origin = source.origin()
        bundles.write(path, p, {**source.assets(), **(origin.as_assets() if origin else {})}, model)
        expected, bundle = _check.transcripts(model, clips), bundles.Bundle(path)
        del model  # There may not be memory for two. Its graphs refer to it in circles.
        gc.collect()
        return rate, _check.of_bundle(expected, bundle.model(bundle.params()), clips)
    graph = _traced(model, format, int8)
    try:
        _convert(graph, format, path, int8)
        return rate, _check.of_graph(model, _loaded(path), clips, int8)
    except RunError as error:
        raise RunError(f"{error}{_advice(graph, format, str(error))}") from None


def _traced(model: Model, format: str, int8: bool) -> Graph:
    """Returns the model as a graph, or says why it cannot be one."""
    if 4 * count_parameters(model.weights) > _MOST_BYTES and (int8 or format != "saved_model"):
        raise UserError("weights of over 2 GB fit only a bundle, or a saved_model without --int8")
    graph = Graph(model, hides_kernels=int8 and format == "tflite")
    if foreign := _foreign_ops(graph):
        raise UserError(
            f"this model uses {', '.join(foreign)}, which no runtime has. It can only be a bundle."
        )
    if not model.audio_decoder.transcriber.is_greedy:
        _log.warning(
            "the export searches greedily, with no beam, language model or hotwords. A bundle "
            "keeps this model's own search."
        )
    return graph


def _convert(graph: Graph, format: str, path: Path, int8: bool) -> None:
    try:
        with tf_import.silenced():
            getattr(_converters, format)(graph, path, int8)
    except (OSError, MemoryError):
        raise
    except _converters.UnsupportedOps as error:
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


def _loaded(path: Path) -> Runtime:
    try:
        with tf_import.silenced():
            return Runtime(path)
    except UnloadableGraph as error:
        raise RunError(f"the converted model does not run: {error.cause}") from None


def _advice(graph: Graph, format: str, message: str) -> str:
    """Returns a line on the likely cause of a failed conversion, or ""."""
    if "Erfc" in message:
        return "\ntf.nn.gelu uses Erfc, unless it has approximate=True."
    ragged = sorted(each for each in _op_types(graph) if "Ragged" in each)
    if ragged and format == "onnx":
        return f"\nThe model uses {', '.join(ragged)}, which tf2onnx supports only in part."
    return ""


def _foreign_ops(graph: Graph) -> list[str]:
    """Returns the graph's ops that call Python, or that came from a custom op library."""
    known = set(dir(tf.raw_ops))
    return sorted(each for each in _op_types(graph) if each not in known or "PyFunc" in each)


def _op_types(graph: Graph) -> set[str]:
    traced = graph.traced.graph
    functions = [each.cached_definition for each in traced._functions.values()]
    used = {op.type for op in traced.get_operations()}
    return used | {node.op for function in functions for node in function.node_def}
