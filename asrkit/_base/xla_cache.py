"""The folder in which XLA keeps its compiled programs, so that a restart need not compile them."""

import contextlib
import hashlib
import os
import re
import sys
from pathlib import Path

from asrkit._base import file_io

_FLAG = "--tf_xla_persistent_cache_directory"
_DRIVER, _CPU = Path("/proc/driver/nvidia/version"), Path("/proc/cpuinfo")


def switch_on() -> None:
    """Tells TensorFlow of the folder, unless the user has. It looks only once, as it starts.

    TensorFlow checks an entry against the program's own text. All else that the machine code
    depends on is in the folder's name, or in that of the `Program`.
    """
    if _FLAG in (flags := os.environ.get("TF_XLA_FLAGS", "")) or "tensorflow" in sys.modules:
        return
    own = file_io.cache_folder() / "xla" / hashlib.sha256(_stack().encode()).hexdigest()[:16]
    with contextlib.suppress(OSError):
        own.mkdir(parents=True, exist_ok=True)
        file_io.delete_unused(own.parent.glob("*/*"))
    if os.access(own, os.W_OK) and "'" not in str(own):  # Or every compilation would fail.
        os.environ["TF_XLA_FLAGS"] = f"{flags} {_FLAG}='{own}'".lstrip()


def folder() -> str | None:
    """Returns the folder that TensorFlow has been told of."""
    found = re.search(rf"{_FLAG}=(?:'([^']+)'|(\S+))", os.environ.get("TF_XLA_FLAGS", ""))
    return found and (found[1] or found[2])


def _stack() -> str:
    """Describes the compiler, its flags, the CPU and NVIDIA's driver and libraries."""
    driver, cpu = (file.read_text() if file.exists() else "" for file in (_DRIVER, _CPU))
    # By their folders' names, since to read their metadata would take a tenth of a second.
    packages = sorted(
        each.name
        for pattern in ("tensorflow*.dist-info", "tf_*.dist-info", "nvidia*.dist-info")
        for path in sys.path
        for each in Path(path).glob(pattern)
    )
    features = re.findall(r"^(?:flags|Features).*", cpu, re.MULTILINE)[:1]
    flags = [os.environ.get(name) for name in ("XLA_FLAGS", "TF_XLA_FLAGS")]
    return repr((packages, driver, features, flags))
