"""A model as one graph of plain ops, from a waveform to text. docs/export.md has its interface."""

import json
import math
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from asrkit._base.errors import UserError
from asrkit._searching.spotting import KeywordSpotter
from asrkit._store.model import Model
from asrkit.core import Padded, PhoneVocabulary, Prediction, Stepper
from asrkit.core._padded import one_row
from asrkit.core._spelling import find_respelling
from asrkit.core._task import prediction_of, stepper_of
from asrkit.inference._runtimes import VERSION
from asrkit.ops._library import plain_forms

_SPACE = ord(" ")
_NO_BYTE = -1  # Pads the spellings of the tokens to one length.


class Graph:
    """A model traced for export. `function` has the `signature`, and `traced` is its graph."""

    def __init__(self, model: Model, hides_kernels: bool) -> None:
        """`hides_kernels` keeps TFLite's converter from rounding the strided convolutions."""
        if isinstance(model.vocabulary, PhoneVocabulary):
            raise UserError(
                "a graph cannot find words through a lexicon. Use --format=onnx or bundle."
            )
        if respelling := find_respelling(model.vocabulary):
            raise UserError(
                "a graph spells each token by its token_bytes, but this tokenizer's decode writes "
                f"{respelling[0]!r} as {respelling[1]!r}. Make them agree, or use --format=bundle."
            )
        if model.vocabulary.may_respell:
            raise UserError(
                "a graph spells each token by its token_bytes, and would skip this tokenizer's "
                "decode. Override token_bytes instead, or use --format=bundle."
            )
        self._model, self._extractor, self._hides_kernels = model, model.extractor, hides_kernels
        self.variables = list(model.weights.values())
        self._about = about_of(model)
        self.signature = [tf.TensorSpec([None], name="samples")]
        self._stepper = stepper_of(model.task) if self._features_can_stream() else None
        if self._stepper:
            length, step = self._extractor.framing()
            self._buffer_size = (self._stepper.chunk - 1) * step + max(length, step)
            self._shapes = [[], [self._buffer_size], *self._stepper.shapes]
            self.signature += [
                tf.TensorSpec([sum(map(math.prod, self._shapes))], name="state"),
                tf.TensorSpec([1], tf.int32, name="last"),
            ]
        self.function = tf.function(self._outputs, self.signature, autograph=False)
        self.traced = self.function.get_concrete_function()

    def _features_can_stream(self) -> bool:
        try:
            return bool(self._extractor.framing())
        except UserError:
            return False

    def _outputs(self, *inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        with plain_forms(self._hides_kernels):
            return self.compute(*inputs)

    def compute(self, *inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        """Returns the outputs in the order of their names, in whatever forms the caller has set."""
        outputs = {"about": tf.constant(self._about)}
        if self._stepper:
            prediction, outputs["next_state"] = self._step(self._stepper, *inputs)
            text = self._spelled(prediction.tokens)
        else:
            prediction = prediction_of(self._model.task, self._extractor(one_row(*inputs)))
            text = _single_spaced(self._spelled(prediction.tokens))
        # No output is ever empty, because LiteRT's Python refuses to return one that is.
        if prediction.scores is not None:
            outputs |= {"scores": prediction.scores.values[0], "frames": prediction.scores.lengths}
        outputs["text"] = tf.cast(tf.pad(text[1:-1], [[0, 1]]), tf.uint8)
        return dict(sorted(outputs.items()))

    def _step(
        self, stepper: Stepper, samples: tf.Tensor, state: tf.Tensor, last: tf.Tensor
    ) -> tuple[Prediction, tf.Tensor]:
        """Runs the whole chunks that have arrived, and returns their prediction and the next state.

        The state is the number of samples that wait for a chunk, those samples, and the model's.
        """
        parts = tf.split(state, list(map(math.prod, self._shapes)))
        count, waiting, *old = map(tf.reshape, parts, self._shapes)
        audio = tf.concat([waiting[: tf.cast(count, tf.int32)], samples], 0)
        total, is_last, (length, step) = tf.shape(audio)[0], last[0] > 0, self._extractor.framing()
        audio = tf.pad(audio, [[0, self._buffer_size]])  # So that no tensor is empty.
        features = self._extractor(Padded(tf.expand_dims(audio, 0), tf.stack([total])))
        chunks = tf.maximum(total - max(length, step) + step, 0) // (step * stepper.chunk)
        ready = tf.where(is_last, features.lengths[0], chunks * stepper.chunk)
        some = Padded(features.values[:, : tf.maximum(ready, 1)], tf.stack([ready]))
        prediction, new = stepper.step(some, old)
        used = tf.minimum(ready * step, total)
        rest = [tf.cast(total - used, tf.float32), audio[used : used + self._buffer_size]]
        model_state = tf.where(ready > 0, _flat(new), _flat(old))
        state = tf.where(is_last, 0.0, _flat([*rest, model_state]))
        return prediction, tf.reshape(state, [sum(map(math.prod, self._shapes))])

    def _spelled(self, tokens: tf.Tensor) -> tf.Tensor:
        """Returns the tokens' UTF-8 bytes as int32, with a space at each end."""
        spellings = self._model.vocabulary.token_bytes()
        table = np.full([len(spellings), max(map(len, spellings))], _NO_BYTE, np.int32)
        for id, spelling in enumerate(spellings[1:], 1):
            table[id, : len(spelling)] = list(spelling)
        codes = tf.concat([[_SPACE], tf.reshape(tf.gather(table, tokens), [-1]), [_SPACE]], 0)
        return tf.boolean_mask(codes, codes != _NO_BYTE)


def about_of(model: Model) -> NDArray[np.uint8]:
    """Returns a graph's output `about`."""
    transcriber = model.audio_decoder.transcriber
    about = {
        "version": VERSION,
        "sample_rate": model.input.sample_rate,
        "window_seconds": transcriber.window_seconds,
        "tokens": list(model.input.vocabulary),
    }
    if isinstance(transcriber, KeywordSpotter):
        about["sliding"] = transcriber.sliding._asdict()
    return np.frombuffer(json.dumps(about).encode(), np.uint8)


def _single_spaced(codes: tf.Tensor) -> tf.Tensor:
    """Drops each space that follows another."""
    before = tf.concat([[0], codes[:-1]], 0)
    return tf.boolean_mask(codes, (codes != _SPACE) | (before != _SPACE))


def _flat(tensors: list[Any]) -> tf.Tensor:
    """Returns the values of these tensors as one vector."""
    return tf.concat(
        [tf.reshape(each, [-1]) for each in tensors if each.shape.num_elements() != 0], 0
    )
