"""Writes the folder for sherpa-onnx, and checks it with sherpa-onnx itself."""

import json
import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from asrkit._base import tf_import
from asrkit._base.errors import UserError
from asrkit._store.model import Model
from asrkit._store.source import Source
from asrkit.core import PhoneVocabulary, RunParams
from asrkit.core._spelling import find_respelling
from asrkit.corpus import Index
from asrkit.inference._runtimes import require
from asrkit.inference.export import _check
from asrkit.inference.export._faults import converting
from asrkit.inference.export._onnx_conversion import OnnxConverter
from asrkit.inference.export._onnx_files import write_onnx
from asrkit.inference.export._onnx_ops import RUNTIME_FORMS, STANDARD_FORMS
from asrkit.inference.export.sherpa.features import end_mark
from asrkit.inference.export.sherpa.frame_models import FrameModel
from asrkit.inference.export.sherpa.layout import Layout, tokens_file
from asrkit.inference.export.sherpa.whisper import whisper_layout
from asrkit.tasks.asr import AsrTask
from asrkit.tasks.asr._network import TracedNetwork
from asrkit.tasks.asr._whisper.network import TracedWhisper

_log = logging.getLogger(__name__)

VERSION = 1
_MANIFEST, _TOKENS = "sherpa.json", "tokens.txt"


def write_sherpa_folder(
    source: Source, p: RunParams, folder: Path, int8: bool, corpora: Sequence[Index]
) -> tuple[int, str]:
    """Writes and checks the folder. Returns the model's sample rate and the check's verdict."""
    if not issubclass(p.task.cls, AsrTask):
        raise UserError(f"sherpa-onnx cannot run this model: its task is a {p.task.cls.__name__}")
    p = p.Copy()
    search = p.task.Get("search")
    if search.lm or search.hotwords or search.prompt or getattr(p.input, "token_ngram_order", 0):
        _log.warning(
            "sherpa-onnx runs without the model's language model, token n-grams, hotwords or "
            "prompt, and so makes more errors. --format=onnx keeps them."
        )
    search.Set(beam_size=1, nbest=1, lm=None, hotwords=None, prompt=None, guards=False)
    model = source.model(p)
    _log.info("Exporting %s", source.name)
    network = getattr(model.audio_decoder.transcriber, "network", None)
    try:
        layout = _layout_of(model, network)
    except UserError as cause:
        raise UserError(f"sherpa-onnx cannot run this model: {cause}.") from None
    clips = _check.clips(corpora, rate := model.input.sample_rate)
    with converting("sherpa"):
        _write(folder, layout, OnnxConverter(model.weights, int8))
    with tf_import.silenced():  # It warns of clips that are too short for a token.
        verdict = _check.of_words(model, sherpa_recogniser(folder, rate), clips)
    return rate, f"sherpa-onnx loads it by {layout.loader}. {verdict}"


def _layout_of(model: Model, network: object) -> Layout:
    vocabulary = model.vocabulary
    if isinstance(vocabulary, PhoneVocabulary):
        raise UserError("its tokens are the phones of a Lexicon")
    if vocabulary.may_respell or find_respelling(vocabulary):
        raise UserError("its tokenizer's decode writes other text than the tokens spell")
    if isinstance(network, TracedWhisper):
        return whisper_layout(model, network)
    if not isinstance(network, TracedNetwork):
        raise UserError(f"{type(model.task).__name__} has a transcriber of its own")
    if network.override:
        raise UserError(f"{network.override.class_name} overrides decode")
    if not network.traits.has_frames:
        advice = ". Choose its CTC head with --decode_with" * network.traits.has_ctc
        raise UserError(f"its head is a {network.traits.head_name}{advice}")
    return FrameModel(model, network).layout()


def _write(folder: Path, layout: Layout, converter: OnnxConverter) -> None:
    folder.mkdir()
    files = {name: f"{name}.onnx" for name in layout.parts}
    for name, (function, signature, metadata) in layout.parts.items():
        is_one_row = signature[0].shape[0] == 1
        graph = converter.convert(
            function, signature, RUNTIME_FORMS if is_one_row else STANDARD_FORMS
        )
        for key, value in metadata.items():
            graph.model.metadata_props.add(key=key, value=str(value))
        write_onnx(folder / files[name], graph)
    (folder / _TOKENS).write_bytes(tokens_file(layout.symbols))
    manifest = {"version": VERSION, "loader": layout.loader, "arguments": layout.arguments}
    manifest |= {"files": files | {"tokens": _TOKENS}}
    manifest |= {"lead_seconds": layout.lead_seconds, "tail_seconds": layout.tail_seconds}
    (folder / _MANIFEST).write_text(json.dumps(manifest, indent=1) + "\n")


def sherpa_recogniser(folder: Path, rate: int, threads: int = 1) -> Callable[[_check.Samples], str]:
    """Returns a function from samples to sherpa-onnx's text."""
    manifest = json.loads((folder / _MANIFEST).read_bytes())
    kind, method = manifest["loader"].split(".")
    files = {name: str(folder / file) for name, file in manifest["files"].items()}
    loader = getattr(getattr(require("sherpa_onnx"), kind), method)
    recognizer: Any = loader(**files, **manifest["arguments"], num_threads=threads)
    lead, tail = (round(manifest[f"{end}_seconds"] * rate) for end in ("lead", "tail"))

    def transcribe(samples: _check.Samples) -> str:
        stream = recognizer.create_stream()
        stream.accept_waveform(rate, np.concatenate([np.zeros(lead), samples, end_mark(tail)]))
        if kind == "OfflineRecognizer":
            recognizer.decode_stream(stream)
            return stream.result.text
        while recognizer.is_ready(stream):
            recognizer.decode_stream(stream)
        return recognizer.get_result(stream)

    return transcribe
