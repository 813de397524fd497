"""Estimates of the memory that training needs, by which steps are split into micro-batches."""

import abc
from typing import Any


class MemoryEstimator(abc.ABC):
    """A layer, head or task that knows how its memory grows with the length of an utterance."""

    @abc.abstractmethod
    def estimate_memory(self, frames: Any, tokens: Any) -> Any:
        """Returns about how many values training keeps for one utterance, padded to these sizes.

        Both are integers or NumPy arrays, and `frames` counts the part's own input.
        """


def memory_of(part: object, frames: Any, tokens: Any, per_frame: int = 1) -> Any:
    """Returns a part's own estimate, or else `per_frame` values for each frame."""
    if isinstance(part, MemoryEstimator):
        return part.estimate_memory(frames, tokens)
    return frames * per_frame
