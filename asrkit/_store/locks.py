"""Tells whether a job is alive, and keeps a second copy of it out.

On one machine a `flock` does it, which the system releases however the process ends. Object
stores have none, and some network file systems keep theirs to one host. So a job also holds a
lease: a file with the time in it, which it keeps renewing.
"""

import contextlib
import errno
import fcntl
import logging
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from asrkit._base import shutdown
from asrkit._base.errors import RunError, UserError
from asrkit._base.file_io import AnyPath

_log = logging.getLogger(__name__)

_RENEW_SECONDS, _LEASE_SECONDS = 5, 30


class _Lease(NamedTuple):
    owner: str
    renewed: float
    host: str


@contextlib.contextmanager
def sole_writer(folder: AnyPath, job: str) -> Iterator[None]:
    """Holds a folder's lock and lease, or raises UserError if another job has them."""
    with contextlib.ExitStack() as held:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            lock = held.enter_context((folder / ".lock").open("ab"))
            locked = _wait_for_flock(lock.fileno()) if isinstance(folder, Path) else None
            if locked is False or not _lease_runs_out(folder, job, trust_flock=bool(locked)):
                raise already_running(folder, job)
            held.enter_context(_leased(folder, job))
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise RunError(f"cannot write to {folder}: {error.strerror}") from None
            raise UserError(
                f"cannot write to {folder}: {error.strerror}. Change --logdir."
            ) from None
        yield


def already_running(folder: AnyPath, job: str) -> UserError:
    return UserError(f"another {job} is running on {folder.parent}. Stop it first.")


def has_writer(folder: AnyPath) -> bool:
    """Returns whether a job is alive in this folder.

    It stays true for the rest of the lease if the job freezes, or dies on another host.
    """
    return _live_lease(folder, trust_flock=is_locked(folder) is False) is not None


def is_locked(folder: AnyPath) -> bool | None:
    """Returns whether a process holds the folder's flock, or None where there are no locks."""
    if not isinstance(folder, Path):
        return None
    try:
        with (folder / ".lock").open() as lock:
            free = _flock(lock.fileno(), fcntl.LOCK_SH)
    except (FileNotFoundError, NotADirectoryError):
        return False
    return None if free is None else not free


def _flock(descriptor: int, kind: int) -> bool | None:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:
        return None
    return True


def _wait_for_flock(descriptor: int) -> bool | None:
    for _ in range(20):  # `is_locked` holds the lock too, for an instant.
        if (locked := _flock(descriptor, fcntl.LOCK_EX)) is not False:
            break
        time.sleep(0.05)
    return locked


def _live_lease(folder: AnyPath, trust_flock: bool = False) -> _Lease | None:
    try:
        owner, renewed, host = (folder / ".lease").read_bytes().decode().split(" ", 2)
        lease = _Lease(owner, float(renewed), host)
    except (OSError, ValueError):
        return None
    is_over = abs(time.time() - lease.renewed) > _LEASE_SECONDS
    return None if is_over or (trust_flock and host == socket.gethostname()) else lease


def _lease_runs_out(folder: AnyPath, job: str, trust_flock: bool) -> bool:
    """Waits until any lease is either renewed or over, and returns whether it is over."""
    if first := (lease := _live_lease(folder, trust_flock)):
        _log.info(
            "Waiting up to %d s to see if the %s on %s is alive", _LEASE_SECONDS, job, first.host
        )
    while lease and lease == first:
        time.sleep(0.5)
        lease = _live_lease(folder, trust_flock)
    return lease is None


@contextlib.contextmanager
def _leased(folder: AnyPath, job: str) -> Iterator[None]:
    owner, released = uuid.uuid4().hex, threading.Event()

    def renew() -> None:
        with (folder / ".lease-next").open("wb") as file:
            file.write(f"{owner} {time.time():.3f} {socket.gethostname()}".encode())
        (folder / ".lease-next").replace(str(folder / ".lease"))

    def keep() -> None:
        while not released.wait(_RENEW_SECONDS):
            if (lease := _live_lease(folder)) and lease.owner != owner:
                shutdown.abort(f"another {job}, on {lease.host}, has taken over {folder.parent}")
            with contextlib.suppress(OSError):  # The job's own writes will report a full disk.
                renew()

    renew()
    keeper = threading.Thread(target=keep, daemon=True)
    keeper.start()
    try:
        yield
    finally:
        released.set()
        keeper.join()
        with contextlib.suppress(OSError):
            (folder / ".lease").unlink()
