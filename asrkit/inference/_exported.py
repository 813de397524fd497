"""Lets an exported graph stand in for a model, behind asrkit's own reading and resampling."""

import codecs
import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asrkit._base import tf_import
from asrkit._base.errors import UserError
from asrkit._base.file_io import as_path
from asrkit._decoding.audio_decoder import AudioDecoder
from asrkit._pretrained.find import FOREIGN
from asrkit._text.transcripts import Transcript
from asrkit.core import OpenTranscript, Padded, Transcriber
from asrkit.core._task import demanding_options
from asrkit.inference._runtimes import FILE_NAMES, Runtime
from asrkit.inputs._extractor import waveform_extractor


def find_graph(name: str) -> Path | None:
    """Returns the SavedModel, TFLite or ONNX export at a path, or alone in that folder, or None."""
    if not isinstance(path := as_path(name), Path):
        return None
    if (path.is_file() and not _is_foreign(path)) or (path / "saved_model.pb").exists():
        return path
    held = list(itertools.islice(path.iterdir(), 2)) if path.is_dir() else []
    return held[0] if len(held) == 1 and held[0].name in FILE_NAMES.values() else None


def _is_foreign(file: Path) -> bool:
    """Returns whether a file is named as another toolkit's. A graph may well be a .bin too."""
    return file.name.startswith("ggml") if file.suffix == ".bin" else file.suffix in FOREIGN


def decoder_of(path: Path, search: Mapping[str, Any]) -> AudioDecoder:
    if others := set(demanding_options(search)) - {"language"}:  # No text goes into a graph.
        raise UserError(f"{path} holds its own greedy search, so {min(others)} needs a bundle")
    with tf_import.silenced():
        runtime = Runtime(path)
    return AudioDecoder(
        waveform_extractor(runtime.about["sample_rate"]), _GraphTranscriber(runtime)
    )


def text_of(codes: bytes | NDArray[np.uint8]) -> str:
    """Returns the text in a graph's output, which is UTF-8, with single spaces."""
    return " ".join(bytes(codes).decode(errors="replace").split())


class _GraphTranscriber(Transcriber):
    """Runs an exported graph, whose features are the samples themselves."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self.window_seconds = runtime.about["window_seconds"]

    def transcribe(self, features: Padded, with_words: bool) -> list[Transcript]:
        rows = zip(features.values.numpy(), features.lengths.numpy(), strict=True)
        return [Transcript(text_of(self._runtime.run(row[:n, 0])["text"])) for row, n in rows]

    def open(self) -> OpenTranscript:
        if not self._runtime.streams:
            raise UserError("this export cannot stream, since its model could not")
        return _GraphStream(self._runtime)


class _GraphStream(OpenTranscript):
    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._state, self._codes = runtime, runtime.first_state, b""
        self.settled = self.pending = ""

    def add(self, features: NDArray[np.float32]) -> None:
        if len(features):
            outputs = self._runtime.run(features[:, 0], self._state, last=False)
            self._state, self._codes = outputs["next_state"], self._codes + bytes(outputs["text"])
            if len(outputs["text"]):  # A token may end in the middle of a character.
                _, complete = codecs.utf_8_decode(self._codes, "replace", False)
                self.settled = text_of(self._codes[:complete])

    def finish(self) -> Transcript:
        rest = self._runtime.run(np.zeros(0, np.float32), self._state)["text"]
        return Transcript(text_of(self._codes + bytes(rest)))
