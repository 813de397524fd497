"""From a task's token ids to text. A task may offer more: word times, alignment, streaming."""

import abc
import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from asrkit._base.errors import UserError
from asrkit._text.transcripts import Transcript
from asrkit.core._graphs import compiled
from asrkit.core._padded import Padded
from asrkit.corpus._index import LONGEST_SECONDS

if TYPE_CHECKING:
    from asrkit.core._input import Input
    from asrkit.core._task import Task

_NO_TIMES = "this model gives no word times"


class OpenTranscript(abc.ABC):
    """Of features that are still coming."""

    settled: str  # No later features can change it.
    pending: str  # The best guess at what follows. `settled + pending` is the text so far.

    @abc.abstractmethod
    def add(self, features: NDArray[np.float32]) -> None:
        """[time, feature_dim], in any amounts."""

    @abc.abstractmethod
    def finish(self) -> Transcript: ...


class Transcriber:
    """It reads the task's weights anew on each call."""

    gives_words = False
    is_greedy = True  # Whether its text is that of `Task.decode`.
    expects_utterances = False  # Whether it does worse on several in a row, so pauses part them.
    window_seconds = LONGEST_SECONDS  # Into which long audio is cut.

    def __init__(self, task: "Task", input: "Input") -> None:
        self._task, self._input = task, input

    def transcribe(self, features: Padded, with_words: bool) -> list[Transcript]:
        ids, lengths = (each.numpy().tolist() for each in self._decode(features))
        rows = zip(ids, lengths, strict=True)
        return [Transcript(self._input._text(row[:length])) for row, length in rows]

    def align(self, features: Padded, texts: Sequence[str]) -> list[Transcript | None]:
        """None where the audio is too short for the text."""
        raise UserError(_NO_TIMES)

    def require_words(self) -> None:
        if not self.gives_words:
            raise UserError(_NO_TIMES)

    def open(self) -> OpenTranscript:
        raise UserError(f"a {type(self._task).__name__} cannot stream")

    @functools.cached_property
    def _decode(self) -> Any:
        return compiled(self._task.decode, self._input._batch_spec.features)
