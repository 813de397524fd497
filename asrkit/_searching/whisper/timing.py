"""Times tokens by where Whisper's alignment heads attend, and judges them. It needs only NumPy."""

import collections
from collections.abc import Iterable, Sequence

import numpy as np
import regex
from numpy.typing import NDArray

from asrkit._searching.whisper.rules import Logits, log_sum
from asrkit._searching.whisper.tokens import END
from asrkit.ops._found import Token

_MEDIAN_FRAMES = 7
_UNSAID = regex.compile(r"[\s\p{P}--[%&#@]]*", regex.V1)


class TokenTimer:
    """Gives each token its frames, and its probability in any case and punctuation."""

    def __init__(self, spellings: Sequence[str]) -> None:
        self._spellings = spellings
        self._is_unsaid = np.array([bool(_UNSAID.fullmatch(each)) for each in spellings])
        self._competes = ~self._is_unsaid
        self._competes[END] = True
        self._in_any_case = collections.defaultdict(list)
        for id, each in enumerate(spellings):
            self._in_any_case[each.lower()].append(id)

    def tokens(
        self, ids: Sequence[int], logits: Logits, attention: Iterable[NDArray[np.float32]]
    ) -> list[Token]:
        """Takes the logits, and each head's [ids + 1, time], before each id and before the end."""
        starts = warp(sum(map(_contrasted, attention), np.zeros([1, 1]))).tolist()
        found: list[Token] = []
        for id, row, first, end in zip(ids, logits, starts, starts[1:], strict=False):
            last, spelling = max(end - 1, first), self._spellings[id]
            if not self._is_unsaid[id]:
                log_prob = log_sum(row[self._in_any_case[spelling.lower()]])
                found.append((id, first, last, log_prob - log_sum(row[self._competes])))
            elif found and not spelling[:1].isspace():  # The pause at a comma is not the word's.
                found.append((id, found[-1][2], found[-1][2], 0.0))
            else:
                found.append((id, last, last, 0.0))
        return found


def tokens_by_word(
    words: Sequence[str], tokens: Sequence[Token], token_bytes: Sequence[bytes]
) -> list[list[Token]]:
    """Returns the tokens that overlap each word, counted in bytes. One may serve two words."""
    sizes = [len(b"".join(token_bytes[token[0]].split())) for token in tokens]
    written = [token for token, size in zip(tokens, sizes, strict=True) if size]
    edges = np.cumsum([0, *filter(None, sizes)])
    ends = np.cumsum([len("".join(word.split()).encode()) for word in words], dtype=int)
    return [
        written[np.searchsorted(edges, start, "right") - 1 : np.searchsorted(edges, end)]
        if start < end
        else []
        for start, end in zip([0, *ends], ends, strict=False)
    ]


def warp(gains: NDArray[np.floating]) -> NDArray[np.intp]:
    """Returns the column at which the best path through [rows, columns] enters each row.

    This is dynamic time warping: from corner to corner, by steps right, down or diagonal.
    """
    best = np.full(gains.shape[1], -np.inf)
    entries, diagonals = [], []
    for number, row in enumerate(gains):
        from_left = np.concatenate([[-np.inf if number else 0], best[:-1]])
        running = row.cumsum()
        # What a path has on entering at each column, less what it would have collected before it.
        entries.append(np.maximum(best, from_left) - (running - row))
        diagonals.append(from_left >= best)
        best = running + np.maximum.accumulate(entries[-1])
    starts, last = np.zeros(len(gains), np.intp), gains.shape[1] - 1
    for number in reversed(range(len(gains))):
        starts[number] = entries[number][: last + 1].argmax()
        last = starts[number] - diagonals[number][starts[number]]
    return starts


def _contrasted(weights: NDArray[np.float32]) -> NDArray[np.float32]:
    """Standardises each frame's weights over the tokens, and takes a running median over time."""
    weights = (weights - weights.mean(0)) / (weights.std(0) + np.float32(1e-20))
    padded = np.pad(weights, [(0, 0), (_MEDIAN_FRAMES // 2,) * 2], "reflect")
    shifted = [padded[:, at : at + weights.shape[1]] for at in range(_MEDIAN_FRAMES)]
    # Half a bubble sort of whole arrays, which is ten times as fast as np.median on short rows.
    for end in range(_MEDIAN_FRAMES - 1, _MEDIAN_FRAMES // 2 - 1, -1):
        for at in range(end):
            pair = shifted[at : at + 2]
            shifted[at : at + 2] = np.minimum(*pair), np.maximum(*pair)
    return shifted[_MEDIAN_FRAMES // 2]
