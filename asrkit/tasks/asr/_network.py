"""An AsrTask's model as its searches see it, computed by TensorFlow."""

import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from asrkit._base.errors import UserError
from asrkit._searching.network import DecodeOverride, Network, Traits, Utterance
from asrkit._searching.searchers import BatchSearcher, FrameSearcher
from asrkit._text.transcripts import Transcript
from asrkit.core import GreedyTranscriber, Layer, Padded, Vocabulary, _bounded_shapes
from asrkit.core._bounded_shapes import in_few_shapes
from asrkit.core._features import features_spec
from asrkit.core._graphs import compiled, is_better_untraced
from asrkit.core._layer import require_streaming, step_frames_of
from asrkit.core._method_order import is_overridden_without
from asrkit.core._padded import rows_of
from asrkit.layers import FastConformer
from asrkit.tasks._capture import decode_and_capture
from asrkit.tasks.asr._attention import AttentionHead
from asrkit.tasks.asr._attention_decoder import TracedAttentionDecoder
from asrkit.tasks.asr._chunk_encoder import TracedChunkEncoder
from asrkit.tasks.asr._ctc import CtcHead, CtcScorer, ctc_log_probs
from asrkit.tasks.asr._forbidding import TokenForbidder
from asrkit.tasks.asr._head import FrameHead, Head
from asrkit.tasks.asr._searcher_cache import SearcherCache
from asrkit.tasks.asr._tdt import TdtHead
from asrkit.tasks.asr._tdt_on_device import DeviceGreedySearch


class AsrParts(NamedTuple):
    """What a transcriber needs of an AsrTask."""

    encoder: Layer
    head: Head  # The one that decodes.
    ctc: CtcScorer | None  # Any head with CTC logits.
    decode: Callable[[Padded], Padded]  # The task's.
    override: DecodeOverride | None


class TracedNetwork(Network):
    """Runs a task's layers as graphs, with the weights as they are at each call."""

    def __init__(self, parts: AsrParts, vocabulary: Vocabulary, feature_dim: int) -> None:
        self.parts, self._vocabulary, self._feature_dim = parts, vocabulary, feature_dim
        encoder, head, self.override = parts.encoder, parts.head, parts.override
        many = 2**10 * 3**4 * 5**2  # Frames that any likely subsampling divides.
        self.traits = Traits(
            head_name=type(head).__name__,
            has_frames=isinstance(head, FrameHead),
            is_ctc=head is parts.ctc,
            has_ctc=bool(parts.ctc),
            forbids=isinstance(head, TokenForbidder),
            has_chunks=bool(step_frames_of(encoder)),
            stride=many / self.encoded_frames(many),
        )
        self._greedy = GreedyTranscriber(parts.decode, vocabulary, feature_dim)
        self._searchers = SearcherCache(head) if isinstance(head, FrameHead) else None
        if isinstance(head, AttentionHead):
            self.attention = TracedAttentionDecoder(head, encoder.output_dim)
        if isinstance(head, FrameHead) and not parts.override:
            self.has_own_searcher = is_overridden_without(head, "make_frame_searcher", "decode")
        self._is_untraced = bool(
            isinstance(head, FrameHead) and not parts.override and is_better_untraced(encoder)
        )
        self._is_bounded = (
            _bounded_shapes.compiles_inference()
            and type(encoder) is FastConformer
            and type(head) in (TdtHead, CtcHead)
            and not parts.override
        )
        self._on_device = None
        if self._is_bounded and isinstance(head, TdtHead):
            self._on_device = DeviceGreedySearch(head)
        self.graph = functools.cache(self._compile)

    def utterances(
        self, features: Padded, with_ids: bool, greedy: FrameSearcher | None
    ) -> list[Utterance]:
        own = rows_of(features)
        computed = {name: rows_of(x) for name, x in self.graph(with_ids)(features).items()}
        # An override may have encoded another number of rows, which then belong to none of these.
        usable: dict[str, Any] = {
            name: each for name, each in computed.items() if len(each) == len(own)
        }
        if isinstance(greedy, BatchSearcher):
            usable["greedy"] = (self._on_device or greedy).search_greedily(usable["frames"])
        return [
            Utterance(own[row], **{name: each[row] for name, each in usable.items()})
            for row in range(len(own))
        ]

    def frame_searcher(self, required: bool) -> FrameSearcher | None:
        return self._searchers.current(required) if self._searchers else None

    def chunk_encoder(self) -> TracedChunkEncoder:
        encoder, head = require_streaming(self.parts.encoder), self.parts.head
        if not isinstance(head, FrameHead):
            raise UserError("only a CTC or transducer head can stream: choose one with decode_with")
        if self.override:
            self.override.refuse("a stream")
        return TracedChunkEncoder(encoder, head)

    def forbidden_tokens(self) -> list[int]:
        head = self.parts.head
        return head.forbidden_tokens.tolist() if isinstance(head, TokenForbidder) else []

    def forbid_tokens(self, ids: Sequence[int]) -> None:
        assert isinstance(self.parts.head, TokenForbidder)
        self.parts.head.forbid_tokens(ids)

    def with_own_head(self) -> "TracedNetwork":
        parts = self.parts
        head: Any = copy.copy(parts.head)
        own = parts._replace(
            head=head,
            ctc=head if self.traits.is_ctc else parts.ctc,
            decode=lambda features: head.decode(parts.encoder(features)),
        )
        return TracedNetwork(own, self._vocabulary, self._feature_dim)

    def greedy_transcripts(self, features: Padded) -> list[Transcript] | None:
        if self._is_untraced or self._is_bounded:
            return None
        prefers = not self.override and getattr(self.parts.head, "prefers_searcher", False)
        if prefers and self.frame_searcher(required=False):
            return None
        return self._greedy.transcribe(features, False)

    def encoded_frames(self, feature_frames: int) -> int:
        return int(self.parts.encoder.output_lengths(np.array(feature_frames)))

    def fields_of(self, encoded: Padded) -> dict[str, Padded]:
        """Returns what an Utterance has of the encoder's output, as batches."""
        found, (values, lengths) = {"encoded": encoded}, encoded
        if isinstance(self.parts.head, FrameHead):
            found["frames"] = Padded(self.parts.head.search_frames(values), lengths)
        if self.parts.ctc:
            found["ctc"] = Padded(ctc_log_probs(self.parts.ctc, values), lengths)
        return found

    def _compile(self, with_ids: bool) -> Any:
        """Returns a graph from features to the other fields of an Utterance, as batches."""
        parts, feature_dim = self.parts, self._feature_dim

        def encode(features: Padded) -> dict[str, Padded]:
            found, encoded = {}, None
            if with_ids:
                found["ids"], encoded = decode_and_capture(parts.decode, features)
            if encoded is None:
                if with_ids and parts.encoder.input_dim != feature_dim:
                    return found
                encoded = parts.encoder(features)
            return found | self.fields_of(encoded)

        if self._is_bounded and not with_ids:
            graph = _bounded_shapes.compiled_by_xla(encode, features_spec(feature_dim))
            return functools.partial(in_few_shapes, graph)
        if self._is_untraced and not with_ids:
            return encode
        return compiled(encode, features_spec(feature_dim))
