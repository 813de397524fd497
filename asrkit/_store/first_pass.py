"""The files in which a run keeps what its starting model made of the training set."""

import io
import json
import re
import zipfile
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from asrkit._base import file_io
from asrkit._base.errors import UserError
from asrkit._base.file_io import AnyPath
from asrkit._base.versions import require_known_version

VERSION = 1
FRAMES = "frames"
"""The kind of result that is an array for each row. Any other is JSON."""

_NAME = re.compile(r"([a-z]+)-([0-9a-f]{16})\.(json|npz)")


class FirstPassFiles:
    """A file for each kind of result and each part of the corpus, which a digest names.

    Results are by the rows' places in the part, and leave out those that could not be read.
    """

    def __init__(self, folder: AnyPath) -> None:
        self._folder = folder

    def stored(self) -> set[tuple[str, str]]:
        """Returns the kind and the digest of each file."""
        matches = map(_NAME.fullmatch, file_io.names_in(self._folder))
        return {(each[1], each[2]) for each in matches if each}

    def write(self, kind: str, digest: str, results: Mapping[int, Any]) -> None:
        """Frames are rounded to float16, unless that would overflow."""
        content: dict[str, Any] = {"version": VERSION}
        for place, each in results.items():
            fits = kind == FRAMES and np.abs(each).max(initial=0) < np.finfo(np.float16).max
            content[str(place)] = each.astype(np.float16) if fits else each
        if kind != FRAMES:
            file_io.write_text(self._file(kind, digest), json.dumps(content, ensure_ascii=False))
            return
        np.savez(archive := io.BytesIO(), **content)
        with file_io.writing(self._file(kind, digest)) as file:
            file.write(archive.getvalue())

    def read(self, kind: str, digest: str) -> dict[int, Any]:
        data = (file := self._file(kind, digest)).read_bytes()
        try:
            content = dict(np.load(io.BytesIO(data)) if kind == FRAMES else json.loads(data))
            require_known_version(int(content.pop("version")), VERSION, file)
            return {int(place): each for place, each in content.items()}
        except (EOFError, KeyError, TypeError, ValueError, zipfile.BadZipFile):
            raise UserError(f"{file} is damaged. Delete it, and it is computed again.") from None

    def delete_frames(self, but: Collection[str] = ()) -> None:
        """Deletes the files of frames, other than those of these digests."""
        for kind, digest in self.stored():
            if kind == FRAMES and digest not in but:
                self._file(kind, digest).unlink(missing_ok=True)

    def _file(self, kind: str, digest: str) -> AnyPath:
        return self._folder / f"{kind}-{digest}.{'npz' if kind == FRAMES else 'json'}"
