"""The logging flags that every absl program has, so that scripts written for Lingvo still run."""

import argparse
import logging
import re
from collections.abc import Sequence
from pathlib import Path

from asrkit._base.log import LOG

# The log always goes to standard error, with no prefix, so these change nothing.
_SWITCH = re.compile(r"--?(no)?((also)?logtostderr|showprefixforinfo)(=(?i:true|false|[01]))?")
_VERBOSITIES = {"fatal": -3, "error": -2, "warning": -1, "warn": -1, "info": 0, "debug": 1}


def add_to(parser: argparse.ArgumentParser) -> None:
    """Adds the flags that take a value. They take effect as they are parsed, and have no help."""
    for names, effect in (
        (["--verbosity", "--v", "-v"], _set_verbosity),
        (["--log_dir"], _copy_log_to),
        (["--stderrthreshold"], str),
    ):
        parser.add_argument(*names, type=effect, default=argparse.SUPPRESS, help=argparse.SUPPRESS)


def without_switches(arguments: Sequence[str]) -> list[str]:
    """Drops absl's switches, whose optional `=true` argparse cannot express."""
    return [each for each in arguments if not _SWITCH.fullmatch(each)]


def _set_verbosity(text: str) -> str:
    verbosity = int(text) if re.fullmatch(r"-?[0-9]{1,3}", text) else _VERBOSITIES.get(text.lower())
    if verbosity is None:
        raise argparse.ArgumentTypeError(
            f"{text!r} is neither a number nor a level such as warning"
        )
    LOG.setLevel(max(logging.INFO - 10 * verbosity, logging.DEBUG))
    return text


def _copy_log_to(folder: str) -> str:
    path = Path(folder).expanduser() / "asrkit.log"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        handler = logging.FileHandler(path, encoding="utf-8", errors="backslashreplace")
    except OSError as error:
        raise argparse.ArgumentTypeError(f"cannot write {path}: {error.strerror}") from None
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    LOG.addHandler(handler)
    LOG.info("--log_dir: the log is copied to %s. A run's own folder is --logdir.", path)
    return folder
