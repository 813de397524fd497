"""Tells an exported graph from the other kinds of model, before anything large is imported."""

import itertools
from pathlib import Path

from asrkit._base.file_io import as_path
from asrkit._pretrained.names import FOREIGN

# What an export that is one file is called, if it is written into a folder.
FILE_NAMES = {"tflite": "model.tflite", "onnx": "model.onnx"}
DATA_SUFFIX = ".data"  # After an ONNX file's name, for weights that do not fit into it.


def needs_tensorflow(name: str | None) -> bool:
    """Returns whether a model is anything but a TFLite or ONNX file. None is the default model."""
    return name is None or not (graph := find_graph(name)) or graph.is_dir()


def find_graph(name: str) -> Path | None:
    """Returns the SavedModel, TFLite or ONNX export at a path, or alone in that folder, or None."""
    if not isinstance(path := as_path(name), Path):
        return None
    if (path.is_file() and not _is_foreign(path)) or (path / "saved_model.pb").exists():
        return path
    held = list(itertools.islice(path.iterdir(), 3)) if path.is_dir() else []
    held = [each for each in held if each.name != FILE_NAMES["onnx"] + DATA_SUFFIX]
    return held[0] if len(held) == 1 and held[0].name in FILE_NAMES.values() else None


def _is_foreign(file: Path) -> bool:
    """Returns whether a file is named as another toolkit's. A graph may well be a .bin too."""
    return file.name.startswith("ggml") if file.suffix == ".bin" else file.suffix in FOREIGN
