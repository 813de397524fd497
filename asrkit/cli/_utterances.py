"""What a command with a model is to answer: its inputs, cut into rows by --channel."""

import argparse
import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np

from asrkit._base.errors import UserError
from asrkit._base.file_io import as_path
from asrkit._base.pipes import rereadable
from asrkit._text.output_formats import SUBTITLES, Place
from asrkit.corpus import Index, _detect, _to_transcribe
from asrkit.corpus._indexing import index_files
from asrkit.corpus._listing import ids_for_files
from asrkit.corpus._salvage import salvage
from asrkit.corpus._strings import Rows, Strings

Channel = int | Literal["each"] | None

_GROUP_SIZES = (8, 256, 4096)  # Of files that are indexed together. The last size repeats.


def channel_flag(text: str) -> Channel:
    if text.lower() == "each":
        return "each"
    if not (text.isascii() and text.isdigit() and int(text) < 1024):
        raise argparse.ArgumentTypeError(f"{text!r} is neither a number from 0 up nor `each`")
    return int(text)


class AudioFiles(NamedTuple):
    """Files that have not been opened yet."""

    paths: Sequence[str]
    ids: Mapping[str, str]  # By path.


class Inputs:
    """A command's audio files and corpora.

    The corpora are opened at once, so that a mistake in one shows before any work. Files are
    decoded a group at a time, so that the first result does not wait for the last file.
    """

    def __init__(
        self,
        locations: Sequence[str],
        allow_commands: bool,
        format: str = "text",
        own_manifest: str = "",
    ) -> None:
        """To make subtitles, a folder's own are ignored: they may well be an earlier output."""
        find = functools.partial(
            _to_transcribe.find,
            allow_commands=allow_commands,
            by_subtitles=format not in SUBTITLES,
            own_manifest=own_manifest,
        )
        self._parts: list[Index | AudioFiles] = []
        for are_corpora, group in itertools.groupby(locations, _detect.is_corpus):
            if are_corpora:
                for corpus, ids in map(find, group):
                    self._parts += [] if corpus is None else [corpus]
                    self._parts.append(AudioFiles(list(ids), ids))
            else:
                paths = [str(as_path(each)) for each in group]
                self._parts.append(AudioFiles(paths, ids_for_files(paths)))

    def __len__(self) -> int:
        return sum(len(each if isinstance(each, Index) else each.paths) for each in self._parts)

    def __iter__(self) -> Iterator[Index]:
        sizes = itertools.chain(_GROUP_SIZES, itertools.repeat(_GROUP_SIZES[-1]))
        for part in self._parts:
            if isinstance(part, Index):
                yield part.without_transcripts()
                continue
            paths = iter(part.paths)
            while group := list(itertools.islice(paths, next(sizes))):
                files = [rereadable(as_path(each)) for each in group]
                ids = {str(file): part.ids[path] for file, path in zip(files, group, strict=True)}
                yield index_files(files, ids)


class Utterances:
    """The rows to answer for one corpus, and where each lies in its recording."""

    def __init__(self, corpus: Index, channel: Channel, salvages: bool) -> None:
        self._listed, self._warnings = salvage(corpus) if salvages else (corpus, {})
        self._channel = channel
        self._has_parts_of_files = (corpus.starts >= 0).any() or (corpus.channels >= 0).any()
        self._origins = np.arange(len(corpus))  # Each row's row in the corpus as it was listed.
        if channel is None:
            self.corpus = self._listed
        elif channel == "each":
            self.corpus = self._each_channel()
        else:
            self.corpus = self._one_channel(channel)

    def divide(self, parts: Index, rows: Rows) -> None:
        """Replaces the rows with parts of them. `rows` has the row that each part is from."""
        self.corpus, self._origins = parts, self._origins[rows]

    def warning(self, row: int) -> str:
        return self._warnings.get(int(self._origins[row]), "")

    def place(self, row: int) -> Place:
        corpus, origin = self.corpus, int(self._origins[row])
        channel, start = int(corpus.channels[row]), max(int(corpus.starts[row]), 0)
        recording, _, label = corpus.recordings[row].partition(" ")
        recording = recording or self._file_ids.get(corpus.paths[row]) or self._listed.ids[origin]
        neighbours = self._origins[max(row - 1, 0) : row + 2]
        return Place(
            recording=recording,
            channel_label=label or str(max(channel, 0) + 1),
            offset=start / int(corpus.sample_rates[row]),
            channel=channel if self._channel is not None and channel >= 0 else None,
            has_more_channels=origin in self._origins[row + 1 : row + 2],
            is_one_of_several=bool(np.count_nonzero(neighbours == origin) > 1),
        )

    @functools.cached_property
    def _file_ids(self) -> dict[str, str]:
        """A name for each audio file, unless every utterance is a whole file of its own."""
        listed = self._listed
        if not self._has_parts_of_files:
            return {}
        names = ids_for_files(listed.paths.take(np.flatnonzero(listed.records < 0)))
        return {path: "_".join(name.split()) for path, name in names.items()}

    def _one_channel(self, channel: int) -> Index:
        corpus = self._with_channels_apart()
        if len(others := np.flatnonzero((corpus.channels >= 0) & (corpus.channels != channel))):
            reason = f"its corpus gives it channel {corpus.channels[others[0]]}"
            raise UserError(f"--channel={channel} contradicts {corpus.describe(others[0], reason)}")
        problems = (
            f"{path} has {count} channel{'s' * (count > 1)}, and --channel counts from 0"
            if 0 < count <= channel
            else problem
            for path, count, problem in zip(
                corpus.paths, corpus.num_channels.tolist(), corpus.problems, strict=True
            )
        )
        channels = np.full_like(corpus.channels, channel)
        return corpus.replace(channels=channels, problems=Strings.shared(problems))

    def _each_channel(self) -> Index:
        """Returns a row for each channel of each row that does not name one already."""
        listed = self._with_channels_apart()
        is_split = (listed.channels < 0) & (listed.num_channels > 0)
        self._origins = np.repeat(self._origins, np.where(is_split, listed.num_channels, 1))
        corpus, is_split = listed.take(self._origins), is_split[self._origins]
        numbers = np.arange(len(corpus)) - np.searchsorted(self._origins, self._origins)
        ids = (
            f"{id}-ch{number}" if split else id
            for id, number, split in zip(corpus.ids, numbers, is_split, strict=True)
        )
        channels = np.where(is_split, numbers, corpus.channels).astype(corpus.channels.dtype)
        return corpus.replace(ids=Strings.of(ids), channels=channels)

    def _with_channels_apart(self) -> Index:
        """Returns the corpus as it was listed, unless its channels have been mixed already."""
        listed = self._listed
        if len(mixed := np.flatnonzero((listed.num_channels == 0) & (listed.num_samples > 0))):
            raise UserError(
                f"--channel: {listed.paths[mixed[0]]} does not keep channels apart. Give the "
                "corpus that it was made from."
            )
        return listed
