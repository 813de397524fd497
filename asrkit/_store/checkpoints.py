"""Named tensors in TensorFlow's checkpoint format. A checkpoint exists once its index does."""

import contextlib
import logging
import re
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf

from asrkit._base import file_io
from asrkit._base.errors import RunError
from asrkit._base.file_io import AnyPath, as_path
from asrkit._base.versions import require_known_version

_log = logging.getLogger(__name__)

VERSION = 2
BASE = "base checksum"
"""The tensor that marks a checkpoint of changes to a base model. Only those have version 2."""

STEP = r"(\d{8}|[1-9]\d{8,})"  # As asrkit writes one in a file's name.
_DATA, _INDEX = ".data-00000-of-00001", ".index"
_SUFFIX = f"({re.escape(_DATA)}|{re.escape(_INDEX)})"
_FILE = re.compile(f"ckpt-{STEP}{_SUFFIX}")
_HALF_WRITTEN = re.compile(rf"\.partial{_SUFFIX}(\.tempstate\d+)?|\.[0-9a-f]{{32}}\.partial")
_READER_ERRORS = (tf.errors.OpError, RuntimeError, IndexError, ValueError)


class Damaged(RunError):
    """A checkpoint's files are wrong or missing. It may just have been deleted."""


class Checkpoints:
    """The checkpoints in one folder, by step."""

    def __init__(self, folder: AnyPath) -> None:
        self._folder = folder
        self.base_file = folder / "base.json"

    def prefix(self, step: int) -> str:
        return str(self._folder / f"ckpt-{step:08d}")

    def files(self, step: int) -> list[AnyPath]:
        """Returns the paths of a checkpoint's data and then of its index."""
        return [as_path(self.prefix(step) + suffix) for suffix in (_DATA, _INDEX)]

    def steps(self) -> list[int]:
        return _steps_among(file_io.names_in(self._folder))

    def save(self, step: int, tensors: Mapping[str, Any]) -> None:
        tensors = {"version": VERSION if BASE in tensors else 1, **tensors}
        try:
            with file_io.staging(self._folder) as folder, tf.device("CPU"):
                tf.raw_ops.SaveV2(
                    prefix=str(folder / ".partial"),
                    tensor_names=list(tensors),
                    shape_and_slices=[""] * len(tensors),
                    tensors=[tf.convert_to_tensor(value) for value in tensors.values()],
                )
                for file in self.files(step):
                    file_io.publish(folder / f".partial{file.suffix}", file)
        except (tf.errors.OpError, OSError) as error:
            with contextlib.suppress(OSError):
                self._delete_remains(file_io.names_in(self._folder))
            cause = error.strerror if isinstance(error, OSError) else _system_message(error.message)
            if not isinstance(self._folder, Path):
                cause = f"{cause}, in {tempfile.gettempdir()} (TMPDIR), where it is written first"
            raise RunError(f"cannot save {self.prefix(step)}: {cause}") from None

    def read(self, step: int, *groups: str) -> dict[str, Any]:
        """Returns all the tensors, or those of the first of these groups that has any, and BASE.

        Raises Damaged only if the fault is in the files, and not in the way to them.
        """
        try:
            with self._local(step) as local:
                with contextlib.suppress(*_READER_ERRORS):
                    return self._tensors(local, step, groups)
                for file in local.files(step):  # TensorFlow's errors do not tell the two apart.
                    with file.open("rb") as content:
                        while content.read(1 << 20):
                            pass
                return self._tensors(local, step, groups)
        except FileNotFoundError as error:
            missing = as_path(error.filename).name
            raise Damaged(f"{self.prefix(step)} is damaged ({missing} is missing)") from None
        except OSError as error:
            raise RunError(f"cannot read {self.prefix(step)}: {error}") from None
        except _READER_ERRORS as error:
            cause = str(getattr(error, "message", error)).strip().partition("\n")[0]
            raise Damaged(f"{self.prefix(step)} is damaged ({cause})") from None

    def _tensors(self, local: "Checkpoints", step: int, groups: Sequence[str]) -> dict[str, Any]:
        reader = tf.compat.v1.train.NewCheckpointReader(local.prefix(step))
        require_known_version(reader.get_tensor("version"), VERSION, self.prefix(step))
        known = reader.get_variable_to_shape_map()
        by_group = ([name for name in known if name.startswith(each)] for each in groups or [""])
        names = [*next(filter(None, by_group), []), *known.keys() & {BASE}]
        return {name: reader.get_tensor(name) for name in names}

    @contextlib.contextmanager
    def _local(self, step: int) -> Iterator["Checkpoints"]:
        """Gives the checkpoint at a path that TensorFlow's reader takes.

        That cannot reach most stores, and takes a folder like `runs/a[1]` for a pattern.
        """
        if isinstance(self._folder, Path) and not re.search(r"[][*?\\]", str(self._folder)):
            yield self
            return
        with tempfile.TemporaryDirectory(prefix="asrkit-") as scratch:
            for file in self.files(step):
                if isinstance(file, Path):
                    Path(scratch, file.name).symlink_to(file.absolute())
                else:
                    file.download(Path(scratch, file.name))
            yield Checkpoints(Path(scratch))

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
        """Returns the weights to score with: the averaged ones, if the run keeps an average.

        If BASE is among them, they are only changes, which `BestCheckpoint` makes whole.
        """
        found = self.read(step, "average/", "weights/")
        return {name.split("/", 1)[-1]: value for name, value in found.items()}

    def keep_only(self, steps: Collection[int]) -> None:
        """Deletes the other checkpoints but the newest, and what a killed trainer left."""
        names = file_io.names_in(self._folder)
        for step in set(_steps_among(names)[:-1]) - set(steps):
            for file in reversed(self.files(step)):
                file.unlink(missing_ok=True)
        self._delete_remains(names)

    def _delete_remains(self, names: Sequence[str]) -> None:
        """Deletes the half-written files among these, and data that has no index."""
        whole = set(_steps_among(names))
        for name in names:
            file, own = self._folder / name, _FILE.fullmatch(name)
            is_orphan = own and int(own[1]) not in whole and not file.with_suffix(_INDEX).exists()
            if is_orphan or _HALF_WRITTEN.fullmatch(name):
                file.unlink(missing_ok=True)


def _steps_among(names: Iterable[str]) -> list[int]:
    return sorted(int(own[1]) for own in map(_FILE.fullmatch, names) if own and own[2] == _INDEX)


def _system_message(message: str) -> str:
    """Returns the system's own words from, say, "...; No space left on device [Op:SaveV2]"."""
    return re.sub(r"\s*\[Op:.*", "", message, flags=re.DOTALL).rpartition("; ")[2].strip()
