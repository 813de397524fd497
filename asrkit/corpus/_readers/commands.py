"""Audio that a manifest gives as a shell command. It runs once, and its output is cached."""

import hashlib
import os
import shlex
import signal
import subprocess
import tempfile
import time
from pathlib import Path
from typing import IO

from asrkit._base import file_io
from asrkit._base.errors import UserError
from asrkit.corpus import _stamps
from asrkit.corpus._listing import FileTracker
from asrkit.corpus._readers.values import BadRow
from asrkit.corpus._strings import Strings

LONGEST_SECONDS = 600
LARGEST_OUTPUT = 8 << 30


def output_of(command: str, where: str, tracker: FileTracker) -> str:
    """Returns the path of a command's cached output. It runs again if a file it names changes."""
    if not tracker.allow_commands:
        raise UserError(
            f"{where}: this entry is a shell command ({command[:60]}). If you trust the file, "
            "pass --allow_shell_commands."
        )
    try:
        words = shlex.split(command)
    except ValueError:
        words = command.split()
    named = [str(tracker.watch(Path(word).absolute())) for word in words if os.path.isfile(word)]
    state = ascii((os.getcwd(), command, _stamps.take(Strings.of(named)).tolist()))
    path = file_io.cache_folder() / "commands" / hashlib.sha256(state.encode()).hexdigest()[:32]
    tracker.watch(path)
    if command in tracker.failed_commands:
        raise BadRow(tracker.failed_commands[command])
    if not path.exists():
        try:
            with file_io.writing(path) as output:
                _run(command, output)
        except BadRow as fault:
            tracker.is_repeatable, tracker.failed_commands[command] = False, str(fault)
            raise
    return str(path)


def _run(command: str, output: IO[bytes]) -> None:
    """Runs a command in bash, writing to `output`. Raises BadRow if it fails."""
    with tempfile.TemporaryFile() as errors:
        process = subprocess.Popen(
            ["bash", "-o", "pipefail", "-c", command],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=errors,
            start_new_session=True,  # So that all of a pipeline can be ended.
        )
        try:
            _wait(process, [output, errors])
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        if process.returncode:
            errors.seek(max(errors.seek(0, os.SEEK_END) - 200, 0))
            message = " ".join(errors.read().decode(errors="replace").split())
            raise BadRow(f"its command ended with status {process.returncode}: {message}")


def _wait(process: "subprocess.Popen[bytes]", outputs: list[IO[bytes]]) -> None:
    """Waits for a process. Raises BadRow once it has run too long or written too much."""
    deadline = time.monotonic() + LONGEST_SECONDS
    while time.monotonic() < deadline:
        try:
            process.wait(0.2)
            return
        except subprocess.TimeoutExpired:
            if sum(os.fstat(each.fileno()).st_size for each in outputs) > LARGEST_OUTPUT:
                raise BadRow(f"its command wrote over {LARGEST_OUTPUT >> 30} GB") from None
    raise BadRow(f"its command ran for over {LONGEST_SECONDS} s")
