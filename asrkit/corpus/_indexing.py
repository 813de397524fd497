"""Turns a reader's utterances into an index, measuring the audio only when the files change."""

import collections
import contextlib
import hashlib
import logging
import os
import stat
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
from tqdm import tqdm

from asrkit import _files
from asrkit.corpus import _index_file
from asrkit.corpus._index import Index, Strings

_log = logging.getLogger(__name__)

SAMPLE_RATES = range(1000, 768001)  # What the resampler takes.
_UNKNOWN_LENGTH = 2**63 - 1


class Utterance(NamedTuple):
    id: str
    path: str
    text: str = ""
    speaker: str = ""
    problem: str = ""


def clean_text(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).split())


def cached_index(root: Path, subset: str, utterances: Sequence[Utterance]) -> Index:
    """Built once, and reused until a transcript, or a file's size or time, changes."""
    root = root.resolve()
    key = hashlib.sha256(os.fsencode(root / subset)).hexdigest()[:24]
    path = _files.cache_folder() / "indexes" / f"{key}.index"
    fingerprint = _fingerprint(root, utterances)
    if (index := _index_file.load(path, fingerprint, root)) is not None:
        return index
    _log.info("Indexing %s%s", subset, " again: its files changed" if path.exists() else "")
    index = _build_index(root, subset, utterances, decode_all=False)
    try:
        _index_file.save(index, fingerprint, path)
    except OSError as error:
        _log.warning("the index cannot be kept (%s). Set ASRKIT_CACHE to a writable folder.", error)
    return index


def index_files(paths: Sequence[Path]) -> Index:
    """Audio files with no transcripts. An id is a file's stem, or its path where stems clash."""
    files = {str(path): path for path in paths}
    stems = collections.Counter(path.stem for path in files.values())
    ids = ["_".join((p.stem if stems[p.stem] == 1 else name).split()) for name, p in files.items()]
    utterances = [Utterance(*each) for each in zip(ids, files, strict=True)]
    index = _build_index(Path(), "files", utterances, decode_all=True)
    rows = {name: row for row, name in enumerate(files)}
    return index.take(np.array([rows[str(path)] for path in paths], np.int64))


def _build_index(
    root: Path, subset: str, utterances: Sequence[Utterance], decode_all: bool
) -> Index:
    """`decode_all` finds damage anywhere in a file, but would take LibriSpeech many minutes."""
    num_samples = np.zeros(len(utterances), np.int64)
    sample_rates = np.full(len(utterances), 16000, np.int64)
    problems, seen = [], set()
    progress = tqdm(utterances, f"Indexing {subset}", unit="file", leave=False, disable=None)
    for row, utterance in enumerate(progress):
        problem = utterance.problem or ("its id is used twice" if utterance.id in seen else "")
        seen.add(utterance.id)
        if not problem:
            try:
                num_samples[row], sample_rates[row] = _measure(root / utterance.path, decode_all)
            except _Unreadable as cause:
                problem = f"cannot read {root / utterance.path}: {cause}"
        problems.append(problem)
    return Index(
        root,
        ids=Strings.of(each.id for each in utterances),
        paths=Strings.of(each.path for each in utterances),
        texts=Strings.of(clean_text(each.text) for each in utterances),
        speakers=Strings.of(each.speaker for each in utterances),
        subsets=Strings.of([subset] * len(utterances)),
        problems=Strings.of(problems),
        num_samples=num_samples,
        sample_rates=sample_rates,
    )


def _fingerprint(root: Path, utterances: Sequence[Utterance]) -> str:
    digest = hashlib.sha256()
    for utterance in utterances:
        try:
            status = os.stat(os.path.join(root, utterance.path))
            state: object = (status.st_size, status.st_mtime_ns, status.st_mode)
        except OSError as error:
            state = error.errno
        digest.update(ascii((*utterance, state)).encode())
    return digest.hexdigest()


class _Unreadable(Exception):
    pass


def _measure(path: Path, decode_all: bool) -> tuple[int, int]:
    """The number of samples and the rate."""
    try:
        if not stat.S_ISREG(path.stat().st_mode):  # Opening a pipe would wait for ever.
            raise _Unreadable("it is not a regular file")
        with path.open("rb") as raw, _Sequential(raw.fileno(), closefd=False) as file:
            if file.samplerate not in SAMPLE_RATES:
                raise _Unreadable(f"its sample rate, {file.samplerate} Hz, is not plausible")
            # Only integer samples are sure to be finite, and to be as many as the header says.
            if decode_all or file.frames == _UNKNOWN_LENGTH or not file.subtype.startswith("PCM"):
                return _count_samples(file), file.samplerate
            if file.frames:
                _check_last_sample(file)
            return file.frames, file.samplerate
    except OSError as error:
        raise _Unreadable(error.strerror) from None
    except soundfile.LibsndfileError as error:
        cause = error.error_string.rstrip(".")
        raise _Unreadable(f"it is damaged, or not a supported format ({cause})") from None


class _Sequential(soundfile.SoundFile):
    def seekable(self) -> bool:
        """Otherwise soundfile seeks after each read, which fails in a FLAC of unknown length."""
        return False


def _count_samples(file: soundfile.SoundFile) -> int:
    count = 0
    while len(block := file.read(1 << 16, "float32")):
        if not np.isfinite(block).all():
            raise _Unreadable("it has samples that are NaN or infinite")
        count += len(block)
    if file.format == "FLAC" and count < file.frames < _UNKNOWN_LENGTH:
        raise _Unreadable("it is cut short or damaged")
    return count


def _check_last_sample(file: soundfile.SoundFile) -> None:
    with contextlib.suppress(soundfile.LibsndfileError):
        file.seek(file.frames - 1)
        if len(file.read(1)) == 1:
            return
    raise _Unreadable("it is cut short or damaged")
