"""Lets a graph that holds its own search stand in for a model."""

import codecs
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asrkit._base import tf_import
from asrkit._base.errors import UserError
from asrkit._decoding.audio_decoder import AudioDecoder
from asrkit._searching.spotting import KeywordSpotter, Sliding
from asrkit._text.transcripts import Transcript
from asrkit.core import OpenTranscript, Padded, Transcriber
from asrkit.core._padded import rows_of
from asrkit.core._search_options import demanding_options
from asrkit.inference._runtimes import Runtime
from asrkit.inference.onnx.features import waveform_extractor


def decoder_of(path: Path, search: Mapping[str, Any]) -> AudioDecoder:
    """Loads a graph. `search` has the options of `asrkit.load`, of which it can follow few."""
    with tf_import.silenced():
        runtime = Runtime(path)
    about, options = runtime.about, demanding_options(search)
    options.pop("language", None)  # No text goes into a graph.
    transcriber: Transcriber = _GraphTranscriber(runtime)
    if sliding := about.get("sliding"):
        sliding["threshold"] = options.pop("threshold", sliding["threshold"])
        facts = about["tokens"], about["sample_rate"], Sliding(**sliding)
        transcriber = KeywordSpotter(lambda samples: runtime.run(samples)["scores"], *facts)
    if options:
        raise UserError(
            f"{path} holds its own greedy search, so {min(options)} needs a bundle, or an ONNX "
            "export with parts"
        )
    return AudioDecoder(waveform_extractor(about["sample_rate"]), transcriber)


def text_of(codes: bytes | NDArray[np.uint8]) -> str:
    """Returns the text in a graph's output, which is UTF-8, with single spaces."""
    return " ".join(bytes(codes).decode(errors="replace").split())


class _GraphTranscriber(Transcriber):
    """Runs an exported graph, whose features are the samples themselves."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self.window_seconds = runtime.about["window_seconds"]

    def transcribe(self, features: Padded, with_words: bool) -> list[Transcript]:
        outputs = (self._runtime.run(row[:, 0]) for row in rows_of(features))
        return [Transcript(text_of(each["text"])) for each in outputs]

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
