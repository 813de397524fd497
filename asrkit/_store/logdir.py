"""Where everything is in a logdir. Each file has one writer, and is renamed into place."""

import logging
import re
from collections.abc import Mapping
from typing import Self

from asrkit import registry
from asrkit._base import file_io, text_files
from asrkit._base.errors import UserError
from asrkit._base.file_io import AnyPath, matches
from asrkit._store.checkpoints import Checkpoints
from asrkit._store.locks import has_writer
from asrkit.core import Assets, TrainParams
from asrkit.core._recipe import RunParams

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
        self.metrics_file = self.train / "metrics.jsonl"
        self.report_file = path / "report.html"
        self.dev_decoder = Scores(path / "decoder_dev")
        self.checkpoints = Checkpoints(self.train)

    def params(self) -> RunParams:
        return read_params(self.params_file)

    def assets(self) -> Assets:
        return read_assets(self.assets_folder)

    def replace_assets(self, assets: Assets) -> None:
        for file in matches(self.assets_folder, "*"):
            file.unlink()
        for name, content in assets.items():
            with file_io.writing(self.assets_folder / name) as output:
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

    def example_file(self, name: str) -> AnyPath:
        return self.train / f"example-{name}.png"

    def is_finished(self, p: TrainParams) -> bool:
        newest = max(self.checkpoints.steps(), default=0)
        stop = self.stop_requested(p.early_stop_steps)
        return newest >= p.max_steps or (stop and not has_writer(self.train))

    def stop_requested(self, early_stop_steps: int | None) -> bool:
        """A stop holds only for the setting that caused it, so that raising it resumes the run."""
        return read_values(self.stop_file).get("early_stop_steps", -1) == early_stop_steps


class Scores:
    """The folder of an evaler or a decoder."""

    def __init__(self, folder: AnyPath) -> None:
        self.folder = folder
        self.claim_file = folder / "scoring.txt"  # The trainer keeps the checkpoint named here.
        self.references_file = folder / "refs.txt"

    def file(self, step: int) -> AnyPath:
        return self.folder / f"score-{step:08d}.txt"

    def hypotheses_file(self, step: int) -> AnyPath:
        return self.folder / f"hyps-{step:08d}.txt"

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


def read_params(file: AnyPath) -> RunParams:
    text, p = text_files.read_text(file), RunParams()
    version = re.search(r"^version : (\d+)$", text, re.MULTILINE)
    if not version:
        raise UserError(f"{file} has no `version` line: it is not from asrkit")
    if int(version[1]) > p.version:
        raise UserError(f"{file} has version {version[1]}: it needs a newer asrkit")
    registry.import_built_in_recipes()
    return p.FromText(text, source=str(file))


def read_assets(folder: AnyPath) -> Assets:
    return {file.name: file.read_bytes() for file in matches(folder, "*")}


def record_digest(path: AnyPath, digest: str) -> str | None:
    """Returns the digest that was there, if it was another."""
    earlier = text_files.read_text(path).strip() if path.exists() else None
    if earlier == digest:
        return None
    file_io.write_text(path, digest + "\n")
    return earlier


def write_values(path: AnyPath, values: Mapping[str, float]) -> None:
    file_io.write_text(path, "".join(f"{name}: {value}\n" for name, value in values.items()))


def read_values(path: AnyPath) -> dict[str, float]:
    """The `name: value` lines of a file, or nothing if it is absent."""
    values = {}
    for where, line in text_files.read_lines(path) if path.exists() else ():
        name, _, value = line.rpartition(": ")
        try:
            values[name] = int(value) if value.isdigit() else float(value)
        except ValueError:
            raise UserError(f"{where}: expected `name: number`. Delete the file.") from None
    return values
