"""Rosters: lists of utterances that can be found again after their corpus has been edited.

An index has no hash of the audio, and one would not outlast re-encoding. So an utterance is known
by its id, its text and its length, of which an edit may change any two.
"""

import collections
import zlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asrkit.corpus._index import Index
from asrkit.corpus._strings import Rows

MARKS = np.dtype(
    [
        ("part", "<u4"),  # The CRC-32 of the corpus's name in a mixture, or 0.
        ("id", "<u4"),  # That of the id, and so on.
        ("stem", "<u4"),  # The id without the folders that tell equal file names apart.
        ("text", "<u4"),
        ("speaker", "<u4"),
        ("seconds", "<f8"),
        ("telling", "<u1"),  # In a roster: a bit for each of `_KEYS` that no outsider has.
    ]
)
Marks = NDArray[np.void]
"""What utterances are known by, as `MARKS`, [utterances]."""

Hashes = NDArray[np.uint64]

# Stored rosters number their bits by this order.
_KEYS = (
    ("id", "text", "seconds"),
    ("stem", "text", "seconds"),
    ("id", "seconds"),
    ("text", "seconds"),
    ("id",),
    ("text",),
    ("seconds",),
    ("speaker",),
)
_SAME, _SAME_STEM, _ID_AND_LENGTH, _TEXT_AND_LENGTH, _ID, _TEXT, _LENGTH, _SPEAKER = range(8)
PADDING_SECONDS = 0.15  # MP3 and AAC add up to this much at low sample rates.


def crcs(strings: Iterable[str]) -> NDArray[np.uint32]:
    """Returns the CRC-32 of each string."""
    encoded = (each.encode(errors="surrogateescape") for each in strings)
    return np.fromiter(map(zlib.crc32, encoded), np.uint32)


def mixed(*columns: NDArray[Any]) -> Hashes:
    """Returns a well-spread hash of each row of these numbers, by SplitMix64's finaliser."""
    x = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        x += column.view(np.uint64) if column.dtype == np.float64 else column.astype(np.uint64)
        x += np.uint64(0x9E3779B97F4A7C15)
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
            x ^= x >> np.uint64(shift)
            x *= np.uint64(factor)
    return x


def marks_of(corpus: Index) -> Marks:
    """Returns the marks of each row."""
    marks = np.zeros(len(corpus), MARKS)
    marks["id"] = marks["stem"] = crcs(corpus.ids)
    if ord("/") in corpus.ids.data:
        marks["stem"] = crcs(each.rpartition("/")[2] for each in corpus.ids)
    marks["text"], marks["seconds"] = crcs(corpus.texts), corpus.seconds
    names, codes = corpus.speakers.coded()
    marks["speaker"] = crcs(names)[codes]
    if corpus.weights.any():
        names, codes = corpus.subsets.coded()
        marks["part"] = crcs(names)[codes]
    return marks


def roster_of(members: Marks, outsiders: Marks) -> Marks:
    """Returns the members, with a note of which marks tell each from all of the outsiders."""
    roster = members.copy()
    roster["telling"] = 0
    for bit, fields in enumerate(_KEYS):
        own, others = _key(members, fields), _key(outsiders, fields)
        roster["telling"][~np.isin(own, others[_is_in(others, own)])] |= 1 << bit
    return roster


def find(roster: Marks, marks: Marks) -> Rows:
    """Returns the row of `marks` that each member of a roster has become, or -1, [members]."""
    rows = np.full(len(roster), -1)
    for bit in (_SAME, _SAME_STEM):
        rows = _matched(roster, marks, rows, bit)
    # Ids that count rows go to other audio when a row is added or dropped. Texts are surer then.
    by_text = _matched(roster, marks, rows, _TEXT_AND_LENGTH)
    renamed = roster[(by_text >= 0) & (rows < 0)]
    taken_over = _is_in(_key(renamed, ["id"]), _key(marks, ["id"]))
    taken_over &= ~_is_in(_key(renamed, ["id", "seconds"]), _key(marks, ["id", "seconds"]))
    order = [_ID_AND_LENGTH, _TEXT_AND_LENGTH, _ID, _TEXT, _LENGTH]
    if taken_over.any():
        order = [_TEXT_AND_LENGTH, _ID_AND_LENGTH, _TEXT, _LENGTH]
    for bit in order:
        rows = _matched(roster, marks, rows, bit)
    return rows


def of_same_speakers(roster: Marks, marks: Marks, rows: Rows) -> NDArray[np.bool_]:
    """Returns which of `marks` have a speaker that only the roster had. `rows` is from `find`."""
    members, now = roster[rows >= 0], marks[rows[rows >= 0]]
    is_own = (members["telling"] >> _SPEAKER & 1 == 1) & (members["speaker"] != 0)
    members = members[is_own & (members["speaker"] == now["speaker"])]
    return _is_in(_key(marks, ["speaker"]), _key(members, ["speaker"]))


def are_equal(first: Marks, second: Marks) -> NDArray[np.bool_]:
    """Returns which pairs have the same id, text and length."""
    return _key(first, _KEYS[_SAME]) == _key(second, _KEYS[_SAME])


def are_as_long(first: Marks, second: Marks) -> NDArray[np.bool_]:
    """Returns which pairs differ in length by no more than another codec explains."""
    return np.abs(first["seconds"] - second["seconds"]) <= PADDING_SECONDS


def _key(marks: Marks, fields: Sequence[str]) -> Hashes:
    return mixed(*(np.ascontiguousarray(marks[name]) for name in ("part", *fields)))


def _is_in(keys: Hashes, wanted: Hashes) -> NDArray[np.bool_]:
    """Returns `np.isin`, without sorting `keys`."""
    if not len(wanted):
        return np.zeros(len(keys), bool)
    wanted = np.sort(wanted)
    return wanted.take(np.searchsorted(wanted, keys), mode="clip") == keys


def _matched(roster: Marks, marks: Marks, rows: Rows, bit: int) -> Rows:
    """Returns `rows`, with the members that one more key finds among the rows that are left."""
    fields, rows = _KEYS[bit], rows.copy()
    is_telling = (roster["telling"] >> bit & 1 == 1) | (bit == _SAME)
    if not len(members := np.flatnonzero((rows < 0) & is_telling)):
        return rows
    wanted, offered = _key(roster[members], fields), _key(marks, fields)
    is_candidate = _is_in(offered, wanted)
    is_candidate[rows[rows >= 0]] = False
    candidates = _grouped(offered[is_candidate], np.flatnonzero(is_candidate))
    for key, seekers in _grouped(wanted, members).items():
        found = candidates.get(key, [])
        # An id may be in two manifests. A text or a length that recurs tells nothing.
        if (
            bit == _SAME
            or len(found) == len(seekers) == 1
            or ("id" in fields and len(found) == len(seekers))
        ):
            rows[seekers[: len(found)]] = found[: len(seekers)]
    if bit == _TEXT:
        new = members[rows[members] >= 0]
        rows[new[~are_as_long(roster[new], marks[rows[new]])]] = -1
    return rows


def _grouped(keys: Hashes, numbers: Rows) -> dict[int, list[int]]:
    groups = collections.defaultdict(list)
    for key, number in zip(keys.tolist(), numbers.tolist(), strict=True):
        groups[key].append(number)
    return groups
