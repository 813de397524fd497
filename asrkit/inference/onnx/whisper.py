"""A Whisper model as its searches see it, computed by ONNX Runtime."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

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
        return _GroupedDecoder(self._step, self.layout, encoded)

    def alignment_weights(self, queries: Any, encoded: Any) -> Iterable[Any]:
        return self._alignment.run({"queries": queries, "encoded": encoded})["weights"]


class _GroupedDecoder(CachedDecoder):
    """Gives the graph a row for each window: its tokens, and the slots that any of them sees.

    So no window's frames are copied for a token, and the hypotheses of a beam share their past.
    """

    def __init__(self, step: OnnxSession, layout: WhisperLayout, encoded: Sequence[Frames]) -> None:
        super().__init__()
        self._step, self._encoded = step, encoded
        self._cache = np.zeros([layout.num_blocks, 0, 2 * layout.dim], np.float32)
        self._stacked: tuple[list[int], Any] = [], None

    def grow(self, size: int) -> None:
        self._cache = np.pad(self._cache, [(0, 0), (0, size - self.size), (0, 0)])
        self.size = size

    def run_step(self, step: Step, fresh: list[int]) -> StepOutput:
        windows, rows = np.unique(step.windows, return_inverse=True)
        columns = _ranks(rows)
        slots, visible = self._visible_slots(step, rows, columns)
        tokens, positions = np.zeros([2, *visible.shape[:2]], np.int32)
        tokens[rows, columns], positions[rows, columns] = step.tokens, step.positions
        if self._stacked[0] != windows.tolist():
            self._stacked = windows.tolist(), np.stack([self._encoded[each] for each in windows])
        places = (rows * tokens.shape[1] + columns).astype(np.int32)
        inputs = {
            "tokens": tokens,
            "positions": positions,
            "visible": visible,
            "encoded": self._stacked[1],
            "wanted": places[step.wanted] if len(step.wanted) else places[:1],
        }
        past = {f"past_{number}": block[slots] for number, block in enumerate(self._cache)}
        outputs = self._step.run(inputs | past)
        self._cache[:, fresh] = keys_values = outputs["keys_values"][:, rows, columns]
        logits = outputs["logits"][: len(step.wanted)]
        return StepOutput(logits, keys_values, outputs["queries"][:, rows, columns])

    def _visible_slots(self, step: Step, rows: Any, columns: Any) -> tuple[Any, Any]:
        """Returns each row's slots, [rows, past], and a mask, [rows, tokens, tokens + past]."""
        readers, positions = np.nonzero(np.arange(step.slots.shape[1]) <= step.positions[:, None])
        seen = step.slots[readers, positions]
        old, first = np.unique(seen, return_index=True)
        first = first[old < self.size]
        first = first[np.argsort(positions[first], kind="stable")]  # The same order in any batch.
        old, owners, width = seen[first], rows[readers[first]], columns.max() + 1
        places = _ranks(owners)
        slots = np.zeros([rows.max() + 1, places.max(initial=0) + 1], np.intp)
        slots[owners, places] = old
        in_row = np.concatenate([np.zeros(self.size, np.intp), columns])
        in_row[old] = width + places
        visible = np.zeros([len(slots), width, width + slots.shape[1]], bool)
        visible[rows[readers], columns[readers], in_row[seen]] = True
        return slots, visible


def _ranks(groups: NDArray[np.intp]) -> NDArray[np.intp]:
    """Returns, for each entry, how many earlier ones are of its group."""
    order, ranks = np.argsort(groups, kind="stable"), np.empty_like(groups)
    ranks[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return ranks
