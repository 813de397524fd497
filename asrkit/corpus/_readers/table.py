"""Turns rows with named columns into entries, whether they were CSV, TSV or JSON.

This reads NeMo, WeNet, Athena, TensorFlowASR, Common Voice and Hugging Face's audiofolder.
"""

from collections.abc import Iterable, Iterator, Mapping

from asrkit._base.errors import UserError
from asrkit._base.file_io import AnyPath
from asrkit.corpus._listing import Entry, FileTracker, bad_entry, ids_for_files, search_folders
from asrkit.corpus._readers import columns, values
from asrkit.corpus._readers.columns import Cell, Row
from asrkit.corpus._readers.values import BadRow


def entries(
    path: AnyPath, rows: Iterable[Row], tracker: FileTracker, decimal_comma: bool = False
) -> Iterator[Entry]:
    """Yields an entry for each row of the manifest at `path`, good or bad."""
    folders = search_folders(tracker.watch(path))
    found: list[Entry] = []
    durations: list[Cell | None] = []
    for where, row in rows:
        cells: Mapping[str, Cell] = {}
        extras: tuple[str, ...] = ()
        try:
            if isinstance(row, BadRow):
                raise row
            extra_names = columns.extra_columns(tuple(row))
            extras = values.extra_cells(((name, row[name]) for name in extra_names), decimal_comma)
            cells = columns.cells(where, row)
            entry = _entry(where, cells, decimal_comma)
            found.append(entry._replace(path=tracker.find(entry.path, folders), extras=extras))
        except BadRow as problem:
            found.append(_bad_row(where, cells, str(problem))._replace(extras=extras))
        durations.append(cells.get("duration"))
    if found and all(each.problem for each in found):
        raise UserError(f"{found[0].where}: {found[0].problem}. No row of the file can be read.")

    # The audio is trusted over a duration, unless the duration is what ends a segment.
    segmented = {each.path for each in found if each.start}
    names = ids_for_files(each.path for each in found)
    for each, duration in zip(found, durations, strict=True):
        is_segment = each.path in segmented or each.start is not None
        if not each.id:
            offset = f"-{round(1000 * (each.start or 0)):08d}" if each.path in segmented else ""
            each = each._replace(id=names[each.path] + offset)
        try:
            if duration and is_segment and each.end is None and not each.problem:
                seconds = _seconds(duration, decimal_comma)  # NeMo takes 0 for all that is left.
                each = each._replace(end=(each.start or 0) + seconds if seconds else None)
        except BadRow as problem:
            each = each._replace(problem=str(problem))
        yield each


def _entry(where: str, cells: Mapping[str, Cell], decimal_comma: bool) -> Entry:
    if "audio" not in cells:
        raise BadRow("it names no audio file, under audio_filepath, audio, path, file or wav")
    id, path, text, speaker = (
        values.string(cells[role].value, cells[role].column) if role in cells else None
        for role in ("id", "audio", "text", "speaker")
    )
    start, end = (
        _seconds(cells[role], decimal_comma) if role in cells else None for role in ("start", "end")
    )
    selector = cells["channel"].value if "channel" in cells else "average"
    return Entry(
        (id or "").strip(),
        (path or "").strip(),
        text,
        where,
        speaker or "",
        start=start,
        end=None if end == -1 else end,
        channel=-1 if selector == "average" else values.channel(selector),
    )


def _bad_row(where: str, cells: Mapping[str, Cell], problem: str) -> Entry:
    """Returns a bad row's entry with its id and text, so that it still counts in a score."""
    kept = {}
    for role in cells.keys() & {"id", "text"}:
        try:
            kept[role] = values.string(cells[role].value, role)
        except BadRow:
            continue
    return bad_entry(where, problem, kept.get("id", ""))._replace(text=kept.get("text"))


def _seconds(cell: Cell, decimal_comma: bool) -> float:
    unit = 1000 if columns.canonical(cell.column).endswith("_ms") else 1
    return values.seconds(cell.value, cell.column, decimal_comma) / unit
