"""Whisper in the form of sherpa-onnx's loader."""

import base64
from typing import Any

import numpy as np
import tensorflow as tf

from asrkit._base.errors import UserError
from asrkit._searching.searchers import LOWEST_LOGIT
from asrkit._searching.whisper.tokens import END
from asrkit._store.model import Model
from asrkit._text.languages import ANY_LANGUAGE
from asrkit.core import Padded
from asrkit.core._method_order import is_overridden
from asrkit.inference.export.sherpa.layout import Layout, Part
from asrkit.inputs import WhisperLogMel
from asrkit.inputs._extractor import SpeechFeatures
from asrkit.tasks.asr import WhisperHead
from asrkit.tasks.asr._whisper.grouped_step import grouped_step
from asrkit.tasks.asr._whisper.network import TracedWhisper

_LEAD_SECONDS = 0.005  # Its first frame is centred here, and Whisper's on the first sample.


def whisper_layout(model: Model, network: TracedWhisper) -> Layout:
    """Its tensors of keys and values are only handed on, so they hold what our step needs."""
    encoder, head, p, extractor = network.encoder, network.head, network.head.p, model.extractor
    if p.logit_filters or is_overridden(head, "step", WhisperHead) or not p.tokens.no_timestamps:
        raise UserError("its head has logit_filters, overrides step, or has no special tokens")
    if not (isinstance(extractor, SpeechFeatures) and type(extractor.frontend) is WhisperLogMel):
        raise UserError("its input.frontend is not a WhisperLogMel")
    ids = np.arange(len(model.vocabulary.tokens))
    never, not_first = (
        np.float32(LOWEST_LOGIT) * np.isin(ids, each) for each in (p.suppressed, p.suppressed_first)
    )

    def encode(features: tf.Tensor) -> dict[str, tf.Tensor]:
        theirs = tf.transpose(features, [0, 2, 1])
        # It pads with zeros, which are far louder than the silence that Whisper knows.
        count = tf.reduce_sum(tf.cast(tf.reduce_max(tf.abs(theirs), 2) > 0, tf.int32), 1)
        encoded = encoder(extractor.after_frontend(Padded(theirs, count))).values
        return {"encoded": encoded, "spare": encoded[:, :1, :1]}

    def decode(tokens: Any, past: Any, spare: Any, encoded: Any, other: Any, offset: Any) -> Any:
        count, start = tf.shape(tokens)[1], tf.cast(offset[0], tf.int32)
        places, past = tf.range(count), past[:, :, :start]
        seen = tf.concat([places, tf.fill([start], -1)], 0)
        output = grouped_step(
            head,
            tf.cast(tokens, tf.int32),
            tf.expand_dims(start + places, 0),
            tf.expand_dims(seen <= tf.expand_dims(places, 1), 0),
            encoded,
            places,
            tf.unstack(past, p.num_blocks),
        )
        logits = output.logits + never + not_first * tf.cast(start == 0, tf.float32)
        return {
            "logits": tf.expand_dims(logits, 0),
            "next_past": tf.concat([past, output.keys_values], 2),
            "next_spare": spare[:, :, :1] + other,
        }

    cache, spec = [p.num_blocks, 1, None, 2 * p.dim], tf.TensorSpec
    signature = [
        spec([1, None], tf.int64, "tokens"),
        spec(cache, name="past"),
        spec(cache, name="spare"),
        spec([1, None, encoder.output_dim], name="encoded"),
        spec([1, 1, 1], name="other_spare"),
        spec([1], tf.int64, "offset"),
    ]
    features = spec([1, encoder.input_dim, None], name="features")
    parts = {
        "encoder": Part(encode, [features], _metadata(network, len(ids))),
        "decoder": Part(decode, signature),
    }
    symbols = list(map(base64.b64encode, model.vocabulary.token_bytes()))
    given, language = model.vocabulary.language, head.language
    if given and head.tokens.languages:
        language = None if given == ANY_LANGUAGE else head.tokens.code_of(given)
    task = model.task.p.search.task or p.task or "transcribe"
    arguments = {"language": language or "", "task": task}
    return Layout("OfflineRecognizer.from_whisper", parts, symbols, arguments, _LEAD_SECONDS)


def _metadata(network: TracedWhisper, vocab_size: int) -> dict[str, Any]:
    p, tokens = network.head.p, network.head.p.tokens
    opening = [tokens.start]
    if tokens.languages:
        opening += [min(tokens.languages.values()), tokens.tasks["transcribe"]]
    return {
        "model_type": "whisper",
        "n_mels": network.encoder.input_dim,
        "n_text_layer": p.num_blocks,
        "n_text_ctx": p.max_tokens,
        "n_text_state": 2 * p.dim,
        "n_vocab": vocab_size,
        "sot": tokens.start,
        "eot": END,
        "blank_id": END,
        "no_timestamps": tokens.no_timestamps,
        "no_speech": tokens.no_speech or END,
        "is_multilingual": int(bool(tokens.languages)),
        "sot_sequence": ",".join(map(str, opening)),
        "all_language_tokens": ",".join(map(str, tokens.languages.values())),
        "all_language_codes": ",".join(tokens.languages),
        **{task: tokens.tasks.get(task, END) for task in ("transcribe", "translate")},
    }
