"""Where everything is in a logdir. Each file has one writer, and is renamed into place."""

import contextlib
import fcntl
import logging
import re
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Self

from asrkit import _files, _text_files, registry
from asrkit._errors import UserError
from asrkit._files import AnyPath, matches
from asrkit.core._input import Assets
from asrkit.core._recipe import RunParams
from asrkit.runner._checkpoints import Checkpoints

_log = logging.getLogger(__name__)


class Logdir:
    def __init__(self, path: AnyPath) -> None:
        self.path = path
        self.control = path / "control"
        self.train = path / "train"
        self.params_file = self.control / "params.txt"
        self.assets_folder = self.control / "assets"
        self.facts_file = self.control / "facts.json"
        self.best_file = self.control / "best.txt"
        self.stop_file = self.control / "stop.txt"
        self.dev_decoder = Scores(path / "decoder_dev")
        self.checkpoints = Checkpoints(self.train)

    def params(self) -> RunParams:
        text, p = _text_files.read_text(self.params_file), RunParams()
        version = re.search(r"^version : (\d+)$", text, re.MULTILINE)
        if not version:
            raise UserError(f"{self.params_file} has no `version` line: it is not from asrkit")
        if int(version[1]) > p.version:
            raise UserError(f"{self.params_file} has version {version[1]}: it needs a newer asrkit")
        registry._import_built_in_recipes()
        return p.FromText(text, source=str(self.params_file))

    def assets(self) -> Assets:
        return {file.name: file.read_bytes() for file in matches(self.assets_folder, "*")}

    def replace_assets(self, assets: Assets) -> None:
        for file in matches(self.assets_folder, "*"):
            file.unlink()
        for name, content in assets.items():
            with _files.writing(self.assets_folder / name) as output:
                output.write(content)

    def best_step(self) -> int:
        """The checkpoint that the controller chose on Dev, else the newest."""
        newest = self.newest_step()
        best = read_values(self.best_file).get("step")
        return int(best) if best is not None and best in self.checkpoints.steps() else newest

    def newest_step(self) -> int:
        if steps := self.checkpoints.steps():
            return steps[-1]
        if not self.path.exists():
            raise UserError(f"there is no logdir {self.path}")
        raise UserError(f"there is no checkpoint in {self.train}. Train a model there first.")

    def stop_requested(self, early_stop_steps: int | None) -> bool:
        """A stop holds only for the setting that caused it, so that raising it resumes the run."""
        return read_values(self.stop_file).get("early_stop_steps", -1) == early_stop_steps


class Scores:
    """The folder of an evaler or a decoder."""

    def __init__(self, folder: AnyPath) -> None:
        self.folder = folder
        self.claim_file = folder / "scoring.txt"  # The trainer keeps the checkpoint named here.

    def file(self, step: int) -> AnyPath:
        return self.folder / f"score-{step:08d}.txt"

    def of_corpus(self, digest: str) -> Self:
        """Sets aside any scores of other utterances, so that they are not reused or compared."""
        if earlier := record_digest(self.folder / "corpus.txt", digest):
            aside = self.folder / f"earlier-{earlier[:8]}"
            aside.mkdir(exist_ok=True)
            for pattern in ("score-*.txt", "hyps-*.txt", "refs.txt"):
                for file in matches(self.folder, pattern):
                    file.replace(str(aside / file.name))
            _log.warning("this dataset has changed, so its scores until now are moved to %s", aside)
        return self

    def history(self, name: str) -> dict[int, float]:
        """One measure, by step, in order."""
        files = matches(self.folder, "score-[0-9]*[0-9].txt")
        scores = {int(file.stem.removeprefix("score-")): read_values(file) for file in files}
        return {step: scores[step][name] for step in sorted(scores) if name in scores[step]}


def record_digest(path: AnyPath, digest: str) -> str | None:
    """Returns the digest that was there, if it was another."""
    earlier = _text_files.read_text(path).strip() if path.exists() else None
    if earlier == digest:
        return None
    _files.write_text(path, digest + "\n")
    return earlier


def write_values(path: AnyPath, values: Mapping[str, float]) -> None:
    _files.write_text(path, "".join(f"{name}: {value}\n" for name, value in values.items()))


def read_values(path: AnyPath) -> dict[str, float]:
    """The `name: value` lines of a file, or nothing if it is absent."""
    values = {}
    for where, line in _text_files.read_lines(path) if path.exists() else ():
        name, _, value = line.rpartition(": ")
        try:
            values[name] = int(value) if value.isdigit() else float(value)
        except ValueError:
            raise UserError(f"{where}: expected `name: number`. Delete the file.") from None
    return values


@contextlib.contextmanager
def sole_writer(folder: AnyPath, job: str) -> Iterator[None]:
    """Holds a lock that the system releases however the process ends. Object stores have none."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = (folder / ".lock").open("ab")
    except OSError as error:
        raise UserError(f"cannot write to {folder}: {error.strerror}. Change --logdir.") from None
    if not isinstance(folder, Path):
        lock.close()
        yield
        return
    with lock:
        for _ in range(20):  # `has_writer` holds the lock too, for an instant.
            if _try_lock(lock.fileno(), fcntl.LOCK_EX):
                break
            time.sleep(0.05)
        else:
            raise UserError(f"another {job} is running on {folder.parent}. Stop it first.")
        yield


def has_writer(folder: AnyPath) -> bool:
    if not isinstance(folder, Path):
        return False
    try:
        with (folder / ".lock").open() as lock:
            return not _try_lock(lock.fileno(), fcntl.LOCK_SH)
    except FileNotFoundError:
        return False


def _try_lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:  # Some network file systems have no locks. Go on without them.
        pass
    return True
