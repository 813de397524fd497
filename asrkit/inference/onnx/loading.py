"""Puts an ONNX export's parts under the same transcribers as a checkpoint has."""

import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from asrkit._base.errors import UserError
from asrkit._decoding.audio_decoder import AudioDecoder
from asrkit._searching.transcriber import AsrTranscriber
from asrkit._searching.whisper.transcriber import WhisperTranscriber
from asrkit._searching.whisper.windows import WindowDecoder
from asrkit._tokens.building import tokenizer_and_vocabulary
from asrkit._tokens.text import set_language
from asrkit.core import Transcriber
from asrkit.hyperparams._tree import keys_with_role
from asrkit.inference._runtimes import UnloadableGraph
from asrkit.inference.onnx.archive import Archive, ExportParams
from asrkit.inference.onnx.features import exported_extractor
from asrkit.inference.onnx.network import OnnxNetwork
from asrkit.inference.onnx.whisper import OnnxWhisper


def decoder_of_parts(path: Path, search: Mapping[str, Any]) -> AudioDecoder:
    """Loads an export that has parts. `search` has the options of `asrkit.load`."""
    try:
        archive = Archive(path)
        p = archive.params()
        _set_options(p, archive, path, search)
        _, vocabulary = tokenizer_and_vocabulary(p, archive.assets())
        extractor, size = exported_extractor(archive), len(vocabulary.tokens)
        network: OnnxWhisper | OnnxNetwork
        if p.whisper_tokens:
            network = OnnxWhisper(archive, p.whisper_tokens.Instantiate(size))
        else:
            network = OnnxNetwork(archive, size)
        longest, batch_seconds = (archive.manifest[x] for x in ("longest_seconds", "batch_seconds"))
    except (KeyError, TypeError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise UnloadableGraph(path, error) from None
    transcriber: Transcriber
    if isinstance(network, OnnxWhisper):
        windows = WindowDecoder(network, p.search, vocabulary, extractor)
        transcriber = WhisperTranscriber(windows, p.search, vocabulary, extractor)
    else:
        transcriber = AsrTranscriber(network, p.search, vocabulary, extractor, longest)
    decoder = AudioDecoder(extractor, transcriber)
    decoder.batch_seconds, decoder.language = batch_seconds, vocabulary.language
    return decoder


def _set_options(p: ExportParams, archive: Archive, path: Path, search: Mapping[str, Any]) -> None:
    for key in keys_with_role(p.search, "file"):
        if key not in search and (name := p.search.Get(key)):
            p.search.Set(**{key: str(archive.unpacked(name))})
    for name, value in search.items():
        if name in ("decode_with", "chunk_ms"):
            if value is not None:
                raise UserError(f"{path} has its {name} built in. Give it to `asrkit export`.")
        elif name != "language":
            p.Set(**{f"search.{name}": value})
        elif value is not None:
            set_language(p, value)
