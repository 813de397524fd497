"""The report's examples: utterances with their errors marked, and a player for each."""

from collections.abc import Iterator, Sequence
from html import escape

import numpy as np
import regex

from asrkit._scoring.rates import pairs_of
from asrkit._scoring.tallies import ACCURACY
from asrkit._store.results import ScoredSet
from asrkit._text.writing_systems import UNSPACED
from asrkit.corpus._audio import Clip
from asrkit.ops._edit_distance import align
from asrkit.runner.monitor._markup import counted, isolated
from asrkit.runner.monitor._players import PLAYED_SECONDS, player
from asrkit.runner.monitor._transcripts import Transcripts

_MOST, _FEWEST = 10, 3  # Examples in a list.
_LIST_SECONDS = 90  # A list ends once it has this much audio, so that the page stays small.
_MOST_WORDS = 300
_LEGEND = "The marks show <del>what the model missed</del> and <ins>what it wrote wrongly</ins>."
# What is marked as a whole, with any space after it: a word, or a letter of an unspaced script.
_WORD = regex.compile(rf"(?:(?={UNSPACED})\X|(?:(?!{UNSPACED})\S)+)\s*", regex.V1)
_RIGHT_TO_LEFT = regex.compile(r"\P{L}*[\p{Bidi_Class=R}\p{Bidi_Class=AL}]")


class Examples:
    """Lists of one set's utterances."""

    def __init__(self, scored: ScoredSet, with_audio: bool) -> None:
        self._ids, self._about, self._with_audio = scored.ids, scored.rows, with_audio

    def worst(self, after: Transcripts) -> Iterator[str]:
        errors = after.tally.errors
        yield f"<p>With an error: {np.count_nonzero(errors):,} of {len(errors):,}. {_LEGEND}</p>"
        for row in self._leading(errors, after):
            yield self._example(row, counted(int(errors[row]), "error"), {"Model": after})

    def changed(self, before: Transcripts, after: Transcripts, worse: bool) -> Iterator[str]:
        """Yields the utterances that got the most worse, or else the most better."""
        changes = (after.tally.errors - before.tally.errors) * (1 if worse else -1)
        count = int(np.sum(changes > 0))
        yield (
            f"<p>With {'more' if worse else 'fewer'} errors at step {after.step:,} than before: "
            f"{count:,} of {counted(len(changes), 'utterance')}. "
            f"{_LEGEND if worse and count else ''}</p>"
        )
        for row in self._leading(changes, after)[: _MOST if worse else _FEWEST]:
            counts = f"errors: {before.tally.errors[row]} → {after.tally.errors[row]}"
            yield self._example(row, counts, {"Before": before, "After": after})

    def _leading(self, amounts: np.ndarray, of: Transcripts) -> list[int]:
        """Returns the rows with the largest amounts above 0, and among equals the shortest."""
        rows = np.lexsort((of.tally.lengths, -amounts))[:_MOST]
        rows = rows[amounts[rows] > 0]
        if self._about.seconds:
            seconds = np.minimum([self._about.seconds[row] for row in rows], PLAYED_SECONDS)
            rows = rows[: max(int(np.sum(np.cumsum(seconds) <= _LIST_SECONDS)), _FEWEST)]
        return rows.tolist()

    def _example(self, row: int, counts: str, systems: dict[str, Transcripts]) -> str:
        about, facts = self._about, [isolated(self._ids[row], 60)]
        if about.speakers and about.speakers[row]:
            facts.append(f"speaker {isolated(about.speakers[row], 20)}")
        if about.seconds:
            facts.append(f"{about.seconds[row]:.1f} s")
        audio = player(Clip(*about.clips[row])) if self._with_audio and about.clips else ""
        lines = {"Reference": ""}
        for name, each in systems.items():
            marked = _marked(each.refs[row], each.hyps[row], each.measure == ACCURACY)
            lines["Reference"], lines[name] = marked
        # One direction for all, or a line that begins with a foreign word would be turned round.
        direction = "rtl" if _RIGHT_TO_LEFT.match(each.refs[row] or each.hyps[row]) else "ltr"
        texts = "".join(f'<dt>{name}<dd dir="{direction}">{x}' for name, x in lines.items())
        head = f"<small>{' · '.join([*facts, counts])}</small>"
        return f'<div class="example"><header>{head}{audio}</header><dl>{texts}</dl></div>'


def _marked(reference: str, hypothesis: str, is_label: bool) -> tuple[str, str]:
    """Returns both texts as HTML, with the words that differ marked."""
    ref, hyp = ([x] * bool(x) if is_label else _WORD.findall(x) for x in (reference, hypothesis))
    edits = align(map(str.strip, ref), map(str.strip, hyp))
    pairs = list(pairs_of(ref, hyp, edits))
    return _side([x for x, _ in pairs], edits, "del"), _side([x for _, x in pairs], edits, "ins")


def _side(words: Sequence[str], edits: str, tag: str) -> str:
    shown = []
    for word, edit in zip(words[:_MOST_WORDS], edits, strict=False):
        text, space = escape(word.rstrip()[:200]), " " * word.endswith(" ")
        shown.append((f"<{tag}>{text}</{tag}>" if text and edit != "=" else text) + space)
    return "".join(shown) + "…" * any(words[_MOST_WORDS:]) or "<small>nothing</small>"
