"""A transducer's recurrent predictor (Graves 2012)."""

import tensorflow as tf

from asrkit.core import Seed, fold, weight
from asrkit.layers import Linear, dropout, lstm_outputs, lstm_step


class LstmPredictor(tf.Module):
    """An embedding, LSTMs and a projection, which sum up the tokens so far as [..., dim]."""

    def __init__(self, vocab_size: int, dim: int, num_layers: int, dropout_rate: float) -> None:
        super().__init__()
        self._dropout_rate = dropout_rate
        self.state_size = 2 * num_layers * dim
        self.embedding = weight([vocab_size, dim], fan_in=1)
        self.layers = [_Lstm(dim) for _ in range(num_layers)]
        self.output = Linear(dim, dim)

    def __call__(self, ids: tf.Tensor, seed: Seed | None = None) -> tf.Tensor:
        """Returns the prediction after each id of [batch, tokens], as [batch, tokens, dim]."""
        x = self._embedded(tf.transpose(ids))
        for number, layer in enumerate(self.layers):
            gates = layer.from_input(dropout(x, self._dropout_rate, fold(seed, number)))
            gates += tf.cast(layer.from_state.bias, gates.dtype)
            x = lstm_outputs(gates, layer.from_state.kernel, forget_bias=0)
        return self.output(tf.transpose(x, [1, 0, 2]))

    def step(self, ids: tf.Tensor, state: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Reads one id for each row, and returns the prediction, [batch, dim], and the next state.

        A state is [batch, state_size], each layer's output and cell, and starts as zeros.
        """
        x, old, new = self._embedded(ids), tf.split(state, 2 * len(self.layers), 1), []
        for layer, output, cell in zip(self.layers, old[::2], old[1::2], strict=True):
            x, cell = lstm_step(layer.from_input(x) + layer.from_state(output), cell, forget_bias=0)
            new += [x, cell]
        return self.output(x), tf.concat(new, 1)

    def _embedded(self, ids: tf.Tensor) -> tf.Tensor:
        table = tf.convert_to_tensor(self.embedding)  # No export can gather from a variable.
        return tf.gather(table, ids)


class _Lstm(tf.Module):
    """The weights of one LSTM, whose gates are in the order of `lstm_step`."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.from_input = Linear(dim, 4 * dim)
        self.from_state = Linear(dim, 4 * dim)
        self.from_state.bias.assign(tf.repeat([0.0, 1.0, 0.0, 0.0], dim))  # It starts remembering.
