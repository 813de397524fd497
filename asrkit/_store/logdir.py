"""Where everything is in a logdir. Each file has one writer, and is renamed into place."""

import functools
import logging
import re

from asrkit import registry
from asrkit._base import file_io, text_files
from asrkit._base.errors import UserError
from asrkit._base.file_io import AnyPath, matches
from asrkit._base.versions import require_known_version
from asrkit._store.checkpoints import STEP, Checkpoints
from asrkit._store.locks import LOCK, has_writer
from asrkit._store.scores import HYPOTHESES_FILE, SCORE_FILE, Scores, read_values
from asrkit._store.scores import record_digest as record_digest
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
_VERSION_LINE = re.compile(r"^version : (\d+)\r?$", re.MULTILINE)
_JOB_FOLDER = re.compile(r"(eval|decoder)_(train|dev|test|guard)(_[^-.]+)?(-[0-9a-f]{8})?")
# What a job may overwrite, move or delete, in `control`, `train` or a scoring job's folder.
_OWN_NAME = re.compile(
    rf"ckpt-{STEP}\.(index|data-.*)|{SCORE_FILE}|{HYPOTHESES_FILE}|metrics(-\d+)?\.jsonl"
    r"|(params|best|stop|corpus|model_analysis|refs|scoring|search|kept|skipped.*)\.txt"
    r"|assets|(facts|about|base|search|device.*)\.json|utterances.*\.index|example-(before|after)\.png|\.partial\..*"
)


class Logdir:
    """The paths of a run's files, and what can be read from them without building its model."""

    def __init__(self, path: AnyPath) -> None:
        self.path = path
        self.control = path / "control"
        self.train = path / "train"
        self.first_pass = path / "first_pass"
        self.params_file = self.control / "params.txt"
        self.assets_folder = self.control / "assets"
        self.facts_file = self.control / "facts.json"
        self.about_file = self.control / "about.json"
        self.search_file = self.control / "search.json"
        self.analysis_file = self.control / "model_analysis.txt"
        self.best_file = self.control / "best.txt"
        self.stop_file = self.control / "stop.txt"
        self.metrics_file = self.train / "metrics.jsonl"
        self.report_file = path / "report.html"
        self.dev_decoder = Scores(path / "decoder_dev")
        self.checkpoints = Checkpoints(self.train)

    def refuse_foreign_files(self) -> None:
        """Raises UserError if asrkit has never trained here, and a file has a name that it uses."""
        if self._is_own():
            return
        found = matches(self.path, self.report_file.name)
        for folder in (self.control, self.train, *(each.folder for each in self.all_scores())):
            found += [folder / x for x in file_io.names_in(folder) if _OWN_NAME.fullmatch(x)]
        if found and not self._is_own():  # A peer may have begun meanwhile.
            raise UserError(
                f"{self.path} is not a logdir of asrkit's, and training would overwrite or delete "
                f"{found[0]}. Choose another --logdir."
            )

    def _is_own(self) -> bool:
        if LOCK in file_io.names_in(self.train):
            return True
        params = file_io.read_if_present(self.params_file) or b""  # A copy may lack hidden files.
        return bool(_VERSION_LINE.search(params.decode(errors="replace")))

    def all_scores(self) -> list["Scores"]:
        """Returns the folders of all the evalers and decoders that have run."""
        names = filter(_JOB_FOLDER.fullmatch, file_io.names_in(self.path))
        return [Scores(self.path / name) for name in names]

    def score_files(self) -> list[AnyPath]:
        """Returns the score files of every job and step."""
        return [file for each in self.all_scores() for file in each.files(SCORE_FILE)]

    def set_aside(self, step: int) -> None:
        """Moves a damaged checkpoint away with its scores, since that step will be taken again."""
        aside, own = self.path / "damaged", rf"(score|hyps)-{step:08d}\.txt"
        aside.mkdir(exist_ok=True)
        scores = [file for each in self.all_scores() for file in each.files(own)]
        for file in [*scores, *self.checkpoints.files(step)]:  # The index, which marks it, is last.
            if file.exists():
                file.replace(str(aside / f"{file.parent.name}.{file.name}"))
        _log.info("The files of step %d are moved to %s", step, aside)

    def kept_steps(self) -> set[int]:
        """Returns the checkpoints that were best before the data changed. None is ever deleted."""
        folders = [self.train, *(each.folder for each in self.all_scores())]
        files = [folder / "kept.txt" for folder in folders]
        return {int(step) for file in files for step in read_values(file).values()}

    def params(self, for_inference: bool = False) -> RunParams:
        return read_params(self.params_file, for_inference)

    def assets(self) -> Assets:
        return read_assets(self.assets_folder)

    def replace_assets(self, assets: Assets) -> None:
        """Writes the assets. Any other file among them is moved aside, as it may be a user's."""
        aside = self.control / "earlier-assets"
        for file in matches(self.assets_folder, "*"):
            if file.name not in assets:
                aside.mkdir(exist_ok=True)
                file.replace(str(aside / file.name))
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

    def device_file(self, task: int = 0) -> AnyPath:
        """Returns where a cluster's task, or a lone trainer, keeps its `DeviceChoices`."""
        return self.train / (f"device-{task}.json" if task else "device.json")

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


def read_params(file: AnyPath, for_inference: bool = False) -> RunParams:
    """Loads a stored `params.txt`. A class of the user's must be imported already.

    Inference does without the datasets, optimizer and augmentation, if one of them is not.
    """
    text, p = text_files.read_text(file), RunParams()
    version = _VERSION_LINE.search(text)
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
