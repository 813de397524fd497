"""What there is to transcribe at a location: a corpus's utterances, or a folder's audio files."""

import contextlib
import logging
import os

from asrkit._base.errors import UserError
from asrkit._base.file_io import absolute, as_path
from asrkit._base.remote import SCHEME
from asrkit.corpus import _detect, _layouts, _location
from asrkit.corpus._index import Index
from asrkit.corpus._listing import FileTracker, ids_for_files
from asrkit.corpus._readers import folder, packed
from asrkit.corpus._rows import REPEATED_ID

_log = logging.getLogger(__name__)


def find(
    location: str, allow_commands: bool = False, by_subtitles: bool = True, own_manifest: str = ""
) -> tuple[Index | None, dict[str, str]]:
    """Returns a corpus, if there is one, and the ids by path of the audio files that it leaves.

    Manifests or subtitles in a folder count only if they cover all of its audio files. A Kaldi
    folder or a pack always counts. Nothing is decoded for a folder of audio alone. Without
    `by_subtitles`, subtitles never count. Nor does `own_manifest`, the absolute path of an output.
    """
    parsed = _location.parse(location)
    top = absolute(as_path(location))
    is_folder = not parsed.has_options and not _location.on_hub(parsed) and top.is_dir()
    if not (is_folder and (files := folder.audio_files(top, FileTracker(allow_commands=False)))):
        return _detect.open_corpus(location, allow_commands), {}
    ids, corpus = ids_for_files(each.path for each in files), None
    ids = {each.path: ids[each.path] for each in files}
    if (top / packed.INDEX).exists() or (top / "wav.scp").exists():
        corpus = _detect.open_corpus(location, allow_commands)
        return corpus, _not_in(corpus, ids)
    with contextlib.suppress(UserError):  # A file that is no manifest must not get in the way.
        if _layouts.listed_in(top) or (by_subtitles and all(each.has_subtitles for each in files)):
            corpus = _detect.open_corpus(location, allow_commands)
    if corpus is not None and own_manifest:
        corpus = corpus.take([not each.startswith(f"{own_manifest}:") for each in corpus.sources])
    if not corpus:
        return None, ids

    problems = corpus.unreadable_rows()
    # A row that is bad for what lists it does not cover its file.
    faults = [row for row, why in problems.items() if not why.startswith("cannot read ")]
    repeats = any(why.startswith(REPEATED_ID) for why in problems.values())
    if repeats or _not_in(corpus.take(corpus.rows_except(faults)), ids):
        _log.info(
            "Taking all %d audio files in %s. For the rows of a manifest, give its own path.",
            *(len(ids), location),
        )
        return None, _with_own_ids(corpus, ids)
    if (corpus.starts >= 0).any():
        _log.info("Taking the segments that %s lists. For whole files, give their paths.", location)
    return corpus, {}


def _real(path: str) -> str:
    return path if SCHEME.match(path) else os.path.realpath(path)


def _not_in(corpus: Index, ids: dict[str, str]) -> dict[str, str]:
    listed = set(map(_real, corpus.paths.coded()[0]))
    return {path: id for path, id in ids.items() if _real(path) not in listed}


def _with_own_ids(corpus: Index, ids: dict[str, str]) -> dict[str, str]:
    """Returns `ids` with a corpus's own for the files that it lists whole, as `score` needs."""
    whole = corpus.take((corpus.starts < 0) & (corpus.channels < 0) & (corpus.num_samples > 0))
    own = dict(zip(map(_real, whole.paths), whole.ids, strict=True))
    renamed = {path: own.get(_real(path), id) for path, id in ids.items()}
    return renamed if len(set(renamed.values())) == len(renamed) else ids
