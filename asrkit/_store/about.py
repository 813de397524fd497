"""`about.json`: what a job knows of its dataset, for the readers that do not have the corpus."""

import dataclasses
import json
from collections.abc import Sequence
from typing import Any, Self

from asrkit._base import file_io
from asrkit._base.errors import UserError
from asrkit._base.file_io import AnyPath
from asrkit._base.versions import require_known_version
from asrkit.corpus import Index, _audio

VERSION = 1
MOST_VALUES = 12  # A column of text with more is an identifier, unless its values recur.


@dataclasses.dataclass(frozen=True)
class About:
    """A dataset's name and size. A decoder adds how it scores, and a list entry for each row."""

    corpus: str = ""
    utterances: int = 0
    hours: float = 0.0
    num_speakers: int = 0

    measure: str = ""
    higher_is_better: bool = False
    is_normalized: bool = False
    language: str | None = None

    ids: Sequence[str] = ()
    speakers: Sequence[str] = ()
    seconds: Sequence[float] = ()
    columns: dict[str, Sequence[str]] = dataclasses.field(default_factory=dict)
    clips: Sequence[Sequence[Any]] = ()  # The fields of each `Clip`.

    @classmethod
    def of(cls, name: str, corpus: Index) -> Self:
        """Returns the name and the size."""
        speakers = set(corpus.speakers.coded()[0]) - {""}
        return cls(name, len(corpus), float(corpus.seconds.sum()) / 3600, len(speakers))

    def with_rows(self, corpus: Index) -> Self:
        """Adds the rows, with those of their columns by which they can be grouped."""
        columns = {"subset": corpus.subsets} | {x: corpus.extra(x) for x in corpus.extra_names()}
        places = zip(corpus.paths, _audio.numbers_of(corpus).tolist(), strict=True)
        return dataclasses.replace(
            self,
            ids=list(corpus.ids),
            speakers=list(corpus.speakers),
            seconds=corpus.seconds.round(3).tolist(),
            columns={name: list(x) for name, x in columns.items() if _makes_groups(list(x))},
            clips=[[path, *numbers] for path, numbers in places],
        )

    def save(self, file: AnyPath) -> None:
        file_io.write_text(file, json.dumps({"version": VERSION, **vars(self)}) + "\n")

    @classmethod
    def load(cls, file: AnyPath) -> Self | None:
        """Returns None if there is no such file, as in a run of an earlier release."""
        content = file_io.read_small_files(file.parent, r"about\.json").get(file.name)
        if content is None:
            return None
        try:
            fields = json.loads(content)
            require_known_version(fields.pop("version"), VERSION, file)
            return cls(**fields)
        except (ValueError, KeyError, TypeError, AttributeError):
            raise UserError(f"{file} is damaged. Delete it.") from None


def as_numbers(values: Sequence[str]) -> list[float] | None:
    """Returns a column as numbers, with NaN where it is empty, or None if it has other text."""
    try:
        return [float(each or "nan") for each in values]
    except ValueError:
        return None


def _makes_groups(values: Sequence[str]) -> bool:
    count = len(set(values))
    recur = count <= MOST_VALUES or 2 * count <= len(values)
    return count > 1 and (recur or as_numbers(values) is not None)
