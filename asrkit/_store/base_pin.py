"""The record of the model to which a run's checkpoints hold only the changes."""

import json
import zlib
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, Self

from numpy.typing import NDArray

from asrkit._base import file_io, text_files
from asrkit._base.errors import UserError
from asrkit._base.file_io import AnyPath
from asrkit._base.parallel import cores, in_parallel
from asrkit._base.versions import require_known_version
from asrkit._store.restoring import laid_out

VERSION = 1


class BasePin(NamedTuple):
    """Where a run's base is, and how to tell that it is still the same: `train/base.json`."""

    file: AnyPath
    location: str  # A user may change it.
    hub_revision: str | None  # NAME@COMMIT. What is read from there needs no check.
    lora_scale: float
    checksums: dict[str, int]  # The CRC-32 of each weight that the checkpoints leave out.

    @classmethod
    def read(cls, file: AnyPath) -> Self:
        if not file.exists():
            raise UserError(
                f"{file} is missing. This run's checkpoints hold only changes to the model that it "
                "names, so copy it from where the run was trained."
            )
        try:
            content = json.loads(text_files.read_text(file))
            require_known_version(content["version"], VERSION, file)
            checksums = {name: int(each) for name, each in content["checksums"].items()}
            if not (isinstance(location := content["location"], str) and location):
                raise ValueError("location is not a name or a path")
            scale = float(content["lora_scale"])
            return cls(file, location, content["hub_revision"], scale, checksums)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise UserError(f"{file} is damaged ({error})") from None

    def write(self) -> None:
        content = {"version": VERSION, **self._asdict()}
        del content["file"]
        file_io.write_text(self.file, json.dumps(content, ensure_ascii=False, indent=1) + "\n")

    def checksum(self) -> int:
        """Returns one number for all the weights, by which a checkpoint knows its own base."""
        return zlib.crc32(json.dumps(sorted(self.checksums.items())).encode())

    def fault(self, what: str) -> UserError:
        """Returns the error for a base that `what`, as in "is not there"."""
        return UserError(
            f"this run's checkpoints hold only changes to its base model, {self.location}, which "
            f'{what.rstrip(".")}. Put that model back, or set "location" in {self.file} to the '
            "path or Hugging Face name of a copy."
        )


def with_checksums(
    weights: Iterable[tuple[str, Any]], are_needed: bool
) -> Iterator[tuple[str, NDArray[Any], int]]:
    """Yields each weight's name, its value as from `laid_out` and its CRC-32 if that is needed."""

    def prepare(weight: tuple[str, Any]) -> tuple[str, NDArray[Any], int]:
        value = laid_out(weight[1])
        return weight[0], value, zlib.crc32(value.data) if are_needed else 0

    return in_parallel(prepare, weights, min(cores(), 4))
