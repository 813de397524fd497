"""Writes a trained model in another format, and keeps the result only if it passes its check."""

import gc
import logging
from pathlib import Path

from asrkit._base.errors import UserError
from asrkit._store import bundles, staging
from asrkit._store.model import Model, count_parameters
from asrkit._store.source import Source
from asrkit.core import Assets, RunParams
from asrkit.corpus import Index
from asrkit.inference._finding import FILE_NAMES
from asrkit.inference._runtimes import Runtime, require
from asrkit.inference.export import _check, _converters
from asrkit.inference.export._faults import advising, converting, refuse_foreign_ops
from asrkit.inference.export._graph import Graph, about_of
from asrkit.inference.export._hub_folder import write_hub_folder
from asrkit.inference.export._onnx_conversion import OnnxConverter, constant_graph
from asrkit.inference.export._onnx_files import MOST_BYTES, write_onnx
from asrkit.inference.export._parts import PartsPlan
from asrkit.inference.export.sherpa.folder import write_sherpa_folder
from asrkit.inference.onnx.loading import decoder_of_parts
from asrkit.tasks.asr import AsrTask

_log = logging.getLogger(__name__)

_PACKAGES = {
    "tflite": ["ai_edge_litert"],
    "onnx": ["tf2onnx", "onnxruntime"],
    "sherpa": ["sherpa_onnx", "tf2onnx"],
}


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
        elif format == "sherpa":
            rate, verdict = write_sherpa_folder(source, p, partial, int8, corpora)
        else:
            rate, verdict = _write(source, p, format, partial, int8, corpora)
        size = sum(each.stat().st_size for each in partial.parent.rglob("*") if each.is_file())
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
    if format == "onnx":
        return rate, _write_onnx(model, source.assets(), path, int8, clips)
    if 4 * count_parameters(model.weights) > MOST_BYTES and (int8 or format != "saved_model"):
        raise UserError(
            "weights of over 2 GB fit only onnx, sherpa, a bundle, or a saved_model without --int8"
        )
    graph = Graph(model, hides_kernels=int8 and format == "tflite")
    refuse_foreign_ops(graph)
    _warn_if_not_greedy(model)
    with advising(graph, format):
        with converting(format):
            getattr(_converters, format)(graph, path, int8)
            runtime = Runtime(path)
        return rate, _check.of_graph(model, runtime, clips, int8)


def _write_onnx(
    model: Model, assets: Assets, path: Path, int8: bool, clips: list[_check.Clip]
) -> str:
    """Writes and checks the model as one graph, as parts, or as both. Returns the verdict."""
    model.audio_decoder  # noqa: B018  # It checks the search, which is no cause to go without parts.
    plan, graph, no_parts = None, None, ""
    try:
        plan = PartsPlan(model, assets)
    except UserError as cause:
        no_parts = str(cause).rstrip(".")
    try:
        graph = Graph(model, hides_kernels=False)
    except UserError as cause:
        if not plan:
            raise UserError(f"{cause} Nor can it be parts for ONNX: {no_parts}.") from None
        _log.info("This model exports only as parts, which asrkit runs. See docs/export.md.")
    if graph:
        refuse_foreign_ops(graph)
    if not plan and isinstance(model.task, AsrTask):
        _log.warning("the export has no beam, language model, hotwords or word times: %s", no_parts)
    with advising(graph, "onnx"):
        with converting("onnx"):
            converter = OnnxConverter(model.weights, int8)
            if graph:
                whole = converter.convert(graph.compute, graph.signature)
            else:
                whole = constant_graph({"about": about_of(model)})
            write_onnx(path, whole, plan.converted(converter) if plan else None)
            del converter, whole
            runtime = Runtime(path) if graph else None
        verdict = _check.of_graph(model, runtime, clips, int8) if runtime else ""
        del runtime
        if plan:
            with converting("onnx"):
                decoder = decoder_of_parts(path, {})
            verdict = _check.of_parts(model, decoder, clips, int8)
    return verdict


def _warn_if_not_greedy(model: Model) -> None:
    if not model.audio_decoder.transcriber.is_greedy:
        _log.warning(
            "the export searches greedily, with no beam, language model or hotwords. ONNX and a "
            "bundle keep this model's own search."
        )
