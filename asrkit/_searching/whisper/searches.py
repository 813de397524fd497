"""Whisper's searches, run side by side over a decoder's steps. They need only NumPy."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from asrkit._base.errors import RunError
from asrkit._searching.whisper.rules import Logits, Rule, log_sum
from asrkit._searching.whisper.tokens import END
from asrkit.ops._search import AttentionSearch, Fusion

_State = TypeVar("_State")
_IMPOSSIBLE = -1e4  # The native search refuses minus infinity.


class Hypothesis(NamedTuple):
    """What a search has written for one window."""

    ids: list[int]  # With any timestamps, and without the end.
    log_probs: list[float]  # Of each id and then of the end, after the rules, at temperature 1.
    score: float  # Their mean, with whatever the language model and the hotwords add.
    ended: bool  # False if it ran out of positions.

    @property
    def mean_log_prob(self) -> float:
        return sum(self.log_probs) / len(self.log_probs)


class TokenSearch(Protocol):
    """One window's search."""

    def step(self, log_probs: Logits, /) -> tuple[list[int], list[int]]:
        """Takes [hypotheses, vocabulary], and returns the parent and token of each that goes on."""

    def results(self) -> list[Hypothesis]:
        """Returns the finished hypotheses, best first."""


class Sampler:
    """Draws one token after another. At temperature 0 it takes the likeliest."""

    def __init__(self, max_tokens: int, temperature: float, seed: int) -> None:
        self._max_tokens, self._temperature = max_tokens, temperature
        self._random = np.random.default_rng(seed % 2**64)
        self._ids: list[int] = []
        self._log_probs: list[float] = []

    def step(self, log_probs: Logits) -> tuple[list[int], list[int]]:
        (row,) = log_probs
        id = int(row.argmax())
        if self._temperature:
            totals = np.exp((row - row[id]) / np.float64(self._temperature)).cumsum()
            id = int(totals.searchsorted(self._random.random() * totals[-1], "right"))
        self._log_probs.append(float(row[id]))
        self._ids += [id] * (id != END)
        return ([], []) if id == END or len(self._ids) == self._max_tokens else ([0], [id])

    def results(self) -> list[Hypothesis]:
        ended = len(self._log_probs) > len(self._ids)
        log_probs = self._log_probs + [0.0] * (not ended)
        return [Hypothesis(self._ids, log_probs, sum(log_probs) / len(log_probs), ended)]


class Beam:
    """The native beam search, with a language model and hotwords, by the mean score of a token."""

    def __init__(self, max_tokens: int, fusion: Fusion, size: int, results: int) -> None:
        self._fusion, self._arguments = fusion, (size, results, max_tokens)
        self._max_tokens, self._length = max_tokens, 0
        self._search: AttentionSearch | None = None

    def step(self, log_probs: Logits) -> tuple[list[int], list[int]]:
        if not self._search:
            no_ctc = log_probs[:0]
            self._search = AttentionSearch(
                self._fusion, *self._arguments, 0, no_ctc, per_token=True
            )
        parents, ids = self._search.step(np.maximum(log_probs, _IMPOSSIBLE))
        self._length += 1
        if parents and self._length == self._max_tokens:  # No position is left to read them at.
            self._search.step(np.zeros([len(parents), log_probs.shape[1]], np.float32))
            return [], []
        return parents, ids

    def results(self) -> list[Hypothesis]:
        assert self._search
        found = []
        for tokens, score in self._search.results():
            ids, log_probs = [each[0] for each in tokens], [each[3] for each in tokens]
            end = score * (len(ids) + 1) - sum(log_probs) - self._fusion.score(ids)
            ended = len(ids) < self._max_tokens
            found.append(Hypothesis(ids, [*log_probs, min(end, 0)], score, ended))
        return found


def run_searches(
    searches: Sequence[TokenSearch],
    rules: Sequence[Sequence[Rule]],
    states: list[_State],
    logits: Logits,
    advance: Callable[[list[_State], list[int]], tuple[list[_State], Logits]],
) -> None:
    """Runs each search to its end, from the decoder's state and logits after its prompt.

    `advance` reads a token in each state. All the live hypotheses take each step together.
    """
    live: dict[int, list[list[int]]] = {number: [[]] for number in range(len(searches))}
    while True:
        first, parent_states, newest = 0, [], []
        for number, written in list(live.items()):
            own = logits[first : first + len(written)]
            for row, ids in zip(own, written, strict=True):
                _to_log_probs(row, ids, rules[number])
            parents, tokens = searches[number].step(own)
            live[number] = [[*written[at], id] for at, id in zip(parents, tokens, strict=True)]
            parent_states += [states[first + at] for at in parents]
            newest += tokens
            first += len(written)
        if not (live := {number: written for number, written in live.items() if written}):
            return
        states, logits = advance(parent_states, newest)


def _to_log_probs(logits: Logits, ids: list[int], rules: Sequence[Rule]) -> None:
    """Applies the rules and a softmax in place. Where they forbid everything, the text ends."""
    for rule in rules:
        rule.apply(logits, ids)
    if (total := log_sum(logits)) == -np.inf:
        logits[END] = 0
    elif np.isfinite(total):
        logits -= np.float32(total)
    else:
        raise RunError("the model computed NaN or infinity, so its weights may be damaged")
