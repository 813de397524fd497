"""The files in which a run keeps what its starting model made of the training set."""

import io
import json
import zipfile
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asrkit._base import file_io
from asrkit._base.errors import UserError
from asrkit._base.file_io import AnyPath
from asrkit._base.versions import require_known_version

VERSION = 1


class FirstPassFiles:
    """A file of transcripts and one of frames for each part of the corpus, named by a digest.

    Both are by the rows' places in the part, and leave out those that could not be read.
    """

    def __init__(self, folder: AnyPath) -> None:
        self._folder = folder

    def names(self) -> set[str]:
        return set(file_io.names_in(self._folder))

    @staticmethod
    def texts_name(digest: str) -> str:
        return f"heard-{digest}.json"

    @staticmethod
    def frames_name(digest: str) -> str:
        return f"frames-{digest}.npz"

    def write_texts(self, digest: str, texts: Mapping[int, str]) -> None:
        content = json.dumps({"version": VERSION, "texts": texts}, ensure_ascii=False, indent=0)
        file_io.write_text(self._folder / self.texts_name(digest), content)

    def read_texts(self, digest: str) -> dict[int, str]:
        file = self._folder / self.texts_name(digest)
        try:
            content = json.loads(file.read_bytes())
            require_known_version(content["version"], VERSION, file)
            return {int(place): str(text) for place, text in content["texts"].items()}
        except (AttributeError, KeyError, TypeError, ValueError):
            raise _damaged(file) from None

    def write_frames(self, digest: str, frames: Mapping[int, NDArray[Any]]) -> None:
        """Writes each row's [time, dim], in float16 unless that would overflow."""
        arrays: dict[str, Any] = {"version": VERSION}
        for place, each in frames.items():
            fits = np.abs(each).max(initial=0) < np.finfo(np.float16).max
            arrays[str(place)] = each.astype(np.float16) if fits else each
        np.savez(content := io.BytesIO(), **arrays)
        with file_io.writing(self._folder / self.frames_name(digest)) as file:
            file.write(content.getbuffer())

    def read_frames(self, digest: str) -> dict[int, NDArray[Any]]:
        file = self._folder / self.frames_name(digest)
        try:
            arrays = dict(np.load(io.BytesIO(file.read_bytes()), allow_pickle=False))
            require_known_version(int(arrays.pop("version")), VERSION, file)
            return {int(place): each for place, each in arrays.items()}
        except (EOFError, KeyError, TypeError, ValueError, zipfile.BadZipFile):
            raise _damaged(file) from None

    def delete_frames(self, but: Collection[str] = ()) -> None:
        """Deletes the files of frames, other than those of these digests."""
        kept = set(map(self.frames_name, but))
        for file in file_io.matches(self._folder, self.frames_name("[0-9a-f]" * 16)):
            if file.name not in kept:
                file.unlink(missing_ok=True)


def _damaged(file: AnyPath) -> UserError:
    return UserError(f"{file} is damaged. Delete it, and it is computed again.")
