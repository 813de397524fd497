"""How much memory and disk this process can still take, for refusing early what would not fit."""

import contextlib
import os
import re
import resource
import shutil
from collections.abc import Iterator
from pathlib import Path

from asrkit._base.errors import RunError

_PROC, _CGROUPS = Path("/proc"), Path("/sys/fs/cgroup")
_ULIMITS = (resource.RLIMIT_AS, "VmSize", "v"), (resource.RLIMIT_DATA, "VmData", "d")


def size_text(size: float) -> str:
    """Returns a number of bytes as people write it, such as "2.5 GB"."""
    if size >= 1e9:
        return f"{size / 1e9:,.1f} GB"
    return f"{size / 1e6:.0f} MB" if size >= 1e6 else f"{size / 1e3:.0f} kB"


def require_memory(size: int, what: str) -> None:
    """Raises a RunError if Linux says that `size` more bytes will not fit. `what` needs them."""
    free, bound = min(_free_memory(), default=(size, ""))
    if free < size:
        raise RunError(
            f"not enough memory: {what} needs {size_text(size)}, and only "
            f"{size_text(max(free, 0))} is free {bound}. Make room, or choose a smaller model."
        )


def require_disk(folder: Path, size: int, what: str, remedy: str) -> None:
    """Raises a RunError unless there is room for `size` bytes in a folder, which may be new."""
    folder = folder.absolute()
    free = shutil.disk_usage(next(x for x in (folder, *folder.parents) if os.path.exists(x))).free
    if free < size:
        raise RunError(
            f"not enough disk space: {what} needs {size_text(size)} in {folder}, which has "
            f"{size_text(free)} free. {remedy}"
        )


def _free_memory() -> Iterator[tuple[int, str]]:
    """Yields the bytes that each bound on this process leaves, and the words for that bound."""
    machine, status = _numbers(_PROC / "meminfo"), _numbers(_PROC / "self/status")
    swap = 1024 * machine.get("SwapFree", 0)
    if "MemAvailable" in machine:
        yield 1024 * machine["MemAvailable"] + swap, "on this machine"
    for kind, used, flag in _ULIMITS:
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY and used in status:
            yield limit - 1024 * status[used], f"within `ulimit -{flag}`"
    for folder in _control_groups():
        stat = _numbers(folder / "memory.stat")
        # Cached files do not count as used, since the kernel drops them to make room.
        for name, used in ("memory.max", "anon"), ("memory.limit_in_bytes", "total_rss"):
            with contextlib.suppress(OSError, ValueError):  # There is none, or it is "max".
                limit = int((folder / name).read_text())
                bound = f"within the {size_text(limit)} limit of this container (cgroup)"
                yield limit - stat.get(used, 0) + min(swap, _swap_limit(folder, limit)), bound


def _swap_limit(folder: Path, memory_limit: int) -> int:
    """Returns the most swap that a control group may use."""
    for name, counted in ("memory.swap.max", 0), ("memory.memsw.limit_in_bytes", memory_limit):
        with contextlib.suppress(OSError, ValueError):
            return int((folder / name).read_text()) - counted
    return 2**63


def _control_groups() -> Iterator[Path]:
    """Yields the folders of this process's memory cgroup and of those above it, in v1 or v2."""
    listed = _text(_PROC / "self/cgroup")
    for controller, path in re.findall(r"^\d+:(memory|):/(.*)$", listed, re.M):
        for each in (Path(path), *Path(path).parents):
            yield _CGROUPS / controller / each


def _numbers(path: Path) -> dict[str, int]:
    return {name: int(n) for name, n in re.findall(r"^(\w+):?\s+(\d+)", _text(path), re.M)}


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
