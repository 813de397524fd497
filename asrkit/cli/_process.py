"""What both commands share: flag parsing, the log, TensorFlow's start, and the exit status."""

import argparse
import contextlib
import io
import math
import os
import re
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn, Self

from absl import flags
from absl.flags import argparse_flags

from asrkit import registry
from asrkit._base import shutdown, tf_import, xla_cache
from asrkit._base.errors import Interrupted, RunError, UserError, suggest
from asrkit._base.file_io import AnyPath, as_path
from asrkit._base.log import showing_log
from asrkit._base.retries import Refused
from asrkit.cli import _absl_flags
from asrkit.corpus import _location


class Parser(argparse_flags.ArgumentParser):
    """An argument parser that takes absl's usual flags, and reports a mistake in one message."""

    def __init__(self, **options: Any) -> None:
        super().__init__(inherited_absl_flags=flags.FlagValues(), allow_abbrev=False, **options)
        self._option_string_actions["--helpfull"].help = argparse.SUPPRESS
        _absl_flags.add_to(self)

    def parse_known_args(self, args: Sequence[str] | None = None, namespace: Any = None) -> Any:
        arguments = sys.argv[1:] if args is None else list(args)
        try:
            parsed, unknown = super().parse_known_args(arguments, namespace)
        except flags.Error as error:
            self.error(f"{error}.")
        if unknown := _absl_flags.without_switches(unknown):
            self.error(f"unexpected argument {unknown[0]}.")
        return parsed, unknown

    def error(self, message: str) -> NoReturn:
        if flag := re.match(r"unexpected argument (--[\w-]+)", message):
            known = set(self._option_string_actions) - {"-h", "--helpfull", "--helpshort"}
            raise UserError(f"there is no flag {flag[1]}. {suggest(flag[1], known)}")
        raise UserError(f"{message.rstrip('.')}. See `{self.prog} --help`.")


def add_corpus(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("corpus", type=location, metavar="CORPUS", help="a folder or a manifest")


def add_allow_shell_commands(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--allow_shell_commands",
        action="store_true",
        help="run the commands in a wav.scp or a Lhotse manifest; only for files that you trust",
    )


def add_model_options(parser: argparse.ArgumentParser, task_help: str) -> None:
    """Adds --import and --model_task_name."""
    parser.add_argument(
        "--import",
        dest="modules",
        action="append",
        default=[],
        metavar="MODULE",
        help="import this module of yours first, so that Params can name its classes; repeatable",
    )
    parser.add_argument("--model_task_name", metavar="NAME", help=task_help)


def import_modules(flags: argparse.Namespace) -> None:
    """Imports TensorFlow, and then each module of --import."""
    xla_cache.switch_on()
    tf_import.import_quietly()
    for module in flags.modules:
        if not registry.import_user_module(module):
            advice = f" Write --import={Path(module).stem}." if module.endswith(".py") else ""
            raise UserError(
                f"--import: there is no module {module} on the Python path or here.{advice}"
            )


def location(text: str) -> str:
    """Checks an argument that is a path, a URL, or `tfrecord:GLOB`."""
    if not text:
        raise argparse.ArgumentTypeError("the path is empty")
    try:
        parsed = _location.parse(text)
        if not (_location.on_hub(parsed) or isinstance(found := as_path(parsed.path), Path)):
            found.exists()
    except OSError as error:
        raise argparse.ArgumentTypeError(f"cannot reach {text}: {error.strerror}") from None
    except Refused as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    return text


def path(text: str) -> AnyPath:
    return as_path(location(text))


def local_path(text: str) -> Path:
    if not text or not isinstance(found := as_path(text), Path):
        raise argparse.ArgumentTypeError(f"{text!r} is not a local path")
    return found


def positive(text: str) -> float:
    try:
        if 0.001 <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a positive number")


def fraction(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= float(text) <= 1:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a number from 0 to 1")


class StopSignals:
    """Within its block, SIGTERM raises as Ctrl-C does, and both can be put off for a moment."""

    def __init__(self) -> None:
        self._restore = contextlib.ExitStack()
        self._is_deferring, self._received = False, 0

    def __enter__(self) -> Self:
        for number in (signal.SIGINT, signal.SIGTERM):
            is_ignored = signal.getsignal(number) == signal.SIG_IGN  # As under `command &`.
            if not is_ignored and threading.current_thread() is threading.main_thread():
                self._restore.callback(signal.signal, number, signal.signal(number, self._handle))
        return self

    def __exit__(self, *_: object) -> None:
        self._restore.close()

    @contextlib.contextmanager
    def deferred(self) -> Iterator[None]:
        """Lets the block finish before a signal raises. A second signal does not wait."""
        self._is_deferring = True
        try:
            yield
        finally:
            self._is_deferring = False
        if self._received:
            raise Interrupted(self._received)

    def _handle(self, number: int, frame: Any) -> None:
        if self._received or not self._is_deferring:
            raise Interrupted(number)
        self._received = number


def exit_status(command: Callable[[], int | None], after_interrupt: str = "") -> int:
    """Runs a command, and returns 2 for a user's mistake and 1 for a failure.

    Only a bug gets a traceback.
    """
    return shutdown.finish(_status_of(command, after_interrupt))


def _status_of(command: Callable[[], int | None], after_interrupt: str) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # Transcripts are UTF-8 in any locale.
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    try:
        with showing_log():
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


def _fail(status: int, message: object) -> int:
    print(f"error: {message}", file=sys.stderr)
    return status


def is_stdout(path: object) -> bool:
    """Returns whether an --out names standard output."""
    return str(path) in ("-", "/dev/stdout")
