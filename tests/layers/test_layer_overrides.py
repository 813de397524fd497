"""What a subclass of an encoder overrides or holds is honoured, or refused."""

import numpy as np
import pytest
import tensorflow as tf

from asrkit import UserError, testing
from asrkit.core import Layer, Padded, Seed, StreamingLayer, named_weights, stages_of
from asrkit.core._graphs import compiled
from asrkit.core._layer import require_stages, require_streaming, set_chunk_ms
from asrkit.layers import BiLstm, Chunks, Conformer, EBranchformer, Linear
from asrkit.tasks.asr import AsrTask, CtcHead
from asrkit.tasks.asr._stepper import EncoderStepper

X, SEED = testing.random_padded([16, 9], 4), Seed([0, 1])


def small(cls, num_blocks=1):
    chunks = Chunks.Params(size=1, training_sizes=(1,), history=2)
    return cls.Params(dim=4, num_blocks=num_blocks, num_heads=1, kernel_size=2, chunks=chunks)


def doubled(x):
    return Padded(2 * x.values, x.lengths)


class InCall(Conformer):
    def __call__(self, x, seed=None):
        return doubled(super().__call__(x, seed))


class InStep(Conformer):
    def step(self, x, state, seed=None):
        y, state = super().step(x, state, seed)
        return doubled(y), state


class InBoth(InStep):
    def __call__(self, x, seed=None):
        return doubled(Conformer.step(self, x, self.initial_state(tf.size(x.lengths)), seed)[0])

    def step(self, x, state, seed=None):
        return super().step(x, state, seed)


class TwiceOver(InCall, InStep):
    def step(self, x, state, seed=None):
        return super().step(x, state, seed)


class InTrainingOnly(Conformer):
    def __call__(self, x, seed=None):
        return super().__call__(doubled(x) if seed else x, seed)


class OnRareInputs(Conformer):
    def __call__(self, x, seed=None):
        return super().__call__(Padded(tf.minimum(x.values, 50.0), x.lengths), seed)


class OwnMembers(Conformer):
    """Is older than StreamingLayer, and uses two of its names for other things."""

    def __init__(self, p, input_dim):
        super().__init__(p, input_dim)
        self.step = 3

    def initial_state(self):
        raise AssertionError("this method is not asrkit's to call")


def with_plain_twin(cls, num_blocks=1):
    """Returns an encoder of this class, and a Conformer with the same weights."""
    ours, plain = (small(each, num_blocks).Instantiate(4) for each in (cls, Conformer))
    for name, variable in named_weights(plain).items():
        named_weights(ours)[name].assign(variable)
    return ours, plain


@pytest.mark.parametrize("cls", [InCall, InStep, InBoth])
def test_an_override_holds_in_training_with_and_without_stages(cls):
    ours, plain = with_plain_twin(cls, num_blocks=2)
    expected = 2 * plain(X, SEED).zeroed()
    np.testing.assert_array_equal(ours(X, SEED).zeroed(), expected)
    _, inner, last = stages_of(ours, X, SEED)
    np.testing.assert_array_equal(last.zeroed(), expected)
    del plain.blocks[1]
    np.testing.assert_array_equal(inner.zeroed(), plain(X, SEED).zeroed())


@pytest.mark.parametrize("cls", [InStep, InBoth, InTrainingOnly])
def test_it_streams_if_stepping_gives_what_calling_gives(cls):
    encoder = small(cls, num_blocks=0).Instantiate(4)
    assert require_streaming(encoder) is encoder


@pytest.mark.parametrize("cls", [InCall, TwiceOver, OnRareInputs])
def test_it_is_told_to_override_step_if_not(cls):
    with pytest.raises(UserError, match=r"overrides __call__.* Override `step` instead"):
        require_streaming(small(cls, num_blocks=0).Instantiate(4))


def test_older_members_with_the_contracts_names_are_left_alone():
    ours, plain = with_plain_twin(OwnMembers)
    np.testing.assert_array_equal(ours(X).zeroed(), plain(X).zeroed())
    with pytest.raises(UserError, match="a member `initial_state` of its own"):
        require_streaming(ours)


def test_stages_that_no_loss_can_use_are_refused():
    class Traced(Conformer):
        def __call__(self, x, seed=None):
            return tf.function(super().__call__, autograph=False)(x)

    class Plain(Layer):
        def __call__(self, x, seed=None):
            return x

    with pytest.raises(UserError, match=r"inside a tf\.function"):
        stages_of(small(Traced, num_blocks=2).Instantiate(4), X)
    with pytest.raises(UserError, match="Make it a StagedLayer"):
        require_stages(Plain.Params().Instantiate(4), [1])
    with pytest.raises(UserError, match="has 2, which needs a BiLstm with more blocks"):
        require_stages(BiLstm.Params(dim=2, num_blocks=2).Instantiate(4), [1, 2])


def test_training_in_chunks_runs_the_attention_kernel_and_not_the_plain_form():
    encoder = small(InStep).Instantiate(4)
    spec = Padded(tf.TensorSpec([None, None, 4]), tf.TensorSpec([None], tf.int32))
    graph = compiled(lambda x: encoder(x, SEED), spec).get_concrete_function().graph
    ops = {op.type for op in graph.get_operations()}
    assert ops & {"AsrkitAttention", "Softmax"} == {"AsrkitAttention"}


def test_recomputing_changes_no_state():
    encoder = small(Conformer).Set(recompute=True, dropout=0).Instantiate(4)
    trained, evaluated = (
        encoder.step(X, encoder.initial_state(2), each)[1] for each in (SEED, None)
    )
    tf.nest.map_structure(np.testing.assert_array_equal, trained, evaluated)


@pytest.mark.parametrize("cls", [Conformer, EBranchformer])
def test_chunk_ms_becomes_the_chunks_size(cls):
    set_chunk_ms(p := small(cls), 120, 0.01)
    assert p.chunks.size == 3
    for wrong in (100, 0, -40, "40", float("nan"), 1e9):
        with pytest.raises(UserError, match="chunk_ms must be a multiple of 40, but is"):
            set_chunk_ms(p, wrong, 0.01)
    assert p.chunks.size == 3
    with pytest.raises(UserError, match=r"trained with task\.encoder\.chunks"):
        set_chunk_ms(cls.Params(), 120, 0.01)


class Counting(StreamingLayer):
    """Adds to each frame its number, counted from 5."""

    step_frames = 2

    def initial_state(self, batch):
        return {"count": tf.fill([batch], 5), "nothing": None}

    def step(self, x, state, seed=None):
        numbers = state["count"][:, None] + tf.range(tf.shape(x.values)[1])
        values = x.values + tf.cast(numbers, x.values.dtype)[..., None]
        return Padded(values, x.lengths), state | {"count": state["count"] + x.lengths}


def test_a_layer_with_fixed_chunks_refuses_chunk_ms():
    with pytest.raises(UserError, match="a Counting has chunks of a fixed length"):
        set_chunk_ms(Counting.Params(), 40, 0.01)


def test_a_graphs_state_of_zeros_stands_for_any_initial_state():
    encoder, head = Counting.Params().Instantiate(4), CtcHead.Params().Instantiate(4, 3)
    stepper, scores = EncoderStepper(encoder, head), []
    state = [tf.zeros(shape) for shape in stepper.shapes]
    for chunk in tf.split(X.values[:1], 4, 1):
        prediction, state = stepper.step(Padded(chunk, tf.constant([4])), state)
        scores.append(prediction.scores.values[0])
    expected = tf.nn.log_softmax(head.output(X.values[0] + np.arange(5, 21)[:, None]))
    np.testing.assert_allclose(np.concatenate(scores), expected, atol=1e-5)


def built(layer):
    layer.build([None, None, 4])
    return layer


def holding(value):
    """Returns a task with `value` deep inside its head."""
    task = AsrTask.Params(encoder=small(Conformer, num_blocks=0)).Instantiate(4, 3)
    task.heads["ctc"].output.extra = {"a": [Linear(1, 1), value]}
    return task


class OwnKerasLayer(tf.keras.layers.Layer):
    def __init__(self, inner):
        super().__init__()
        self.inner = [inner]


@pytest.mark.parametrize(
    "make",
    [
        lambda keras: keras.layers.Dense(2),
        lambda keras: built(keras.layers.Dense(2)),
        lambda keras: keras.layers.BatchNormalization(trainable=False),
        lambda keras: keras.layers.Bidirectional(keras.layers.GRU(2)),
        lambda keras: keras.layers.MultiHeadAttention(1, 2),
        lambda keras: keras.Sequential([keras.layers.Conv1D(2, 2)]),
        lambda keras: {keras.layers.PReLU()},
        lambda keras: keras.Variable(np.zeros(2, "f4")),
        lambda keras: OwnKerasLayer(keras.layers.Dense(2)),
        lambda keras: keras.layers.LSTM(2),
        lambda keras: keras.layers.TimeDistributed(keras.layers.Dense(2)),
    ],
)
def test_keras_weights_that_would_be_lost_are_refused(make):
    with pytest.raises(UserError, match=r"heads\.ctc\.output\.extra\.a\.1 is a Keras \w+, whose"):
        named_weights(holding(make(tf.keras)))


def test_keras_layers_that_lose_nothing_are_welcome():
    keras, dense = tf.keras.layers, built(tf.keras.layers.Dense(2))
    weightless = [keras.ReLU(), keras.Reshape([-1]), keras.MaxPooling1D(2), keras.Dropout(0.1)]
    weightless += [OwnKerasLayer(keras.Add()), keras.Lambda(abs)]
    weights = named_weights(holding([dense, [w.value for w in dense.weights], weightless]))
    assert weights["heads.ctc.output.extra.a.1.1.0"] is dense.kernel.value
