from collections.abc import Mapping, Sequence

from numpy.typing import ArrayLike

from asrkit.ops._found import Result as _Result
from asrkit.ops._found import Token as _Token

class Ngram:
    words: list[str]  # The first is no word.
    def scores(self, words: Sequence[str], /) -> list[float]: ...

class ArpaReader:
    def read(self, text: str, /) -> None: ...
    def finish(self) -> Ngram: ...

class WordScores:
    def __init__(
        self,
        model: Ngram,
        spellings: Sequence[str],
        extra: Sequence[str],
        weight: float,
        word_bonus: float,
        /,
    ) -> None: ...

class Fusion:
    is_empty: bool
    def __init__(
        self, spellings: Sequence[str], words: WordScores | None, bonuses: Mapping[str, float], /
    ) -> None: ...
    def score(self, ids: Sequence[int], /) -> float: ...

class FrameSearch:
    settled: int
    def advance(self, frames: ArrayLike, /) -> None: ...
    def results(self) -> list[_Result]: ...
    def best(self, first: int, /) -> list[_Token]: ...

class CtcSearch(FrameSearch):
    def __init__(self, fusion: Fusion, size: int, horizon: int, /) -> None: ...

class Joint:
    def __init__(
        self, predictions: ArrayLike, kernel: ArrayLike, bias: ArrayLike, most_per_frame: int, /
    ) -> None: ...

class TransducerSearch(FrameSearch):
    def __init__(self, fusion: Fusion, size: int, horizon: int, joint: Joint, /) -> None: ...

class AttentionSearch:
    def __init__(
        self,
        fusion: Fusion,
        size: int,
        results: int,
        max_tokens: int,
        ctc_weight: float,
        ctc: ArrayLike,
        /,
    ) -> None: ...
    def step(self, log_probs: ArrayLike, /) -> tuple[list[int], list[int]]: ...
    def results(self) -> list[_Result]: ...

def align_ctc(log_probs: ArrayLike, ids: Sequence[int], /) -> _Result | None: ...
def align_transducer(joint: Joint, frames: ArrayLike, ids: Sequence[int], /) -> _Result | None: ...
