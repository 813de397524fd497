"""Where transcripts are written: a stream, or a file that a later command can carry on.

Beside such a file lies a hidden log of JSON lines. The first has the format's version and the
command's settings. Each later one is written just before some output, and has the checksum of each
of its lines, and a `Mark` for each utterance in it.
"""

import contextlib
import fcntl
import json
import logging
import os
import re
import sys
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from tqdm import tqdm

from asrkit._base import file_io
from asrkit._base.errors import UserError
from asrkit._base.versions import require_known_version
from asrkit._text.output_formats import Position
from asrkit.cli._process import is_stdout

_log = logging.getLogger(__name__)

VERSION = 1
MANIFEST = "manifest"  # The format of `asrkit label`.
_UNFINISHED = -1
_NUM_REDONE = 8  # Lines of a file without a log that are made again, and compared.


class Mark(NamedTuple):
    """Says which utterance the output has reached."""

    id: str
    digest: int | None  # Of its audio's place, size and time. None if that is unknown.
    problem: str
    position: Position
    num_lines: int = 0  # In the file, up to this utterance's end.


class Output:
    """Gathers text, and writes it to a stream at each `flush`."""

    position: Position | None = None  # Where an earlier command stopped, if any did.

    def __init__(self, stream: BinaryIO) -> None:
        self._stream, self._pending = stream, list[str]()

    def earlier(self, id: str, digest: int) -> Mark | None:
        """Returns the mark of the next utterance, if an earlier command completed it."""
        return None

    def write(self, text: str) -> None:
        self._pending.append(text)

    def mark(self, mark: Mark, is_finished: bool) -> None:
        """Notes whose text has been written, and whether a later command could start after it."""

    def flush(self) -> None:
        data = memoryview("".join(self._pending).encode(errors="surrogateescape"))
        self._pending.clear()
        on_terminal = self._stream.isatty()
        with tqdm.external_write_mode() if on_terminal else contextlib.nullcontext():
            while data:  # A signal can end an unbuffered write early.
                data = data[self._stream.write(data) :]
            self._stream.flush()

    def finish(self) -> None:
        self.flush()


class OutputFile(Output):
    """A file that is new, or that is shown to be the start of this very output.

    Nothing in it is changed until all that it has has been matched with the inputs.
    """

    def __init__(self, path: Path, file: BinaryIO, format: str) -> None:
        super().__init__(file)
        self._path, self._format = path, format
        self._log_path = path.with_name(f".{path.name}.progress")
        self._settings: Mapping[str, Any] = {}
        self._earlier: list[Mark] = []  # Those of the utterances that are kept.
        self._num_matched = 0  # Of those.
        self._checksums: list[int] = []  # Of the lines that are kept.
        self._size = 0  # Of the lines that are kept, in bytes.
        self._unproven: list[bytes] = []  # The lines after them, if they must come out the same.
        self._unfinished: Mark | None = None  # Of the utterance that those lines are from.
        self._has_rest = False  # Whether anything follows the lines that are kept.
        self._marks: list[Mark] = []  # Those that are not in the log yet.
        self._is_writing = False

        file.seek(0)
        is_empty = not file.read(1)
        self._earlier_settings, checksums, marks = self._read_log()
        if is_empty:
            self._earlier_settings = None
        elif self._earlier_settings is None:
            self._read_unlogged()
        else:
            self._compare({"--format": format}, only_these=True)
            self._read_logged(checksums, marks)
        self.position = self._earlier[-1].position if self._earlier else None
        self._num_lines = len(self._checksums)

    def begin(self, settings: Mapping[str, Any]) -> None:
        """Takes all that the results depend on, apart from the inputs."""
        self._settings = json.loads(json.dumps({"--format": self._format, **settings}))
        self._compare(self._settings, only_these=False)

    def earlier(self, id: str, digest: int) -> Mark | None:
        if self._num_matched < len(self._earlier):
            self._match(mark := self._earlier[self._num_matched], id, digest)
            self._num_matched += 1
            return mark
        if self._unfinished:
            self._match(self._unfinished, id, digest)
            self._unfinished = None
        return None

    def write(self, text: str) -> None:
        super().write(text)
        self._num_lines += text.count("\n")

    def mark(self, mark: Mark, is_finished: bool) -> None:
        self._marks.append(mark._replace(num_lines=self._num_lines if is_finished else _UNFINISHED))

    def flush(self) -> None:
        data = "".join(self._pending).encode(errors="surrogateescape")
        lines = [each + b"\n" for each in data.split(b"\n")[:-1]]
        if not self._is_writing:
            if len(lines) < len(self._unproven):
                return
            self._start_writing(lines)
        if lines or self._marks:
            # The log comes first, so that after any crash it has every line that the file has.
            with self._log_path.open("ab") as log:
                log.write(_entry([zlib.crc32(each) for each in lines], self._marks).encode())
                log.flush()
                os.fsync(log.fileno())
            self._marks = []
        super().flush()

    def finish(self) -> None:
        if self._num_matched == len(self._earlier) and (self._marks or not self._has_rest):
            self.flush()
        if not self._is_writing:
            raise self._refusal("it has more than these inputs give")

    def _match(self, mark: Mark, id: str, digest: int) -> None:
        if mark.id != id:
            raise self._refusal(f"it has {mark.id} where these inputs have {id}")
        if mark.digest not in (None, digest):
            raise self._refusal(f"its {id} was another file, or has changed since")

    def _start_writing(self, lines: list[bytes]) -> None:
        """Drops what is about to be written again, and makes the log agree."""
        for number, (old, new) in enumerate(zip(self._unproven, lines, strict=False)):
            if not _without_numbers(new).startswith(_without_numbers(old)):
                where = len(self._checksums) + number + 1
                raise self._refusal(f"its line {where} is not what this command writes there")
        self._stream.truncate(self._size)
        header = json.dumps({"version": VERSION, "settings": self._settings})
        file_io.write_text(self._log_path, f"{header}\n{_entry(self._checksums, self._earlier)}")
        if self._earlier:
            _log.info("%s has %s utterances already", self._path, f"{len(self._earlier):,}")
        self._is_writing, self._checksums, self._earlier, self._num_matched = True, [], [], 0

    def _read_log(self) -> tuple[dict[str, Any] | None, list[int], list[Mark]]:
        """Returns the settings, the checksums and the marks. With no log, there are no settings."""
        if not os.path.lexists(self._log_path):
            return None, [], []
        checksums, marks = list[int](), list[Mark]()
        try:
            with self._log_path.open("rb") as log:
                header = json.loads(log.readline())
                require_known_version(header["version"], VERSION, self._log_path)
                for entry in (json.loads(line) for line in log if line.endswith(b"\n")):
                    checksums += entry["checksums"]
                    for id, digest, problem, position, num_lines in entry["marks"]:
                        if marks and (marks[-1].id, marks[-1].num_lines) == (id, _UNFINISHED):
                            marks.pop()
                        marks.append(Mark(id, digest, problem, Position(*position), num_lines))
            return dict(header["settings"]), checksums, marks
        except (ValueError, KeyError, TypeError):
            raise UserError(f"--out: {self._log_path} is damaged. Remove it.") from None

    def _read_logged(self, checksums: list[int], marks: list[Mark]) -> None:
        ends, torn = [0], b""
        for number, line in enumerate(self._lines()):
            if not line.endswith(b"\n"):
                torn = line
            elif checksums[number : number + 1] == [zlib.crc32(line)]:
                ends.append(ends[-1] + len(line))
            else:
                raise self._refusal(f"its line {number + 1} is not as asrkit wrote it")
        unfinished = None
        while marks and not 0 <= marks[-1].num_lines < len(ends):
            unfinished = marks.pop()
        count = marks[-1].num_lines if marks else 0
        self._earlier, self._checksums, self._size = marks, checksums[:count], ends[count]
        self._has_rest = bool(torn) or count < len(ends) - 1
        self._unfinished = unfinished if self._has_rest else None
        self._unproven = [torn] if len(ends) == 1 else []  # No whole line shows whose file it is.

    def _read_unlogged(self) -> None:
        """Reads a file that a shell's `>` may have written, by the ids that start its lines."""
        if self._format not in ("kaldi", "jsonl"):
            if self._format == MANIFEST:
                raise self._refusal("it was not written by this command, or its log is gone")
            raise self._refusal(f"it was not written with --out, and {self._format} has no ids")
        for number, line in enumerate(self._lines(), 1):
            self._unproven.append(line)
            if len(self._unproven) > _NUM_REDONE:
                kept, number = self._unproven.pop(0), number - _NUM_REDONE
                self._earlier.append(Mark(self._id_in(kept, number), None, "", Position(), number))
                self._checksums.append(zlib.crc32(kept))
                self._size += len(kept)
        self._has_rest = True

    def _id_in(self, line: bytes, number: int) -> str:
        text = line.decode(errors="surrogateescape")
        try:
            return str(json.loads(text)["id"]) if self._format == "jsonl" else text.split()[0]
        except (ValueError, LookupError, TypeError, RecursionError):
            raise self._refusal(f"its line {number} is not in the format {self._format}") from None

    def _lines(self) -> Iterator[bytes]:
        self._stream.seek(0)
        return iter(self._stream)

    def _compare(self, settings: Mapping[str, Any], only_these: bool) -> None:
        if (earlier := self._earlier_settings) is not None:
            for name in sorted(settings if only_these else {*settings, *earlier}):
                if settings.get(name) != earlier.get(name):
                    raise self._refusal(f"it was written with another {name}")

    def _refusal(self, reason: str) -> UserError:
        return UserError(
            f"--out: cannot carry on {self._path}: {reason}. It was left as it is. Remove it, or "
            "choose another path."
        )


def _entry(checksums: list[int], marks: list[Mark]) -> str:
    return json.dumps({"checksums": checksums, "marks": marks}) + "\n"


def _without_numbers(line: bytes) -> bytes:
    """Returns a line without JSON's numbers, whose last digits depend on the batch."""
    return re.sub(rb'(?<=": )[-+.e\d]+', b"", line)


@contextlib.contextmanager
def open_output(path: Path | None, format: str) -> Iterator[Output]:
    """Opens --out, or standard output for None."""
    if path is None or is_stdout(path):
        yield Output(sys.stdout.buffer)
        return
    with contextlib.ExitStack() as stack:
        try:
            is_descriptor = str(path).startswith(("/dev/std", "/dev/fd/", "/proc/"))
            if is_descriptor or (path.exists() and not path.is_file()):  # Such as a pipe.
                output = Output(stack.enter_context(path.open("ab")))
            else:
                output = OutputFile(path, stack.enter_context(_locked(path)), format)
        except OSError as error:
            raise UserError(f"--out: cannot write to {path}: {error.strerror}") from None
        yield output


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[BinaryIO]:
    """Opens a file to append to, alone. A new one is removed if the block fails before writing."""
    is_new = not os.path.lexists(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+b") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UserError(f"--out: another process is writing to {path}") from None
        except OSError:  # Some network file systems have no locks.
            pass
        try:
            yield file
        except BaseException:
            if is_new and not os.fstat(file.fileno()).st_size:
                path.unlink(missing_ok=True)
            raise
