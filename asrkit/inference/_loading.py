"""Loads any kind of stored model, and imports TensorFlow only for one that needs it."""

import functools
import logging
import os
import zlib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from asrkit._base import tf_import
from asrkit._base.errors import UserError
from asrkit._decoding.audio_decoder import AudioDecoder
from asrkit.inference import _exported
from asrkit.inference._finding import find_graph, needs_tensorflow
from asrkit.inference.onnx.archive import has_parts
from asrkit.inference.onnx.loading import decoder_of_parts

_log = logging.getLogger(__name__)


class LoadedModel(NamedTuple):
    """A model that is ready to transcribe."""

    decoder: AudioDecoder
    checksum: Callable[[], int]  # Tells it from other weights and tuning, wherever it lies.


def load_model(
    name: str | None,
    search: Mapping[str, Any],
    task_name: str | None,
    batch_seconds: float | None,
    device: str | None = None,
    owns_process: bool = False,
) -> LoadedModel:
    """Loads a logdir's best checkpoint, an export, or a Hugging Face name or folder.

    With no name, it is the default model. The last arguments are `choose_for_inference`'s.
    """
    graph, place = None if name is None else find_graph(name), "the CPU"
    if graph and task_name is not None:
        raise UserError(f"{name} holds one task: choose it with `asrkit export`, or use a bundle")
    if needs_tensorflow(name):
        tf_import.start_quietly()
        from asrkit.core._gpus import choose_for_inference

        place = choose_for_inference(device, owns_process)
    elif device not in (None, "cpu"):
        raise UserError(f"{name} runs only on the CPU. For a GPU, use the run or a bundle.")
    if graph:
        loaded = _load_graph(graph, search, batch_seconds)
    else:
        from asrkit.inference._sources import load_source

        name, decoder, contents = load_source(name, search, task_name, batch_seconds)
        loaded = LoadedModel(decoder, lambda: _checksum(contents()))
    _log.info("Loaded %s, on %s", name, place)
    return loaded


def _load_graph(graph: Path, search: Mapping[str, Any], batch_seconds: float | None) -> LoadedModel:
    if has_parts(graph):
        options = {k: os.fspath(v) if isinstance(v, os.PathLike) else v for k, v in search.items()}
        decoder = decoder_of_parts(graph, options)
        decoder.batch_seconds = batch_seconds or decoder.batch_seconds
    else:
        decoder = _exported.decoder_of(graph, search)
    files = [each for each in [graph, *sorted(graph.rglob("*"))] if each.is_file()]
    return LoadedModel(decoder, lambda: _checksum(each.read_bytes() for each in files))


def _checksum(blocks: Iterable[Any]) -> int:
    return functools.reduce(lambda crc, block: zlib.crc32(block, crc), blocks, 0)
