"""Encodes a batch for an AsrTask's searches, which then need only NumPy arrays."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from asrkit.core import Layer, Padded, _bounded_shapes
from asrkit.core._bounded_shapes import in_few_shapes
from asrkit.core._features import features_spec
from asrkit.core._graphs import compiled, is_better_untraced
from asrkit.layers import FastConformer
from asrkit.ops._found import Result
from asrkit.tasks._capture import decode_and_capture
from asrkit.tasks.asr._ctc import CtcHead, CtcScorer, ctc_log_probs
from asrkit.tasks.asr._head import FrameHead, Head
from asrkit.tasks.asr._overrides import DecodeOverride
from asrkit.tasks.asr._search import Search
from asrkit.tasks.asr._searchers import BatchSearcher, Frames, FrameSearcher
from asrkit.tasks.asr._tdt import TdtHead
from asrkit.tasks.asr._tdt_on_device import DeviceGreedySearch


class AsrParts(NamedTuple):
    """What a transcriber needs of an AsrTask."""

    encoder: Layer
    head: Head  # The one that decodes.
    ctc: CtcScorer | None  # Any head with CTC logits.
    search: Search.Params
    decode: Callable[[Padded], Padded]  # The task's.
    override: DecodeOverride | None


class Utterance(NamedTuple):
    """One row of a batch, without its padding. What the model lacks or does not need is None."""

    features: Frames
    encoded: Frames | None = None
    frames: Frames | None = None  # The `search_frames` of a FrameHead.
    ctc: Frames | None = None  # CTC log probabilities.
    ids: NDArray[np.int32] | None = None  # From `decode`, where that takes a search's place.
    greedy: Result | None = None  # From a search of the whole batch.


class BatchEncoder:
    """Turns a batch of features into an Utterance for each row."""

    def __init__(self, parts: AsrParts, feature_dim: int) -> None:
        self._parts, self._feature_dim = parts, feature_dim
        encoder, head = parts.encoder, parts.head
        self._is_untraced = bool(
            isinstance(head, FrameHead) and not parts.override and is_better_untraced(encoder)
        )
        self._is_bounded = (
            _bounded_shapes.compiles_inference()
            and type(encoder) is FastConformer
            and type(head) in (TdtHead, CtcHead)
            and not parts.override
        )
        self.is_faster_than_decode = self._is_untraced or self._is_bounded
        self._on_device = None
        if self._is_bounded and isinstance(head, TdtHead):
            self._on_device = DeviceGreedySearch(head)
        self.graph = functools.cache(self._compile)

    def utterances(
        self, features: Padded, with_ids: bool, greedy: FrameSearcher | None
    ) -> list[Utterance]:
        """With a `greedy` searcher that takes whole batches, each has its result too."""

        def rows(x: Padded) -> list[Any]:
            return [row[:size] for row, size in zip(*map(np.asarray, x), strict=True)]

        own = rows(features)
        computed = {name: rows(x) for name, x in self.graph(with_ids)(features).items()}
        # An override may have encoded another number of rows, which then belong to none of these.
        usable = {name: each for name, each in computed.items() if len(each) == len(own)}
        if isinstance(greedy, BatchSearcher):
            usable["greedy"] = (self._on_device or greedy).search_greedily(usable["frames"])
        return [
            Utterance(own[row], **{name: each[row] for name, each in usable.items()})
            for row in range(len(own))
        ]

    def _compile(self, with_ids: bool) -> Any:
        """Returns a graph from features to the other fields of an Utterance, as batches."""
        parts, feature_dim = self._parts, self._feature_dim

        def encode(features: Padded) -> dict[str, Padded]:
            found, encoded = {}, None
            if with_ids:
                found["ids"], encoded = decode_and_capture(parts.decode, features)
            if encoded is None:
                if with_ids and parts.encoder.input_dim != feature_dim:
                    return found
                encoded = parts.encoder(features)
            found["encoded"] = values, lengths = encoded
            if isinstance(parts.head, FrameHead):
                found["frames"] = Padded(parts.head.search_frames(values), lengths)
            if parts.ctc:
                found["ctc"] = Padded(ctc_log_probs(parts.ctc, values), lengths)
            return found

        if self._is_bounded and not with_ids:
            graph = _bounded_shapes.compiled_by_xla(encode, features_spec(feature_dim))
            return functools.partial(in_few_shapes, graph)
        if self._is_untraced and not with_ids:
            return encode
        return compiled(encode, features_spec(feature_dim))
