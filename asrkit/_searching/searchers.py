"""The searches that go through an utterance's frames in order, and so can stream."""

import abc
import contextlib
import contextvars
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from asrkit._base.errors import RunError
from asrkit._base.parallel import cores
from asrkit.ops import _search
from asrkit.ops._found import Result, Token

Frames = NDArray[np.float32]
"""One utterance's frames, [time, dim]."""

Dense = tuple[ArrayLike, ArrayLike]
"""A dense layer's kernel, [inputs, outputs], and its bias."""

LOWEST_LOGIT = -1e4  # Stands for minus infinity, which the native searches refuse.

_WIDEST_BEAM = 256
_BEAM_COST = 2e7  # Multiplications that all the hypotheses together may take for a step each.

_kept_arguments = contextvars.ContextVar[Any]("kept_arguments", default=None)


class FrameSearch(Protocol):
    """One utterance's search, while its frames arrive."""

    settled: int  # How many tokens of the best hypothesis can no longer change.

    def advance(self, frames: Frames, /) -> None:
        """Takes the next of the head's `search_frames`, [time, dim]."""

    def best(self, first: int, /) -> list[Token]:
        """Returns the tokens of the best hypothesis so far, from number `first` on."""

    def results(self) -> list[Result]:
        """Returns the hypotheses, best first, as if the audio ended here."""


class FrameSearcher(abc.ABC):
    """Starts searches and aligns known tokens, for one head. Several threads call it at once."""

    lm_beam_size = 8  # The default beam with a language model.

    @abc.abstractmethod
    def start(self, fusion: _search.Fusion, beam_size: int, horizon: int) -> FrameSearch:
        """Returns a new search, which is greedy if `beam_size` is 1 and `fusion.is_empty`.

        `fusion.score(ids)` is what the language model and hotwords add to a finished hypothesis.
        Hypotheses that differ from the best one more than `horizon` frames back may be dropped.
        """

    @abc.abstractmethod
    def align(self, frames: Frames, ids: Sequence[int]) -> Result | None:
        """Returns the likeliest alignment of these ids, or None if the frames are too few."""


class BatchSearcher(FrameSearcher):
    """A searcher that is faster if it takes a whole batch through its greedy search at once."""

    @abc.abstractmethod
    def search_greedily(self, utterances: Sequence[Frames]) -> list[Result]:
        """Returns, for each utterance's frames, what a greedy search from `start` would."""


class CtcSearcher(FrameSearcher):
    """The native CTC prefix beam search, whose frames are log probabilities, [time, vocabulary]."""

    lm_beam_size = _WIDEST_BEAM

    def start(self, fusion: _search.Fusion, beam_size: int, horizon: int) -> FrameSearch:
        return _search.CtcSearch(fusion, beam_size, horizon)

    def align(self, frames: Frames, ids: Sequence[int]) -> Result | None:
        return _search.align_ctc(frames, ids)


class CrfSearcher(CtcSearcher):
    """Searches a CtcCrfHead's frames: the CRF's half, if a language model scores every token."""

    def __init__(self, vocab_size: int) -> None:
        self._plain, self._crf = slice(vocab_size), slice(vocab_size, None)

    def start(self, fusion: _search.Fusion, beam_size: int, horizon: int) -> FrameSearch:
        is_scored = fusion.has_token_ngrams or (fusion.has_words and not fusion.is_folded)
        half = self._crf if is_scored else self._plain
        return _HalfSearch(super().start(fusion, beam_size, horizon), half)

    def align(self, frames: Frames, ids: Sequence[int]) -> Result | None:
        return super().align(np.ascontiguousarray(frames[:, self._plain]), ids)


class _HalfSearch:
    """A search that reads one half of each frame."""

    def __init__(self, search: FrameSearch, half: slice) -> None:
        self._search, self._half, self.settled = search, half, 0

    def advance(self, frames: Frames, /) -> None:
        self._search.advance(np.ascontiguousarray(frames[:, self._half]))
        self.settled = self._search.settled

    def best(self, first: int, /) -> list[Token]:
        return self._search.best(first)

    def results(self) -> list[Result]:
        return self._search.results()


class TransducerSearcher(FrameSearcher):
    """The native search of a transducer whose logits are `kernel @ tanh(frame + rows) + bias`."""

    def __init__(
        self,
        predictions: ArrayLike,
        kernel: ArrayLike,
        bias: ArrayLike,
        max_tokens_per_frame: int,
        forbidden: Sequence[int] = (),
    ) -> None:
        """Takes [context, vocabulary, dim], [vocabulary, dim] and [vocabulary].

        `rows` is the sum of `predictions[place, id]` over the last few tokens, oldest first. No
        search emits the `forbidden` ids.
        """
        _keep(locals())
        self._joint = _search.Joint(predictions, kernel, bias, max_tokens_per_frame)
        self.lm_beam_size = _affordable_beam([kernel])
        self._forbidden = forbidden

    def start(self, fusion: _search.Fusion, beam_size: int, horizon: int) -> FrameSearch:
        return _search.TransducerSearch(fusion, beam_size, horizon, self._joint, self._forbidden)

    def align(self, frames: Frames, ids: Sequence[int]) -> Result | None:
        return _search.align_transducer(self._joint, frames, ids)


class TdtSearcher(BatchSearcher):
    """The native search of a transducer with an LSTM predictor, and with or without durations."""

    def __init__(
        self,
        *,
        embedding: ArrayLike,
        lstms: Sequence[Dense],
        projection: Dense,
        output: Dense,
        duration_output: Dense,
        durations: Sequence[int],
        max_tokens_per_frame: int,
        forbidden: Sequence[int] = (),
    ) -> None:
        """Takes the weights, where `embedding` is [vocabulary, dim].

        Each of the `lstms` maps its input and its last output, [2 * dim], to the gates of
        `lstm_step`. `projection` makes the prediction of the last one's output, and both outputs
        read relu(frame + prediction). No search emits the `forbidden` ids.
        """
        _keep(locals())
        self._model = _search.TdtModel(
            embedding, lstms, projection, output, duration_output, durations, max_tokens_per_frame
        )
        self.lm_beam_size = _affordable_beam([each[0] for each in (*lstms, projection, output)])
        self._forbidden = forbidden

    def start(self, fusion: _search.Fusion, beam_size: int, horizon: int) -> FrameSearch:
        return _search.TdtSearch(fusion, beam_size, horizon, self._model, self._forbidden)

    def search_greedily(self, utterances: Sequence[Frames]) -> list[Result]:
        return _search.search_tdt_greedily(self._model, utterances, self._forbidden, cores())

    def align(self, frames: Frames, ids: Sequence[int]) -> Result | None:
        return _search.align_tdt(self._model, frames, ids)


@contextlib.contextmanager
def refusing_nan() -> Iterator[None]:
    """Turns a native search's complaint about NaN or infinity into a RunError."""
    try:
        yield
    except OverflowError as fault:
        raise RunError(f"cannot search: {fault}") from None


@contextlib.contextmanager
def keeping_arguments() -> Iterator[dict[FrameSearcher, dict[str, Any]]]:
    """Yields the arguments of each transducer's searcher that is made within, for an export."""
    token = _kept_arguments.set(kept := dict[FrameSearcher, dict[str, Any]]())
    try:
        yield kept
    finally:
        _kept_arguments.reset(token)


def _keep(arguments: dict[str, Any]) -> None:
    if (kept := _kept_arguments.get()) is not None:
        kept[arguments["self"]] = {name: each for name, each in arguments.items() if name != "self"}


def _affordable_beam(kernels: Sequence[ArrayLike]) -> int:
    """Returns the `lm_beam_size` of a head that multiplies by these for each hypothesis."""
    size = _BEAM_COST / max(sum(np.size(each) for each in kernels), 1)
    return int(np.clip(size, FrameSearcher.lm_beam_size, _WIDEST_BEAM))
