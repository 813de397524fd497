"""The base class of a dataset that lists its utterances in Python."""

import abc
import dataclasses
import math
import numbers
import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from asrkit._base.errors import UserError
from asrkit._base.file_io import absolute, as_path
from asrkit._base.remote import RemotePath
from asrkit._base.user_code import user_code
from asrkit.corpus._dataset import DataOptions, Dataset
from asrkit.corpus._index import Index
from asrkit.corpus._indexing import index_entries
from asrkit.corpus._listing import Entry, bad_entry
from asrkit.corpus._readers import values
from asrkit.corpus._strings import Strings

_NONE = type(None)
_FIELD_TYPES: dict[str, tuple[str, Any]] = {
    "id": ("a string", str),
    "audio": ("a path", (str, os.PathLike, RemotePath)),
    "text": ("a string or None", (str, _NONE)),
    "speaker": ("a string", str),
    "start": ("a number of seconds or None", (numbers.Real, _NONE)),
    "end": ("a number of seconds or None", (numbers.Real, _NONE)),
    "channel": ("an integer or None", (numbers.Integral, _NONE)),
    "subset": ("a string", str),
    "extra": ("a dict", Mapping),
}


@dataclasses.dataclass(frozen=True, slots=True)
class Utterance:
    """An audio file, or a segment of one, with what is known about it."""

    id: str  # No other utterance of the dataset may have it.
    audio: str | os.PathLike[str]  # A URL, or a path as `open` takes it.
    text: str | None = None  # None means that there is no transcript.
    _: dataclasses.KW_ONLY
    speaker: str = ""
    start: float | None = None  # In seconds. None is the start of the file.
    end: float | None = None  # None is the end of the file.
    channel: int | None = None  # From 0. None is the mean of all channels.
    subset: str = ""  # Names a part of the corpus in reports. The default is the class's name.
    extra: Mapping[str, str | float | bool | None] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        for field, (expected, types) in _FIELD_TYPES.items():
            if not isinstance(value := getattr(self, field), types):
                raise TypeError(f"an Utterance's {field} must be {expected}, but is {value!r:.60}")
        for name, value in self.extra.items():
            if not (
                isinstance(name, str) and isinstance(value, (str, numbers.Real, np.bool_, _NONE))
            ):
                raise TypeError(
                    "an Utterance's extra must map names to strings, numbers or booleans, but has "
                    f"{name!r}: {value!r:.60}"
                )
        object.__setattr__(self, "extra", dict(self.extra))  # The caller may reuse its dict.


class ListedDataset(Dataset):
    """A dataset that lists its utterances in Python, and leaves the audio to asrkit."""

    @abc.abstractmethod
    def list_utterances(self, data: DataOptions) -> Iterable[Utterance]:
        """Yields the utterances, in any order. Raises NotPresent if the data folder lacks them.

        It is called at each start, and only the audio's measurements are cached. A file that is
        missing or damaged becomes a bad row, so it need not be looked at here.
        """

    def build_index(self, data: DataOptions) -> Index:
        """Returns the listed utterances in the order of their ids, which every host agrees on."""
        name = type(self).__name__
        with user_code(f"listing the utterances of {name}"):
            listed = self.list_utterances(data)
            utterances: list[Any] = list(listed) if isinstance(listed, Iterable) else [listed]
        for each in utterances:
            if not isinstance(each, Utterance):
                raise UserError(
                    f"{name}.list_utterances must yield asrkit.corpus.Utterance objects, but gave "
                    f"{each!r:.60}"
                )
        if not utterances:
            raise UserError(
                f"{name} lists no utterances in {data.location}. Check --data_dir. If this split "
                "may be absent, raise NotPresent in list_utterances."
            )
        utterances.sort(key=lambda each: each.id)
        variant = f"{type(self).__module__}.{name}\n{self.p.ToText()}"
        index = index_entries(name, map(_to_entry, utterances), str(data.path), variant)
        return index.replace(subsets=Strings.shared(each.subset or name for each in utterances))


def _to_entry(utterance: Utterance) -> Entry:
    """Returns an utterance as a reader would list it, with a problem if a value is impossible."""
    path = str(absolute(as_path(utterance.audio)))
    start, end = (
        None if each is None else float(each) for each in (utterance.start, utterance.end)
    )
    try:
        os.fsencode(path + utterance.id + utterance.speaker)  # File names may have stray bytes.
        values.string(utterance.text or "", "text")
        if not utterance.id.strip() or "\0" in path:
            raise values.BadRow("its id is empty, or its path is not valid")
        if not all(math.isfinite(each or 0) for each in (start, end)):
            raise values.BadRow(f"its start and end, {start} and {end}, are not both numbers")
        channel = -1 if utterance.channel is None else values.channel(utterance.channel)
    except (values.BadRow, UnicodeError) as problem:
        id, where = (each.encode(errors="replace").decode() for each in (utterance.id, path))
        return bad_entry(where, str(problem), id.strip())
    extras = [text for name, value in utterance.extra.items() for text in (name, _as_text(value))]
    listed = (utterance.id, path, utterance.text, path, utterance.speaker)
    return Entry(*listed, start=start, end=end, channel=channel, extras=extras)


def _as_text(value: object) -> str:
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    return "" if value is None else str(value)
