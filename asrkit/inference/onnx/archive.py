"""Reads the parts of an ONNX export, which lie in a ZIP archive at the end of its file."""

import io
import json
import shutil
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from asrkit._base import file_io
from asrkit._base.errors import UserError
from asrkit._base.versions import require_known_version
from asrkit._searching.search import Search
from asrkit._searching.whisper.tokens import WhisperTokens
from asrkit._tokens import built_in, lexicon, tokenizer_json
from asrkit._tokens.text import TextNormalizer
from asrkit._tokens.tokenizer import Tokenizer
from asrkit.core import Assets
from asrkit.hyperparams import Define, Params
from asrkit.hyperparams._params import giving_way
from asrkit.inference._runtimes import OnnxSession

VERSION = 1
MANIFEST, PARAMS, ARRAYS, ASSETS = "parts.json", "params.txt", "arrays.npz", "assets/"
WEIGHTS = "weights"  # What the parts call the file that has their external data.
TOKENIZERS = (
    built_in.Characters,
    built_in.Labels,
    built_in.SentencePieces,
    built_in.Words,
    lexicon.Lexicon,
    tokenizer_json.HuggingFaceTokenizer,
)


class ExportParams(Params):
    """The keys of a run that its export still needs: some of its input's, and its search."""

    tokenizer: Tokenizer.Params | None = Define(None, "input.tokenizer")
    text: TextNormalizer.Params | None = Define(None, "input.text")
    language: str | None = giving_way(Define(None, "input.language"))
    known_languages: tuple[str, ...] = giving_way(Define((), "input.known_languages"))
    token_ngram_order: int = giving_way(Define(0, "input.token_ngram_order"))
    search: Search.Params = Define(Search.Params(), "task.search")
    whisper_tokens: WhisperTokens.Params | None = Define(None, "A WhisperHead's tokens.")


def has_parts(path: Path) -> bool:
    """Returns whether a graph's file has them. One from the first release does not."""
    try:
        with zipfile.ZipFile(path) as archive:
            return MANIFEST in archive.namelist()
    except (zipfile.BadZipFile, IsADirectoryError):
        return False


class Archive:
    """An export's manifest, Params, assets and graphs. Opening it checks the weights."""

    def __init__(self, path: Path) -> None:
        self._zip, self._path = zipfile.ZipFile(path), path
        self.manifest: dict[str, Any] = json.loads(self._zip.read(MANIFEST))
        require_known_version(self.manifest["version"], VERSION, path)
        stored = self.manifest["weights"]
        self._weights_file = path.with_name(stored["file"]) if stored["file"] else path
        if not self._weights_file.is_file():
            raise UserError(f"{path} has its weights in {self._weights_file}, which is missing")
        if zlib.crc32(self._weights().data[: stored["bytes"]]) != stored["crc32"]:
            raise UserError(
                f"{self._weights_file} has changed since it was exported. Copy or export it again."
            )

    def params(self) -> ExportParams:
        return ExportParams().FromText(self._zip.read(PARAMS).decode(), f"{self._path}'s {PARAMS}")

    def assets(self) -> Assets:
        names = (name for name in self._zip.namelist() if name.startswith(ASSETS))
        return {name.removeprefix(ASSETS): self._zip.read(name) for name in names}

    def arrays(self) -> dict[str, Any]:
        return dict(np.load(io.BytesIO(self._zip.read(ARRAYS))))

    def session(self, name: str, threads: int | None = None) -> OnnxSession:
        """Loads one of the graphs."""
        return OnnxSession(self._zip.read(f"{name}.onnx"), {WEIGHTS: self._weights()}, threads)

    def unpacked(self, name: str) -> Path:
        """Returns a lasting copy of an entry, so that a language model is compiled only once."""
        entry, folder = self._zip.getinfo(name), file_io.cache_folder() / "exports"
        file = folder / f"{entry.CRC:08x}-{entry.file_size}-{Path(name).name}"
        if not file.exists():
            file_io.delete_unused(folder.glob("*"))
            with self._zip.open(entry) as packed, file_io.writing(file) as out:
                shutil.copyfileobj(packed, out)
        return file

    def _weights(self) -> Any:
        """Maps them anew each time, so that their pages leave this process's memory after use."""
        return np.memmap(self._weights_file, np.uint8, "r")
