"""Builds a file or a folder out of sight, and moves it to a place where it replaces nothing."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from asrkit._base.errors import UserError


def check_vacant(out: Path) -> None:
    """Raises a UserError unless `out` is an empty folder or a new path, and can be written."""
    try:
        if out.is_dir():
            if (held := next(out.iterdir(), None)) is not None:
                raise UserError(
                    f"{out} exists already, and holds {held.name}. Choose a new path or an empty "
                    "folder."
                )
        elif out.is_symlink() or out.exists():
            raise UserError(f"{out} exists already. Remove it, or choose another path.")
        elif ".." in out.parts and not out.parent.is_dir():
            raise UserError(f"cannot write to {out}: there is no folder {out.parent}")
        with tempfile.TemporaryFile(dir=_nearest_existing(out)):
            pass
    except OSError as error:
        raise UserError(f"cannot write to {out}: {error.strerror}") from None


def _nearest_existing(path: Path) -> Path:
    return next(each for each in (path, *path.parents) if os.path.lexists(each))


@contextlib.contextmanager
def staged(out: Path) -> Iterator[Path]:
    """Yields a path at which to make a file or a folder. If the block completes, that is `out`.

    An empty folder at `out` is filled and not replaced: it may be a mount, or a shell's own.
    Whatever is made beside the path, which has `out`'s name, goes beside `out`.
    """
    check_vacant(out)
    with tempfile.TemporaryDirectory(prefix=".partial", dir=_nearest_existing(out)) as scratch:
        yield (made := Path(scratch, out.resolve().name or "model"))
        moves = {each: out.parent / each.name for each in Path(scratch).iterdir()} | {made: out}
        if made.is_dir() and out.is_dir():
            moves = {each: out / each.name for each in made.iterdir()}
        if taken := [each for each in moves.values() if os.path.lexists(each)]:
            raise UserError(f"{taken[0]} has appeared meanwhile, and was left as it is")
        out.parent.mkdir(parents=True, exist_ok=True)
        for source, target in moves.items():
            source.rename(target)
