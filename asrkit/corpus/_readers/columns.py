"""The names that tables and JSON manifests give their columns."""

import functools
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from asrkit._base.errors import UserError
from asrkit.corpus._readers.values import BadRow

# For each role, groups of names. The first group that a manifest uses wins.
_NAMES = {
    "audio": (
        "audio_filepath wav_filename file_name",
        "audio_path wav_path file_path filepath filename audio_file wav_file audio_filename",
        "audio path file wav",
    ),
    "text": (
        "text transcript transcription sentence txt",
        "normalized_text transcripts words wrd caption",
        "label command keyword",
    ),
    "id": ("id key utt_id uttid utterance_id utt",),
    "speaker": ("speaker speaker_id client_id spk spk_id",),
    "start": ("offset start start_time begin start_s start_sec start_seconds offset_ms start_ms",),
    "end": ("end end_time stop end_s end_sec end_seconds end_ms",),
    "duration": ("duration duration_s duration_sec duration_seconds duration_ms wav_length_ms",),
    "channel": ("channel_selector",),
}
KNOWN = {name for groups in _NAMES.values() for group in groups for name in group.split()}
AUDIO = {name for group in _NAMES["audio"] for name in group.split()}
_TRANSCRIPT = {name for group in _NAMES["text"][:2] for name in group.split()}

Row = tuple[str, Mapping[str, Any] | BadRow]  # Where it is, and its cells by column.


@functools.lru_cache(4096)
def canonical(name: str) -> str:
    """Returns one spelling for `Audio Path`, `audioPath` and `AUDIO_PATH`: `audio_path`."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name.strip().strip("\"'#")).lower()
    joined = "_".join(re.findall(r"[^\W_]+", words))
    return joined if joined in KNOWN else _BY_LETTERS.get(joined.replace("_", ""), joined)


_BY_LETTERS = {name.replace("_", ""): name for name in sorted(KNOWN)}


class Cell(NamedTuple):
    column: str
    value: Any


@functools.lru_cache(256)
def roles(columns: tuple[str, ...]) -> dict[str, list[str]]:
    """Returns, for each role such as "audio" or "text", the columns that could fill it."""
    found = {}
    for role, groups in _NAMES.items():
        candidates = ([c for c in columns if canonical(c) in group.split()] for group in groups)
        found[role] = next(filter(None, candidates), [])
    # The text column of a Hugging Face folder may have any name.
    if not found["text"] and "file_name" in map(canonical, columns):
        found["text"] = [column for column in columns if canonical(column) not in KNOWN | {""}]
    return found


@functools.lru_cache(256)
def extra_columns(columns: tuple[str, ...]) -> list[str]:
    """Returns the columns that no role uses up.

    A duration stays, since the audio is trusted over it. So does a text under a name such as
    `label`, which another manifest of the same run may have beside its `text`.
    """
    by_role = roles(columns)
    used = {column for role in ("audio", "start", "end") for column in by_role[role]}
    used |= {column for role in ("id", "speaker", "channel") for column in by_role[role][:1]}
    used |= {column for column in by_role["text"] if canonical(column) in _TRANSCRIPT}
    return [column for column in columns if column not in used]


def cells(where: str, row: Mapping[str, Any]) -> dict[str, Cell]:
    """Returns a row's cell for each role that it fills.

    A null is left out, and so is an empty cell, unless it is the text.
    """
    found: dict[str, Cell] = {}
    for role, columns in roles(tuple(row)).items():
        for column in columns:
            value = row[column]
            if value is None or (value == "" and role != "text"):
                continue
            first = found.setdefault(role, Cell(column, value))
            if first.value != value and role == "text" and canonical(column) not in KNOWN:
                del found[role]  # Several columns of unknown names: none is taken for the text.
                break
            if first.value != value and role in ("audio", "text", "start", "end"):
                raise UserError(
                    f"{where}: the columns {first.column.strip()} and {column.strip()} differ, and "
                    f"either could be the {role}. Name the right one `{_NAMES[role][0].split()[0]}`"
                    ", and rename or remove the other."
                )
    return found
