"""A Whisper model as its searches see it, computed by ONNX Runtime."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from asrkit._searching.searchers import Frames
from asrkit._searching.whisper.cache import CachedDecoder, Step, StepOutput
from asrkit._searching.whisper.network import WhisperLayout, WhisperNetwork
from asrkit._searching.whisper.tokens import WhisperTokens
from asrkit.inference._runtimes import OnnxSession
from asrkit.inference.onnx.archive import Archive


class OnnxWhisper(WhisperNetwork):
    """Runs the parts `encoder`, `step` and `alignment`."""

    def __init__(self, archive: Archive, tokens: WhisperTokens) -> None:
        self.layout, self.tokens = WhisperLayout(**archive.manifest["whisper"]), tokens
        names = ("encoder", "step", "alignment")
        self._encoder, self._step, self._alignment = map(archive.session, names)

    def encode(self, features: Frames) -> Frames:
        values = np.pad(features, [(0, not len(features)), (0, 0)])[np.newaxis]
        lengths = np.array([len(features)], np.int32)
        return self._encoder.run({"features": values, "lengths": lengths})["encoded"][0]

    def open_decoder(self, encoded: Sequence[Any]) -> CachedDecoder:
        return _WindowDecoder(self._step, self.layout, encoded)

    def alignment_weights(self, queries: Any, encoded: Any) -> Iterable[Any]:
        return self._alignment.run({"queries": queries, "encoded": encoded})["weights"]


class _WindowDecoder(CachedDecoder):
    """Runs the graph on one window's tokens at a time, with the slots that any of them sees.

    In a batch, sums would be taken in another order. That changes their last bits, which can change
    how a value is rounded to 8 bits, and so a word.
    """

    steps_windows_alone = True

    def __init__(self, step: OnnxSession, layout: WhisperLayout, encoded: Sequence[Frames]) -> None:
        super().__init__()
        self._step, self._encoded = step, encoded
        self._cache = np.zeros([layout.num_blocks, 0, 2 * layout.dim], np.float32)

    def grow(self, size: int) -> None:
        self._cache = np.pad(self._cache, [(0, 0), (0, size - self.size), (0, 0)])
        self.size = size

    def run_step(self, step: Step, fresh: list[int]) -> StepOutput:
        slots, visible = self._visible_slots(step)
        row = {
            "tokens": step.tokens.astype(np.int32),
            "positions": step.positions.astype(np.int32),
            "visible": visible,
            "encoded": self._encoded[step.windows[0]],
            **{f"past_{number}": block[slots] for number, block in enumerate(self._cache)},
        }
        wanted = np.array(step.wanted if len(step.wanted) else [0], np.int32)
        outputs = self._step.run({k: x[np.newaxis] for k, x in row.items()} | {"wanted": wanted})
        self._cache[:, fresh] = keys_values = outputs["keys_values"][:, 0]
        return StepOutput(
            outputs["logits"][: len(step.wanted)], keys_values, outputs["queries"][:, 0]
        )

    def _visible_slots(self, step: Step) -> tuple[Any, Any]:
        """Returns the slots of the past, at least one, and a mask, [tokens, tokens + past]."""
        readers, positions = np.nonzero(np.arange(step.slots.shape[1]) <= step.positions[:, None])
        seen, count = step.slots[readers, positions], len(step.tokens)
        distinct, first = np.unique(seen, return_index=True)
        past = seen[np.sort(first[distinct < self.size])]  # Not by number, which the batch affects.
        columns = np.concatenate([np.zeros(self.size, np.intp), np.arange(count)])
        columns[past] = count + np.arange(len(past))
        visible = np.zeros([count, count + max(len(past), 1)], bool)
        visible[readers, columns[seen]] = True
        return past if len(past) else [0], visible
