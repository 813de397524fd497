"""Checks that every dataset should pass, for your own datasets too."""

import os
import tempfile
from pathlib import Path

from asrkit._base.errors import UserError
from asrkit.corpus import DataOptions, Dataset, Index, NotPresent
from asrkit.corpus._dataset import index_of


def check_dataset(
    p: Dataset.Params, data_dir: str | os.PathLike[str], *, needs_transcripts: bool = True
) -> Index:
    """Returns a dataset's index over a sample corpus, or raises AssertionError if it misbehaves.

    It must have no bad row, give the same rows twice, and write nothing in `data_dir`. Given an
    empty folder it must raise NotPresent, unless it does not use the data folder at all.
    """
    data = DataOptions(os.fspath(data_dir))
    before = _file_stamps(data.path)
    index = index_of(p, data)
    usable = index if needs_transcripts else index.without_transcripts()
    if bad := usable.bad_rows():
        examples = "".join(f"\n  {index.describe(row, bad[row])}" for row in list(bad)[:10])
        raise AssertionError(f"{len(bad)} of {len(index)} utterances cannot be used:{examples}")
    if _contents(index_of(p, data)) != _contents(index):
        raise AssertionError("it gives other rows the second time, so no run could resume exactly")
    if changed := before.items() ^ _file_stamps(data.path).items():
        raise AssertionError(f"it writes in the data folder: {min(changed)[0]}")
    with tempfile.TemporaryDirectory() as empty:
        try:
            index_of(p, DataOptions(empty))
        except NotPresent:
            pass
        except (UserError, OSError) as error:
            raise AssertionError(
                f"given an empty data folder it should raise NotPresent, but: {error}"
            ) from None
    return index


def _contents(index: Index) -> list[object]:
    columns = {name: list(index.extra(name)) for name in [*index.extra_names(), "speaker"]}
    return [index.digest(), index.starts.tolist(), index.channels.tolist(), columns]


def _file_stamps(folder: Path) -> dict[str, int]:
    """Returns when each file under a local folder was last written."""
    names = (os.path.join(top, name) for top, _, files in os.walk(str(folder)) for name in files)
    return {name: os.lstat(name).st_mtime_ns for name in names}
