"""A stack of blocks that can start part of the way up, from frames that were kept."""

import abc
import contextlib
import contextvars
import logging
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import tensorflow as tf

from asrkit.core._layer import StagedLayer, is_collecting_stages
from asrkit.core._padded import Padded
from asrkit.core._seed import Seed

_log = logging.getLogger(__name__)


class KeptFrames(NamedTuple):
    """What the first `blocks` blocks of a layer make of a batch's features."""

    layer: "SplitLayer"
    blocks: int
    features: Padded
    frames: Padded


_kept = contextvars.ContextVar[KeptFrames | None]("kept", default=None)


class SplitLayer(StagedLayer):
    """A stack whose lower and upper blocks can run apart, so that frozen ones need run only once.

    Calling it runs all the blocks, so a subclass overrides `run_blocks` alone.
    """

    @abc.abstractmethod
    def run_blocks(self, x: Padded, blocks: range, seed: Seed | None = None) -> Padded:
        """Runs some consecutive blocks, and reports each one's frames.

        From block 0, `x` is the layer's input, and otherwise it is what the blocks before gave.
        Up to the last block, the result is the layer's output.
        """

    @abc.abstractmethod
    def parts_below(self, block: int) -> Sequence[tf.Module]:
        """Returns the modules whose trainable weights `run_blocks` reads for `range(block)`."""

    def __call__(self, x: Padded, seed: Seed | None = None) -> Padded:
        if (kept := _kept.get()) and kept.layer is self:
            if x.values is kept.features.values and not is_collecting_stages():
                upper = range(kept.blocks, self.stage_count)
                return self.run_blocks(kept.frames, upper, seed) if upper else kept.frames
            _log.warning(
                "train.cache_gigabytes saves nothing: the frozen blocks must run in every step, "
                "since the task changes the features or has a loss on inner blocks"
            )
        return self.run_blocks(x, range(self.stage_count), seed)


@contextlib.contextmanager
def starting_from(kept: KeptFrames | None) -> Iterator[None]:
    """Within the block, calling that layer on those very features skips its lower blocks."""
    token = _kept.set(kept)
    try:
        yield
    finally:
        _kept.reset(token)
