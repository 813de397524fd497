"""Named tensors in TensorFlow's checkpoint format. A checkpoint exists once its index does."""

import contextlib
import logging
import re
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf

from asrkit._base import file_io
from asrkit._base.errors import RunError, UserError
from asrkit._base.file_io import AnyPath, as_path, matches
from asrkit._base.versions import require_known_version

_log = logging.getLogger(__name__)

VERSION = 1
_DATA, _INDEX = ".data-00000-of-00001", ".index"


class Damaged(RunError):
    """A checkpoint cannot be read. It may just have been deleted."""


class Checkpoints:
    """The checkpoints in one folder, by step."""

    def __init__(self, folder: AnyPath) -> None:
        self._folder = folder

    def prefix(self, step: int) -> str:
        return str(self._folder / f"ckpt-{step:08d}")

    def steps(self) -> list[int]:
        names = (
            re.fullmatch(r"ckpt-(\d+)\.index", file.name)
            for file in matches(self._folder, "ckpt-*")
        )
        return sorted(int(name[1]) for name in names if name)

    def save(self, step: int, tensors: Mapping[str, Any]) -> None:
        tensors = {"version": VERSION, **tensors}
        partial = str(self._folder / ".partial")
        try:
            with tf.device("CPU"):
                tf.raw_ops.SaveV2(
                    prefix=partial,
                    tensor_names=list(tensors),
                    shape_and_slices=[""] * len(tensors),
                    tensors=[tf.convert_to_tensor(value) for value in tensors.values()],
                )
            for suffix in (_DATA, _INDEX):
                file_io.publish(as_path(partial + suffix), as_path(self.prefix(step) + suffix))
        except (tf.errors.OpError, OSError) as error:
            with contextlib.suppress(OSError):
                self.keep_only(self.steps())
            cause = error.strerror if isinstance(error, OSError) else _system_message(error.message)
            raise RunError(f"cannot save {self.prefix(step)}: {cause}") from None

    def read(self, step: int, group: str = "") -> dict[str, Any]:
        """Returns the tensors whose names start with `group`."""
        try:
            with _without_wildcards(self._folder) as folder:
                reader = tf.compat.v1.train.NewCheckpointReader(Checkpoints(folder).prefix(step))
                require_known_version(reader.get_tensor("version"), VERSION, self.prefix(step))
                names = reader.get_variable_to_shape_map()
                return {name: reader.get_tensor(name) for name in names if name.startswith(group)}
        except (tf.errors.OpError, RuntimeError, IndexError, ValueError) as error:
            cause = str(getattr(error, "message", error)).strip().partition("\n")[0]
            raise Damaged(f"{self.prefix(step)} is damaged ({cause})") from None

    def first_intact(
        self, step: int, read: Callable[[int], dict[str, Any]]
    ) -> tuple[int, dict[str, Any]]:
        """Returns a checkpoint's step and tensors or, if it is damaged, the newest intact one's."""
        faults = []
        for each in dict.fromkeys([step, *reversed(self.steps())]):
            try:
                tensors = read(each)
            except Damaged as fault:
                faults.append(str(fault))
                continue
            if faults:
                _log.warning("%s. Using the checkpoint of step %d.", "; ".join(faults), each)
            return each, tensors
        raise Damaged(f"{'; '.join(faults)}. There is no other checkpoint.")

    def final_weights(self, step: int) -> dict[str, Any]:
        """Returns the weights to score with: the averaged ones, if the run keeps an average."""
        found = self.read(step, "average/") or self.read(step, "weights/")
        return {name.partition("/")[2]: value for name, value in found.items()}

    def keep_only(self, steps: Collection[int]) -> None:
        """Deletes the other checkpoints, and whatever a killed trainer left half written."""
        for step in set(self.steps()) - set(steps):
            as_path(self.prefix(step) + _INDEX).unlink(missing_ok=True)
        for data in matches(self._folder, f"ckpt-*{_DATA}"):
            if not data.with_suffix(_INDEX).exists():
                data.unlink(missing_ok=True)
        for partial in list(map(str, self._folder.glob(".*partial*"))):
            as_path(partial).unlink()


def restore(
    variables: Mapping[str, tf.Variable], values: Iterable[tuple[str, Any]], origin: str
) -> None:
    """Assigns each variable the value of its name and shape, or raises UserError."""
    waiting = dict(variables)
    for name, value in values:
        if name in waiting and waiting[name].shape == value.shape:
            waiting.pop(name).assign(value)
    for name, variable in waiting.items():
        raise UserError(
            f"{origin} has no {name} of shape {variable.shape}. "
            "Has the model's code or params.txt changed since it was saved?"
        )


def _system_message(message: str) -> str:
    """Returns the system's own words from, say, "...; No space left on device [Op:SaveV2]"."""
    return re.sub(r"\s*\[Op:.*", "", message, flags=re.DOTALL).rpartition("; ")[2].strip()


@contextlib.contextmanager
def _without_wildcards(folder: AnyPath) -> Iterator[AnyPath]:
    """Gives a path to the folder with no wildcard in it.

    TensorFlow's reader takes one like `runs/a[1]` for a pattern, and has no way to escape it.
    """
    if not isinstance(folder, Path) or not re.search(r"[][*?\\]", str(folder)):
        yield folder
        return
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "train").symlink_to(folder.absolute())
        yield Path(scratch, "train")
