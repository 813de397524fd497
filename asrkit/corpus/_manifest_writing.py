"""Writes rows of an index as lines of a JSON manifest, which reads back from any folder."""

import collections
import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from asrkit._base import file_io
from asrkit._base.errors import RunError, UserError
from asrkit._base.remote import SCHEME
from asrkit.corpus import _audio, _splits
from asrkit.corpus._audio import Clip
from asrkit.corpus._index import Index, Kind
from asrkit.corpus._native import Unreadable
from asrkit.corpus._pack import encoded_losslessly
from asrkit.corpus._readers import columns, times
from asrkit.corpus._strings import Rows

_OWN_COLUMNS = ("audio_filepath", "text", "id", "speaker", "channel_selector")


def json_line(fields: Mapping[str, object]) -> str:
    """Returns one line of JSON. Only the bytes of a file name that is not UTF-8 are escaped."""
    return json.dumps(fields, ensure_ascii=False).encode(errors="backslashreplace").decode() + "\n"


def require_audio(corpus: Index) -> None:
    if corpus.has(Kind.FEATURES).any():
        raise UserError("Lingvo's records hold features, and no audio that a manifest could name")


def as_file(clip: Clip, manifest: Path) -> Clip:
    """Returns a clip that a manifest can name by its path.

    One that lies inside a shard is first copied to the folder `MANIFEST.audio`.
    """
    if clip.record < 0:
        return clip if SCHEME.match(clip.path) else clip._replace(path=os.path.abspath(clip.path))
    if manifest.exists() and not manifest.is_file():
        raise UserError(f"audio from {clip.path} is copied beside --out, which must be a file")
    try:
        data = encoded_losslessly(_audio.read(clip), clip.sample_rate)
    except Unreadable as cause:
        raise RunError(f"cannot read {clip.path}: {cause}. Run the command again.") from None
    name = hashlib.sha256(data).hexdigest()[:20] + (".flac" if data[:4] == b"fLaC" else ".wav")
    with file_io.writing(copy := Path(os.path.abspath(f"{manifest}.audio"), name)) as file:
        file.write(data)
    return Clip(str(copy), 0, -1, -1, clip.num_samples, -1, clip.sample_rate)


def place_fields(clip: Clip, span: tuple[float, float] | None = None) -> dict[str, object]:
    """Returns the fields that name a clip of a file, or a span of it in seconds from its start."""
    fields: dict[str, object] = {"audio_filepath": clip.path}
    offset, seconds = max(clip.start, 0) / clip.sample_rate, clip.num_samples / clip.sample_rate
    if span:
        start, end = (int(1000 * (offset + each) + 1e-6) for each in span)
        fields |= {"offset": start / 1000, "duration": (end - start) / 1000}
    else:  # Seven decimals give back the very samples.
        fields |= {"offset": round(offset, 7)} if clip.start >= 0 else {}
        fields |= {"duration": round(seconds, 7)}
    return fields | ({"channel_selector": clip.channel} if clip.channel >= 0 else {})


def corpus_lines(corpus: Index, rows: Rows, manifest: Path) -> Iterator[str]:
    """Yields these rows with their ids, speakers, splits and extra columns."""
    splits = _splits.of_rows(corpus)
    has_splits, counts = set(splits) != {"train"}, collections.Counter(corpus.ids.take(rows))
    # The new manifest has its own times and splits.
    names = [x for x in corpus.extra_names() if not times.parse_name(columns.canonical(x))]
    extras = {_free_name(x): corpus.extra(x) for x in names if not (has_splits and x == "split")}
    for row in rows.tolist():
        id, subset, split = corpus.ids[row], corpus.subsets[row], splits[row] or _splits.UNUSED
        fields: dict[str, object] = {"id": id if counts[id] == 1 else f"{subset}-{id}"}
        fields |= place_fields(as_file(Clip.of(corpus, row), manifest))
        fields |= {"text": corpus.texts[row]}
        others = {"speaker": corpus.speakers[row], "split": split * has_splits}
        fields |= {name: value for name, value in others.items() if value}
        yield json_line(fields | {name: each[row] for name, each in extras.items() if each[row]})


def _free_name(column: str) -> str:
    """Returns an extra column's name, changed if a reader would mistake it for one of ours."""
    by_role = columns.roles([*_OWN_COLUMNS, column])
    return f"source_{column}" if any(len(each) > 1 for each in by_role.values()) else column
