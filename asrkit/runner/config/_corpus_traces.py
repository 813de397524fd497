"""What can be told of a run's corpus without its record, which the first release did not write."""

import bisect
import collections
import difflib
import functools
import json
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from asrkit._base import file_io, text_files
from asrkit._base.errors import UserError
from asrkit._store import multi_task
from asrkit._store.logdir import Logdir
from asrkit._store.scores import Scores
from asrkit.core import RunParams
from asrkit.core._assets import STATISTICS
from asrkit.core._multi_task import MAIN
from asrkit.corpus import Index
from asrkit.corpus._hold_out import rows_that_version_1_held_out, rows_to_hold_out
from asrkit.corpus._strings import Rows
from asrkit.runner.config._jobs import ScoringJob

_SAMPLE_SECONDS = 2e-4  # What resampling may add or drop.
_REPEATED = re.compile(
    r"^(\S+): its id is used twice, first at .*?([^/\n]+:[0-9]+) \(", re.MULTILINE
)
_COMPARED = 200  # Pairs of texts, since comparing is slow.


class CorpusTraces:
    """One task's digests, Dev references and longest utterance, as its logdir has them."""

    def __init__(self, p: RunParams, logdir: Logdir, task_name: str) -> None:
        self._p, self._logdir, self._task_name = p, logdir, task_name
        name = None if task_name == MAIN else task_name
        self._jobs = [ScoringJob(kind, "dev", task_name=name) for kind in ("decoder", "evaler")]
        self._scores = Scores(logdir.path / self._jobs[0].folder)

    def was_trained_on(self, train: Index) -> bool:
        """Returns whether this is the run's Train set, unchanged."""
        file = self._logdir.control / "corpus.txt"
        return file.exists() and train.digest() in text_files.read_text(file).split()

    def was_scored_on(self, dev: Index) -> bool:
        """Returns whether this is the run's Dev set, perhaps corrected, or nothing says not."""
        files = [self._logdir.path / job.folder / "corpus.txt" for job in self._jobs]
        digests = [text_files.read_text(each).strip() for each in files if each.exists()]
        if not digests or dev.digest() in digests:
            return True
        ids = set(dev.ids)
        known = sum(id in ids for id, _ in self.references)
        return 2 * max(known, len(self.dev_rows_in(dev))) > len(self.references)

    def unchanged_held_out_rows(self, corpus: Index) -> Rows | None:
        """Returns the rows that the run held out, if this is its corpus, unchanged."""
        p = self._p.train
        for choose in (rows_that_version_1_held_out, rows_to_hold_out):
            rows = choose(corpus, p.hold_out_share, p.hold_out == "speakers")
            if self.was_trained_on(corpus.take(corpus.rows_except(rows))):
                return rows
        return None

    @functools.cached_property
    def references(self) -> list[tuple[str, str]]:
        """The id and the letters of the text of each Dev utterance, if a decoder has run."""
        file = self._scores.references_file
        lines = text_files.read_text(file).splitlines() if file.exists() else []
        return [(id, _letters(text)) for id, _, text in (each.partition(" ") for each in lines)]

    def dev_rows_in(self, corpus: Index, strictly: bool = False) -> Rows:
        """Returns the rows of the run's Dev set, or none if it does not seem to be there.

        Ids alone could be another corpus's, and so could texts alone. A tenth of the references
        must agree in both, since a reader may now drop most rows as rejected. Unless `strictly`,
        half of them may agree in either, if the corpus has the run's longest utterance.
        """
        if not (references := self.references):
            return np.zeros(0, np.int64)
        texts, rows = [text for _, text in references], self._rows_by_name(corpus)
        some = list(zip(rows, texts, strict=True))[:: len(rows) // _COMPARED + 1]
        agreeing = sum(r >= 0 and _are_similar(text, _letters(corpus.texts[r])) for r, text in some)
        named = sum(row >= 0 for row, _ in some)
        found = [row for row in _with_rows_by_text(rows, texts, corpus) if row >= 0]
        is_there = 10 * agreeing >= len(some) and 2 * agreeing >= named
        if not (is_there or strictly):
            is_there = 2 * len(found) >= len(references) and self.has_longest(corpus)
        return np.unique(np.array(found if is_there else [], np.int64))

    def has_longest(self, corpus: Index) -> bool:
        """Returns whether an utterance is just as long as the run's longest, and not by chance."""
        assets = multi_task.assets_of_task(self._logdir.assets(), self._task_name)
        of_train = json.loads(assets.get(STATISTICS, b"{}")).get("longest_seconds")
        for longest in filter(None, (of_train, self._facts.get("longest_seconds"))):
            gaps = np.abs(corpus.seconds - longest)
            if gaps.min() < _SAMPLE_SECONDS and len(np.unique(gaps[gaps < 0.02])) <= 3:
                return True
        return False

    def is_larger_without_longest(self, corpus: Index) -> bool:
        """Returns whether the corpus has twice the run's hours, and cannot have grown from it."""
        if not (facts := self._facts):
            return False
        has_longest = (np.abs(corpus.seconds - facts["longest_seconds"]) < 0.15).any()
        return bool(corpus.seconds.sum() / 3600 > 2 * facts["hours"] and not has_longest)

    @functools.cached_property
    def _facts(self) -> dict[str, Any]:
        stored = file_io.read_if_present(self._logdir.facts_file)
        try:
            return json.loads(stored) if stored and self._task_name == MAIN else {}
        except ValueError:
            raise UserError(f"{self._logdir.facts_file} is damaged. Delete it.") from None

    def _rows_by_name(self, corpus: Index) -> list[int]:
        """Returns each reference's row by its id, or -1.

        An id that many rows shared may be the audio's name now. The run had the first of those
        rows, and gave its line when it listed the others as skipped.
        """
        rows = _rows_by_id(self.references, corpus)
        name = "skipped.txt" if self._task_name == MAIN else f"skipped_{self._task_name}.txt"
        skipped = file_io.read_if_present(self._logdir.train / name) or b""
        lines = dict(_REPEATED.findall(skipped.decode(errors="replace")))
        if wanted := {lines[id] for id, _ in self.references if id in lines}:
            places = enumerate(each.rpartition("/")[2] for each in corpus.sources)
            at = {place: row for row, place in places if place in wanted}
            pairs = zip(rows, self.references, strict=True)
            rows = [at.get(lines.get(id, ""), -1) if row < 0 else row for row, (id, _) in pairs]
        return rows


def _rows_by_id(references: Sequence[tuple[str, str]], corpus: Index) -> list[int]:
    """Returns the row that has each reference's id, or -1. Of several, its text decides."""
    by_id, wanted = collections.defaultdict(list), {id for id, _ in references}
    for row, id in enumerate(corpus.ids):
        # A reader may have lengthened an id that is not unique, with folders or a suffix.
        for name in wanted & {id, id.rpartition("/")[2], re.sub(r"[-_#][^-_#]*$", "", id)}:
            by_id[name].append(row)
    rows, taken = [], set[int]()
    for id, text in references:
        free = [row for row in by_id[id] if row not in taken]
        exact = [row for row in free if corpus.ids[row] == id]
        same = [row for row in exact or free if _letters(corpus.texts[row]) == text]
        best = same or exact or (free if len(free) == 1 else [])
        rows.append(best[0] if best else -1)
        taken.update(best[:1])
    return rows


def _with_rows_by_text(rows: list[int], texts: Sequence[str], corpus: Index) -> list[int]:
    """Returns `rows`, with each -1 replaced where just one row can have that text."""
    if not (missing := {text for row, text in zip(rows, texts, strict=True) if row < 0}):
        return rows
    by_text, taken = collections.defaultdict(list), set(rows)
    for row, text in enumerate(map(_letters, corpus.texts)):
        if text in missing and row not in taken:
            by_text[text].append(row)
    rows = [
        by_text[text].pop() if row < 0 and len(by_text[text]) == 1 else row
        for row, text in zip(rows, texts, strict=True)
    ]
    # References are in the corpus's order, so one lies between the rows of its neighbours.
    known = [at for at, row in enumerate(rows) if row >= 0]
    for at in np.flatnonzero(np.array(rows) < 0).tolist():
        place, candidates = bisect.bisect(known, at), by_text[texts[at]]
        first = bisect.bisect(candidates, rows[known[place - 1]] if place else -1)
        end = bisect.bisect(candidates, rows[known[place]] if place < len(known) else len(corpus))
        if end == first + 1:
            rows[at] = candidates.pop(first)
    return rows


def _letters(text: str) -> str:
    """Returns what any normalisation keeps of a text."""
    return "".join(filter(str.isalnum, text.casefold()))


def _are_similar(first: str, second: str) -> bool:
    return difflib.SequenceMatcher(None, first[:500], second[:500], autojunk=False).ratio() >= 0.6
