"""A Whisper model as its searches see it, computed by TensorFlow."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from asrkit._searching.searchers import Frames
from asrkit._searching.whisper.network import WhisperLayout, WhisperNetwork
from asrkit._searching.whisper.rules import Logits
from asrkit.core import Padded, _bounded_shapes
from asrkit.core._bounded_shapes import padded_to
from asrkit.core._features import features_spec
from asrkit.core._graphs import compiled
from asrkit.layers import WhisperEncoder
from asrkit.tasks.asr._attention import AttentionHead
from asrkit.tasks.asr._whisper.decoders import BoundedDecoder, TracedDecoder, step_signature
from asrkit.tasks.asr._whisper.head import WhisperHead


class TracedWhisper(WhisperNetwork):
    """Runs the encoder and the head as graphs, with the weights as they are at each call."""

    def __init__(self, encoder: WhisperEncoder, head: WhisperHead) -> None:
        self.encoder, self.head, self.tokens, p = encoder, head, head.tokens, head.p
        self.layout = WhisperLayout(
            window_frames=encoder.p.window_frames,
            dim=p.dim,
            num_blocks=p.num_blocks,
            max_tokens=p.max_tokens,
            max_text_tokens=head.max_text_tokens,
            language=head.language,
            task=p.task,
            suppressed=p.suppressed,
            suppressed_first=p.suppressed_first,
        )
        self.filters = [_HeadFilters(head)] if p.logit_filters else []
        is_built_in = (type(encoder), type(head)) == (WhisperEncoder, WhisperHead)
        self._is_bounded = is_built_in and _bounded_shapes.compiles_inference()
        graph_of = _bounded_shapes.compiled_by_xla if self._is_bounded else compiled
        self._encode = graph_of(lambda x: encoder(x).values[0], features_spec(encoder.input_dim))
        self._step = graph_of(head.step, *step_signature(head, encoder.output_dim))

    def encode(self, features: Frames) -> tf.Tensor:
        values = padded_to(features, self.layout.window_frames) if self._is_bounded else features
        return self._encode(Padded(values[np.newaxis], np.array([len(features)], np.int32)))

    def open_decoder(self, encoded: Sequence[Any]) -> TracedDecoder:
        kind = BoundedDecoder if self._is_bounded else TracedDecoder
        return kind(self.head, self._step, tf.stack(encoded))

    def alignment_weights(self, queries: Any, encoded: Any) -> Iterable[Any]:
        return self.head.alignment_weights(*map(tf.convert_to_tensor, (queries, encoded)))


class _HeadFilters:
    """The Rule that applies a head's `logit_filters`, which are written in TensorFlow."""

    def __init__(self, head: WhisperHead) -> None:
        self._head = head

    def apply(self, logits: Logits, ids: Sequence[int]) -> None:
        row, tokens = tf.constant(logits[np.newaxis]), tf.constant([ids], tf.int32)
        logits[:] = AttentionHead.apply_logit_filters(self._head, row, tokens)[0]
