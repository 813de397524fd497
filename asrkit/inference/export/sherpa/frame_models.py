"""CTC, transducer and TDT models in the forms of sherpa-onnx's loaders, offline and streaming."""

import functools
import logging
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from asrkit._base.errors import UserError
from asrkit._searching.searchers import LOWEST_LOGIT, CrfSearcher, CtcSearcher
from asrkit._store.model import Model
from asrkit.core import Padded
from asrkit.core._layer import require_streaming
from asrkit.core._vocabulary import BLANK
from asrkit.inference.export.sherpa.features import FeatureAdapter
from asrkit.inference.export.sherpa.layout import Layout, Part, symbols_of
from asrkit.inputs import ParakeetLogMel
from asrkit.inputs._extractor import SpeechFeatures
from asrkit.layers import Wav2Vec2
from asrkit.tasks.asr import TdtHead, TransducerHead
from asrkit.tasks.asr._forbidding import without_forbidden
from asrkit.tasks.asr._head import floored
from asrkit.tasks.asr._network import TracedNetwork

_log = logging.getLogger(__name__)

Outputs = dict[str, tf.Tensor]
Spec = tf.TensorSpec

_USUAL_LEVEL = 0.05  # Of speech, for samples that sherpa-onnx has scaled to a variance of 1.


class FrameModel:
    """Builds the layout of a model whose head is a FrameHead."""

    def __init__(self, model: Model, network: TracedNetwork) -> None:
        self._model, self._network = model, network
        self._encoder: Any = network.parts.encoder
        self._head: Any = network.parts.head
        self._symbols, self._rate = symbols_of(model.vocabulary), model.input.sample_rate

    def layout(self) -> Layout:
        head, streams = self._head, self._streams()
        if isinstance(head, TdtHead):
            if streams:
                _log.warning("sherpa-onnx cannot stream a TdtHead, so this export is offline")
            return self._lstm_transducer()
        if isinstance(head, TransducerHead):
            return self._stateless_transducer(streams)
        if type(self._network.frame_searcher(required=False)) not in (CtcSearcher, CrfSearcher):
            raise UserError(f"its head is a {type(head).__name__}")
        if streams:
            return self._streaming_ctc()
        return self._waveform_ctc() if self._ignores_gain() else self._ctc()

    def _streams(self) -> bool:
        try:
            return bool(self._network.chunk_encoder() and self._model.extractor.framing())
        except UserError:
            return False

    def _ignores_gain(self) -> bool:
        extractor = self._model.extractor
        if self._rate != 16000 or not isinstance(extractor, SpeechFeatures):
            return False
        is_scaled = isinstance(extractor.frontend, ParakeetLogMel)
        is_scaled |= self._model.input.p.normalization != "global"
        return is_scaled or isinstance(self._encoder, Wav2Vec2)

    def _ctc_frames(self, encoded: Padded) -> tf.Tensor:
        """Returns what a greedy search reads, in a shape that shows the vocabulary's size."""
        size = len(self._symbols)
        frames = self._head.search_frames(encoded.values)[:, :, :size]
        return tf.reshape(frames, [tf.shape(frames)[0], -1, size])

    def _waveform_ctc(self) -> Layout:
        def run(samples: tf.Tensor) -> Outputs:
            audio = Padded(samples * _USUAL_LEVEL, tf.shape(samples)[1:])
            encoded = self._encoder(self._model.extractor(audio))
            return {"log_probs": self._ctc_frames(encoded)[:, : tf.maximum(encoded.lengths[0], 1)]}

        parts = {"model": Part(run, [Spec([1, None], name="samples")])}
        return Layout("OfflineRecognizer.from_omnilingual_asr_ctc", parts, self._symbols, {})

    def _ctc(self) -> Layout:
        model = self._offline(self._ctc_frames, {"model_type": "zipformer2_ctc"})
        return self._with_features("OfflineRecognizer.from_zipformer_ctc", {"model": model})

    def _offline(self, output: Callable[[Padded], tf.Tensor], metadata: dict[str, Any]) -> Part:
        adapter = self._adapter

        def run(features: tf.Tensor, lengths: tf.Tensor) -> Outputs:
            encoded = self._encoder(adapter(Padded(features, tf.cast(lengths, tf.int32))))
            return {"frames": output(encoded), "frame_counts": tf.cast(encoded.lengths, tf.int64)}

        features = Spec([None, None, adapter.num_bins], name="features")
        return Part(run, [features, Spec([None], tf.int64, "lengths")], metadata)

    def _streaming_ctc(self) -> Layout:
        """Of the eight states of a Zipformer with one layer, the first holds all of ours."""
        stream = _Stream(self._adapter, self._encoder)

        def run(features: tf.Tensor, state: tf.Tensor, *spares: tf.Tensor) -> Outputs:
            encoded, state = stream.step(features, state)
            log_probs = self._blank_unless(_is_audio(encoded), self._ctc_frames(encoded))
            outputs = {"log_probs": log_probs, "next_state": state}
            return outputs | {f"next_spare_{n}": tf.identity(x) for n, x in enumerate(spares)}

        shapes = [[1, None, 1, 1], *[[1, None, 1]] * 2, *[[None, 2, 1]] * 2, [None, 128, 3, 19]]
        spares = [Spec(shape, name=f"spare_{n}") for n, shape in enumerate(shapes)]
        ones = ("value_head_dims", "num_heads", "num_encoder_layers", "left_context_len")
        metadata = dict.fromkeys(ones, 1) | {"encoder_dims": 2, "cnn_module_kernels": 2}
        metadata |= {"query_head_dims": stream.size, **stream.metadata}
        signature = [*stream.signature, *spares, Spec([None], tf.int64, "spare_6")]
        parts = {"model": Part(run, signature, metadata)}
        return self._with_features("OnlineRecognizer.from_zipformer2_ctc", parts, stream)

    def _stateless_transducer(self, streams: bool) -> Layout:
        head: TransducerHead = self._head
        stream = _Stream(self._adapter, self._encoder) if streams else None

        def predict(tokens: tf.Tensor) -> Outputs:  # The first context is padded with -1.
            return {
                "prediction": head.predictor_output(tf.maximum(tf.cast(tokens, tf.int32), BLANK))
            }

        def join(frame: tf.Tensor, prediction: tf.Tensor) -> Outputs:
            logits = self._as_searched(head.joint_logits(frame[:, : head.p.dim], prediction))
            return {"logits": self._blank_unless(frame[:, -1:], logits) if streams else logits}

        def frames(encoded: Padded) -> tf.Tensor:
            return head.search_frames(encoded.values)

        sizes = {"vocab_size": len(self._symbols), "context_size": head.p.context}
        frame = Spec([None, head.p.dim + streams], name="frame")
        parts = {
            "encoder": self._streaming_encoder(stream) if stream else self._offline(frames, {}),
            "decoder": Part(predict, [Spec([None, head.p.context], tf.int64, "tokens")], sizes),
            "joiner": Part(join, [frame, Spec([None, head.p.dim], name="prediction")]),
        }
        loader = f"{'Online' if streams else 'Offline'}Recognizer.from_transducer"
        return self._with_features(loader, parts, stream)

    def _streaming_encoder(self, stream: "_Stream") -> Part:
        """Each frame's last value tells the joiner whether it is of audio."""

        def run(features: tf.Tensor, state: tf.Tensor, spare: tf.Tensor) -> Outputs:
            encoded, state = stream.step(features, state)
            frames = tf.concat([self._head.search_frames(encoded.values), _is_audio(encoded)], 2)
            return {"frames": frames, "next_state": state, "next_spare": tf.identity(spare)}

        signature = [*stream.signature, Spec([1, None, 1], name="spare")]
        metadata = {"model_type": "lstm", "num_encoder_layers": 1, "rnn_hidden_size": 1}
        return Part(run, signature, metadata | {"d_model": stream.size, **stream.metadata})

    def _lstm_transducer(self) -> Layout:
        """NeMo's loader has time as the last axis, and the blank as the last token."""
        head: TdtHead = self._head
        p, size, adapter = head.p, len(self._symbols), self._adapter
        if list(p.durations) != list(range(len(p.durations))):
            raise UserError("its durations do not count up from 0")

        def encode(features: tf.Tensor, lengths: tf.Tensor) -> Outputs:
            theirs = Padded(tf.transpose(features, [0, 2, 1]), tf.cast(lengths, tf.int32))
            encoded = self._encoder(adapter(theirs))
            frames = tf.transpose(head.search_frames(encoded.values), [0, 2, 1])
            return {"frames": frames, "frame_counts": encoded.lengths}

        def predict(tokens: Any, lengths: Any, state: Any, spare: Any) -> Outputs:
            ids = tf.where(tokens[:, 0] == size - 1, BLANK, tokens[:, 0] + 1)
            prediction, state = head.predictor.step(ids, state[0])
            first = {"prediction": tf.expand_dims(prediction, 2), "counts": lengths + 1}
            return first | {
                "next_state": tf.expand_dims(state, 0),
                "next_spare": tf.identity(spare),
            }

        def join(frame: tf.Tensor, prediction: tf.Tensor) -> Outputs:
            hidden = tf.nn.relu(tf.squeeze(frame + prediction, 2))
            logits = self._as_searched(head.output(hidden))
            parts = [logits[:, 1:], logits[:, :1]]
            parts += [head.duration_output(hidden)] if p.durations else []
            return {"logits": tf.reshape(tf.concat(parts, 1), [-1, 1, 1, size + len(p.durations)])}

        metadata = {
            "model_type": "EncDecRNNTBPEModel",
            "url": "tdt" if p.durations else "",  # This is where it looks for the kind of head.
            "vocab_size": size - 1,
            "feat_dim": adapter.num_bins,
            "normalize_type": "",
            "subsampling_factor": self._subsampling(),
            "pred_rnn_layers": 1,
            "pred_hidden": head.predictor.state_size,
        }
        features = Spec([None, adapter.num_bins, None], name="features")
        states = [Spec([1, None, head.predictor.state_size], name=x) for x in ("state", "spare")]
        read = [Spec([None, 1], tf.int32, "tokens"), Spec([None], tf.int32, "lengths"), *states]
        parts = {
            "encoder": Part(encode, [features, Spec([None], tf.int64, "lengths")], metadata),
            "decoder": Part(predict, read),
            "joiner": Part(join, [Spec([None, p.dim, 1], name=x) for x in ("frame", "prediction")]),
        }
        layout = self._with_features("OfflineRecognizer.from_transducer", parts)
        layout.arguments["model_type"] = "nemo_transducer"
        return layout._replace(symbols=[*self._symbols[1:], self._symbols[BLANK]])

    @functools.cached_property
    def _adapter(self) -> FeatureAdapter:
        is_nemo = isinstance(self._head, TdtHead)
        return FeatureAdapter(self._model.extractor, "slaney" if is_nemo else "kaldi")

    def _with_features(
        self, loader: str, parts: dict[str, Part], stream: "_Stream | None" = None
    ) -> Layout:
        arguments = {"sample_rate": self._rate, "feature_dim": self._adapter.num_bins}
        lead, window = self._adapter.lead / self._rate, stream.window_seconds if stream else 0.0
        return Layout(loader, parts, self._symbols, arguments, lead, window)

    def _as_searched(self, logits: tf.Tensor) -> tf.Tensor:
        head = self._head
        return without_forbidden(floored(head.logits_for_search(logits)), head.forbidden_tokens)

    def _blank_unless(self, is_audio: tf.Tensor, scores: tf.Tensor) -> tf.Tensor:
        blank = np.float32(LOWEST_LOGIT) * (np.arange(len(self._symbols)) != BLANK)
        return tf.where(is_audio > 0, scores, blank)

    def _subsampling(self) -> int:
        """Returns how many of sherpa-onnx's frames an encoded one lasts, for its times."""
        return max(
            round(100 * self._network.traits.stride * self._model.extractor.frame_seconds), 1
        )


def _is_audio(encoded: Padded) -> tf.Tensor:
    """Returns [batch, time, 1]: 1 for each frame, and 0 past a stream's end."""
    return tf.expand_dims(tf.cast(encoded.mask(), tf.float32), 2)


class _Stream:
    """A streaming encoder whose state is one row of floats for each stream, and starts as zeros."""

    def __init__(self, adapter: FeatureAdapter, encoder: Any) -> None:
        self._encoder, self._chunk = require_streaming(encoder), encoder.step_frames
        self._adapter, (window, shift) = adapter, adapter.framing(self._chunk)
        self.metadata = {"T": window, "decode_chunk_len": shift}
        self.window_seconds = window / 100
        self._structure = encoder.initial_state(1)
        self._initial = [np.asarray(x) for x in tf.nest.flatten(self._structure) if x is not None]
        self.size = sum(each.size for each in self._initial)
        features = Spec([None, window, adapter.num_bins], name="features")
        self.signature = [features, Spec([1, None, self.size], name="state")]

    def step(self, features: tf.Tensor, state: tf.Tensor) -> tuple[Padded, tf.Tensor]:
        """The state holds how far each value is from its initial one."""
        batch, sizes = tf.shape(features)[0], [math.prod(x.shape) for x in self._initial]
        stored = tf.split(tf.reshape(state, [batch, self.size]), sizes, 1)
        leaves = (
            tf.cast(tf.reshape(x, [batch, *first.shape[1:]]) + np.float32(first), first.dtype)
            for x, first in zip(stored, self._initial, strict=True)
        )
        old = tf.nest.map_structure(lambda x: x if x is None else next(leaves), self._structure)
        encoded, new = self._encoder.step(self._adapter.chunk(features, self._chunk), old, None)
        pairs = zip((x for x in tf.nest.flatten(new) if x is not None), self._initial, strict=True)
        changes = [
            tf.reshape(tf.cast(x, tf.float32) - np.float32(first), [batch, first.size])
            for x, first in pairs
            if first.size
        ]
        return encoded, tf.expand_dims(tf.concat(changes, 1), 0)
