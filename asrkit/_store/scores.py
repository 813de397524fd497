"""The files of an evaler's or a decoder's folder. Reading them needs no TensorFlow."""

import logging
import re
from collections.abc import Mapping
from typing import Self

from asrkit._base import file_io
from asrkit._base.errors import UserError
from asrkit._base.file_io import AnyPath

_log = logging.getLogger(__name__)

SCORE_FILE, HYPOTHESES_FILE = (rf"{x}-(\d{{8}}|[1-9]\d{{8,}})\.txt" for x in ("score", "hyps"))


class Scores:
    """The folder in which an evaler or a decoder writes its scores of one dataset."""

    def __init__(self, folder: AnyPath) -> None:
        self.folder = folder
        self.claim_file = folder / "scoring.txt"  # The trainer keeps the checkpoint named here.
        self.references_file = folder / "refs.txt"
        self.about_file = folder / "about.json"

    def file(self, step: int) -> AnyPath:
        return self.folder / f"score-{step:08d}.txt"

    def hypotheses_file(self, step: int) -> AnyPath:
        return self.folder / f"hyps-{step:08d}.txt"

    def files(self, pattern: str) -> list[AnyPath]:
        """Returns the files here whose names match a regular expression."""
        return [self.folder / x for x in file_io.names_in(self.folder) if re.fullmatch(pattern, x)]

    def digest(self) -> str | None:
        """Returns the digest of the utterances that are scored here."""
        return _read_digest(self.folder / "corpus.txt")

    def of_corpus(self, digest: str) -> Self:
        """Sets aside any scores of other utterances, so that they are not reused or compared."""
        digest_file = self.folder / "corpus.txt"
        if (earlier := _read_digest(digest_file)) and earlier != digest:
            aside = self.folder / f"earlier-{earlier[:8]}"
            aside.mkdir(exist_ok=True)
            for file in self.files(rf"{SCORE_FILE}|{HYPOTHESES_FILE}|refs\.txt|about\.json"):
                file.replace(str(aside / file.name))
            _log.warning("this dataset has changed, so its scores until now are moved to %s", aside)
        record_digest(digest_file, digest)  # Last, so that moves that fail are made next time.
        return self

    def history(self, name: str) -> dict[int, float]:
        """Returns one measure by step, in order."""
        return {step: values[name] for step, values in self.by_step().items() if name in values}

    def by_step(self) -> dict[int, dict[str, float]]:
        """Returns all the measures of each step that has been scored, in order."""
        scores = {
            int(name.removeprefix("score-").removesuffix(".txt")): _values(self.folder / name, text)
            for name, text in file_io.read_small_files(self.folder, SCORE_FILE).items()
        }
        return dict(sorted(scores.items()))


def _read_digest(path: AnyPath) -> str | None:
    content = file_io.read_if_present(path)
    return None if content is None else content.decode("utf-8-sig", "replace").strip()


def record_digest(path: AnyPath, digest: str) -> str | None:
    """Writes a corpus's digest, and returns the one that was there if it was another."""
    earlier = _read_digest(path)
    if earlier == digest:
        return None
    file_io.write_text(path, digest + "\n")
    return earlier


def write_values(path: AnyPath, values: Mapping[str, float]) -> None:
    file_io.write_text(path, "".join(f"{name}: {value}\n" for name, value in values.items()))


def read_values(path: AnyPath) -> dict[str, float]:
    """Returns the `name: value` lines of a file, or nothing if it is absent."""
    return _values(path, file_io.read_if_present(path) or b"")


def _values(path: AnyPath, content: bytes) -> dict[str, float]:
    values = {}
    for number, line in enumerate(content.decode("utf-8-sig", "replace").split("\n"), 1):
        name, _, value = line.strip().rpartition(": ")
        try:
            if value:
                values[name] = int(value) if value.isdigit() else float(value)
        except ValueError:
            raise UserError(f"{path}:{number}: expected `name: number`. Delete the file.") from None
    return values
