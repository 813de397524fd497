"""Where everything is in a logdir. Each file has one writer, and is renamed into place."""

import functools
import logging
import re
from collections.abc import Mapping
from typing import Self

from asrkit import registry
from asrkit._base import file_io, text_files
from asrkit._base.errors import UserError
from asrkit._base.file_io import AnyPath, matches
from asrkit._base.versions import require_known_version
from asrkit._store.checkpoints import Checkpoints
from asrkit._store.locks import has_writer
from asrkit.core import Assets, RunParams, TrainParams
from asrkit.hyperparams._params import UnknownClass
from asrkit.hyperparams._stored import load_stored_text

_log = logging.getLogger(__name__)

_TRAINING_ONLY = re.compile(
    r"^(other_tasks\.\w+\.|train\.)?"
    r"(data|dev|test|schedule|update_rule|groups|input\.(augmentations|noise|spec_augment))"
    r"[ .[].*",
    re.MULTILINE,
)


class Logdir:
    """The paths of a run's files, and what can be read from them without building its model."""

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

    def params(self, for_inference: bool = False) -> RunParams:
        return read_params(self.params_file, for_inference)

    def assets(self) -> Assets:
        return read_assets(self.assets_folder)

    def replace_assets(self, assets: Assets) -> None:
        for file in matches(self.assets_folder, "*"):
            file.unlink()
        for name, content in assets.items():
            with file_io.writing(self.assets_folder / name) as output:
                output.write(content)

    def best_step(self) -> int:
        """Returns the step that the controller chose on Dev, else the newest."""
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
        """Returns whether the controller has asked for an early stop under this patience.

        A request holds only for the value that caused it, so that raising it resumes the run.
        """
        return read_values(self.stop_file).get("early_stop_steps", -1) == early_stop_steps


class Scores:
    """The folder in which an evaler or a decoder writes its scores of one dataset."""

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
        """Returns one measure by step, in order."""
        return {step: values[name] for step, values in self.by_step().items() if name in values}

    def by_step(self) -> dict[int, dict[str, float]]:
        """Returns all the measures of each step that has been scored, in order."""
        files = matches(self.folder, "score-[0-9]*[0-9].txt")
        steps = {int(file.stem.removeprefix("score-")): file for file in files}
        return {step: read_values(steps[step]) for step in sorted(steps)}


def read_params(file: AnyPath, for_inference: bool = False) -> RunParams:
    """Loads a stored `params.txt`. A class of the user's must be imported already.

    Inference does without the datasets, optimizer and augmentation, if one of them is not.
    """
    text, p = text_files.read_text(file), RunParams()
    version = re.search(r"^version : (\d+)$", text, re.MULTILINE)
    if not version:
        raise UserError(f"{file} has no `version` line: it is not from asrkit")
    require_known_version(version[1], p.version, file)
    registry.import_built_in_recipes()
    try:
        added = load_stored_text(p, text, str(file))
    except UnknownClass:
        if not for_inference:
            raise
        added = load_stored_text(p := RunParams(), _TRAINING_ONLY.sub("", text), str(file))
    if added:
        _log_added_keys(str(file), ", ".join(added))
    return p


@functools.cache
def _log_added_keys(file: str, keys: str) -> None:
    _log.info("%s has keys that no class declares, taken to be its recipe's own: %s", file, keys)


def read_assets(folder: AnyPath) -> Assets:
    return {file.name: file.read_bytes() for file in matches(folder, "*")}


def record_digest(path: AnyPath, digest: str) -> str | None:
    """Writes a corpus's digest, and returns the one that was there if it was another."""
    earlier = text_files.read_text(path).strip() if path.exists() else None
    if earlier == digest:
        return None
    file_io.write_text(path, digest + "\n")
    return earlier


def write_values(path: AnyPath, values: Mapping[str, float]) -> None:
    file_io.write_text(path, "".join(f"{name}: {value}\n" for name, value in values.items()))


def read_values(path: AnyPath) -> dict[str, float]:
    """Returns the `name: value` lines of a file, or nothing if it is absent."""
    values = {}
    for where, line in text_files.read_lines(path) if path.exists() else ():
        name, _, value = line.rpartition(": ")
        try:
            values[name] = int(value) if value.isdigit() else float(value)
        except ValueError:
            raise UserError(f"{where}: expected `name: number`. Delete the file.") from None
    return values
