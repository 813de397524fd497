"""What a trainer chose to suit its devices: `train/device.json`."""

import json
from typing import NamedTuple, Self

from asrkit._base import file_io, text_files
from asrkit._base.errors import UserError
from asrkit._base.file_io import AnyPath
from asrkit._base.versions import require_known_version

VERSION = 1


class DeviceChoices(NamedTuple):
    """The values that take the place of two keys, for as long as the devices stay the same."""

    devices: str
    precision: str
    micro_batch_seconds: dict[str, float]  # By task.

    @classmethod
    def read(cls, file: AnyPath) -> Self | None:
        """Returns None if there is no such file."""
        if not file.exists():
            return None
        try:
            content = json.loads(text_files.read_text(file))
            require_known_version(content["version"], VERSION, file)
            seconds = {name: float(x) for name, x in content["micro_batch_seconds"].items()}
            if content["precision"] not in ("float32", "bfloat16", "float16"):
                raise ValueError("its precision is unknown")
            return cls(str(content["devices"]), content["precision"], seconds)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise UserError(f"{file} is damaged ({error}). Delete it to choose anew.") from None

    def write(self, file: AnyPath) -> None:
        file_io.write_text(
            file, json.dumps({"version": VERSION, **self._asdict()}, indent=1) + "\n"
        )
