"""What both commands share: flag parsing, the log, TensorFlow's start, and the exit status."""

import argparse
import io
import logging
import os
import re
import signal
import sys
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

from absl import flags
from absl.flags import argparse_flags
from tqdm import tqdm

from asrkit._base import shutdown
from asrkit._base.errors import Interrupted, RunError, UserError, suggest
from asrkit._base.file_io import AnyPath, as_path

_log = logging.getLogger("asrkit")


class Parser(argparse_flags.ArgumentParser):
    """argparse with absl's --flagfile. A mistake is one message, not a page of usage."""

    def __init__(self, **options: Any) -> None:
        super().__init__(inherited_absl_flags=flags.FlagValues(), allow_abbrev=False, **options)
        self._option_string_actions["--helpfull"].help = argparse.SUPPRESS

    def parse_known_args(self, args: Sequence[str] | None = None, namespace: Any = None) -> Any:
        arguments = sys.argv[1:] if args is None else list(args)
        try:
            parsed, unknown = super().parse_known_args(arguments, namespace)
        except flags.Error as error:
            self.error(f"{error}.")
        if unknown:
            self.error(f"unexpected argument {unknown[0]}.")
        return parsed, unknown

    def error(self, message: str) -> NoReturn:
        if flag := re.match(r"unexpected argument (--[\w-]+)", message):
            known = set(self._option_string_actions) - {"-h", "--helpfull", "--helpshort"}
            raise UserError(f"there is no flag {flag[1]}. {suggest(flag[1], known)}")
        raise UserError(f"{message.rstrip('.')}. See `{self.prog} --help`.")


def default_data_dir() -> str:
    return os.environ.get("ASRKIT_DATA") or "data"


def add_allow_shell_commands(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--allow_shell_commands",
        action="store_true",
        help="run the commands in a wav.scp or a Lhotse manifest; only for files that you trust",
    )


def location(text: str) -> str:
    """A path, a URL for tf.io.gfile, or `tfrecord:GLOB`."""
    if not text:
        raise argparse.ArgumentTypeError("the path is empty")
    try:
        if not isinstance(found := as_path(text), Path):
            found.exists()
    except OSError as error:
        raise argparse.ArgumentTypeError(f"cannot reach {text}: {error.strerror}") from None
    return text


def path(text: str) -> AnyPath:
    return as_path(location(text))


def local_path(text: str) -> Path:
    if not text or not isinstance(found := as_path(text), Path):
        raise argparse.ArgumentTypeError(f"{text!r} is not a local path")
    return found


class _AboveProgressBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        tqdm.write(prefix + record.getMessage(), file=sys.stderr)


def exit_status(command: Callable[[], int | None], after_interrupt: str = "") -> int:
    """Runs a command: 2 for a user's mistake, 1 for a failure. Only bugs get a traceback."""
    return shutdown.finish(_status_of(command, after_interrupt))


def _status_of(command: Callable[[], int | None], after_interrupt: str) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # Transcripts are UTF-8 in any locale.
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    handler = _AboveProgressBars()
    _log.addHandler(handler)
    _log.setLevel(logging.INFO)
    _log.propagate = False
    try:
        status = command() or 0
        sys.stdout.flush()
        return status
    except UserError as error:
        return _fail(2, error)
    except BrokenPipeError:  # The reader, such as `head`, has had enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (RunError, OSError) as error:
        return _fail(1, error)
    except KeyboardInterrupt as interrupt:
        number = interrupt.signal if isinstance(interrupt, Interrupted) else signal.SIGINT
        sentences = ("interrupted.", str(interrupt), after_interrupt)
        return _fail(128 + number, " ".join(filter(None, sentences)))
    except Exception as error:
        tf = sys.modules.get("tensorflow")
        if isinstance(
            error, (MemoryError, tf.errors.ResourceExhaustedError) if tf else MemoryError
        ):
            return _fail(1, "out of memory. Lower input.micro_batch_seconds or --batch_seconds.")
        if not shutdown.is_abrupt():
            raise
        traceback.print_exc()
        return 1
    finally:
        _log.removeHandler(handler)
        _log.propagate = True


def _fail(status: int, message: object) -> int:
    print(f"error: {message}", file=sys.stderr)
    return status
