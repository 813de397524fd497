"""`check_layer` passes every built-in layer, and catches each kind of fault."""

import inspect
import runpy
import types

import pytest
import tensorflow as tf

from asrkit import layers, testing
from asrkit.core import Layer, Padded, StagedLayer, StreamingLayer, weight
from asrkit.layers import BiLstm, Chunks, Conformer, EBranchformer, Wav2Vec2, Wav2Vec2Layout
from support.corpora import ROOT
from support.random_models import with_random_weights


def conformer(**changes):
    return Conformer.Params(dim=8, num_blocks=1, num_heads=2, kernel_size=5).Set(**changes)


def e_branchformer(**changes):
    p = EBranchformer.Params(dim=8, num_blocks=1, num_heads=2, kernel_size=5, merge_kernel_size=2)
    return p.Set(**changes)


def wav2vec2(**changes):
    layout = Wav2Vec2Layout.Params(channels=(6, 6), widths=(4, 3), strides=(2, 2), dim=8)
    layout.Set(num_blocks=1, num_heads=2, feed_forward_dim=12, kernel_size=4, position_groups=2)
    return Wav2Vec2.Params(layout=layout.Set(**changes))


BUILT_IN = [
    conformer(kernel_size=4, convolution_first=True, attention_reach=1, recompute=True),
    conformer(subsampling=8, depthwise_subsampling=True, residual_convolutions=2, num_blocks=0),
    conformer(chunks=Chunks.Params(size=2, history=3), num_blocks=2),
    conformer(chunks=Chunks.Params(size=1, history=0), kernel_size=1, residual_convolutions=2),
    conformer(chunks=Chunks.Params(size=3), attention_reach=2, convolution_first=True),
    conformer(
        chunks=Chunks.Params(size=2), subsampling=8, depthwise_subsampling=True, num_blocks=0
    ),
    e_branchformer(num_blocks=2),
    e_branchformer(chunks=Chunks.Params(size=2, history=3)),
    BiLstm.Params(dim=5, num_blocks=2, subsampling_channels=4),
    wav2vec2().Set(time_mask_share=0),
    wav2vec2(blocks="norm_before", convolution_norm="layer", num_blocks=2),
    wav2vec2(blocks="conformer", convolution_norm="layer", activation="swish"),
    layers.FastConformer.Params(
        layout=layers.FastConformerLayout.Params(
            dim=8, num_blocks=1, num_heads=2, feed_forward_dim=12, subsampling_channels=4
        )
    ),
    layers.WhisperEncoder.Params(
        dim=8, num_blocks=1, num_heads=2, feed_forward_dim=12, window_frames=48
    ),
]


@pytest.fixture(autouse=True)
def _seeded():
    tf.random.set_seed(0)


@pytest.mark.parametrize("p", BUILT_IN, ids=lambda p: p.cls.__name__)
def test_a_built_in_layer_keeps_the_contract(p):
    if p.cls is Wav2Vec2:  # Eight samples make the first frame.
        testing.check_layer(with_random_weights(p.Instantiate(1)), (60, 8, 7, 0))
    else:
        testing.check_layer(with_random_weights(p.Instantiate(11)))


def test_every_built_in_layer_is_in_that_list():
    classes = [each for each in vars(layers).values() if inspect.isclass(each)]
    assert {each for each in classes if issubclass(each, Layer)} == {p.cls for p in BUILT_IN}


@pytest.mark.parametrize(
    ("file", "name"),
    [("first_word/first_word/layer.py", "Dilated"), ("streaming_encoder.py", "CausalConvolutions")],
)
def test_the_examples_keep_the_contract(file, name, monkeypatch):
    monkeypatch.setattr("asrkit.registry.RegisterSingleTaskModel", lambda recipe: recipe)
    cls = runpy.run_path(ROOT / "examples" / file)[name]
    testing.check_layer(cls.Params(dim=4).Instantiate(3))


def layer_of(function, **attributes):
    """Returns a layer that gives `function(layer, values, seed)`, with attributes from makers."""

    class Faulty(Layer):
        def __init__(self, p, input_dim):
            super().__init__(p, input_dim)
            for name, make in attributes.items():
                setattr(self, name, make())

        def __call__(self, x, seed=None):
            return Padded(function(self, x.zeroed(), seed), x.lengths)

    return Faulty.Params().Instantiate(3)


def gain():
    return weight([3], fill=1)


def times(x, variable):
    return x * tf.cast(variable, x.dtype)


def lazy(self, x, seed):
    if not hasattr(self, "gain"):
        self.gain = gain()
    return times(x, self.gain)


def closure():
    variable = gain()
    return lambda x: times(x, variable)


def noise(x):
    return tf.random.uniform([], dtype=x.dtype)


@pytest.mark.parametrize(
    ("message", "function", "attributes"),
    [
        ("depends on the padding", lambda _, x, seed: x - tf.reduce_mean(x, 1, True), {}),
        ("output_dim is wrong", lambda _, x, seed: x[..., :2], {}),
        ("without a seed differ", lambda _, x, seed: x + noise(x), {}),
        ("with the same seed differ", lambda _, x, seed: x + noise(x) if seed else x, {}),
        ("no gradient reaches gain", lambda _, x, seed: x, {"gain": gain}),
        ("no gradient reaches gain", lambda s, x, seed: x if seed else x * s.gain, {"gain": gain}),
        ("that of gain", lambda s, x, seed: x / x * s.gain, {"gain": gain}),
        ("fails on bfloat16", lambda s, x, seed: x * s.gain, {"gain": gain}),
        ("in float16, an output or a gradient is not", lambda _, x, seed: x * 300 * 300, {}),
        ("in bfloat16, the output is far", lambda _, x, seed: (x + 256) - 256, {}),
        ("made after __init__", lazy, {}),
        ("made after __init__", lambda _, x, seed: times(x, gain()), {}),
        ("does not find a variable", lambda s, x, seed: s.apply(x), {"apply": closure}),
        (
            "does not find a variable",
            lambda s, x, seed: times(x, s.box.gain),
            {"box": lambda: types.SimpleNamespace(gain=gain())},
        ),
        (
            "does not find a variable",
            lambda s, x, seed: times(x, next(iter(s.gains)).deref()),
            {"gains": lambda: {gain().ref()}},
        ),
        (
            "is a Keras Dense",
            lambda s, x, _: s.dense(x),
            {"dense": lambda: tf.keras.layers.Dense(3)},
        ),
    ],
)
def test_a_faulty_layer_is_caught(message, function, attributes):
    with pytest.raises(AssertionError, match=message):
        testing.check_layer(layer_of(function, **attributes))


def test_a_lazy_variable_is_caught_after_the_first_call_too():
    layer = layer_of(lazy)
    layer(testing.random_padded([2], 3))
    with pytest.raises(AssertionError, match=r"made after __init__ \(gain\)"):
        testing.check_layer(layer)


def test_a_weight_that_only_some_training_steps_use_passes():
    def sometimes(self, x, seed):
        return times(x, self.gain) if seed and seed.step == 3 else x

    testing.check_layer(layer_of(sometimes, gain=gain))


def test_a_layer_for_float32_alone_can_say_so():
    testing.check_layer(layer_of(lambda s, x, seed: x * s.gain, gain=gain), dtypes=())


@pytest.mark.parametrize(
    ("message", "reports"),
    [
        ("reported the frames of 1 blocks", lambda x: [x]),
        ("no gradient flows back", lambda x: [tf.stop_gradient(x), x]),
        ("have a width of 2", lambda x: [x[..., :2], x]),
        ("reaches the frames of block 1", lambda x: [x + tf.reduce_sum(x), x]),
    ],
)
def test_faulty_stages_are_caught(message, reports):
    class Faulty(StagedLayer):
        stage_count = 2

        def __call__(self, x, seed=None):
            for values in reports(x.values):
                self.report_stage(Padded(values, x.lengths))
            return x

    with pytest.raises(AssertionError, match=message):
        testing.check_layer(Faulty.Params().Instantiate(3))


class Delay(StreamingLayer):
    """Gives each frame one frame late. Its subclasses each get the next state wrong."""

    step_frames = 2

    def initial_state(self, batch):
        return tf.zeros([batch, 1, self.input_dim])

    def step(self, x, state, seed=None):
        joined, past = layers.prepend_past(state, x)
        return Padded(joined.values[:, :-1], x.lengths), self.next_state(joined, past)

    def next_state(self, joined, past):
        return past


@pytest.mark.parametrize(
    ("message", "next_state"),
    [
        ("\nchunks give other frames", lambda joined, past: 0 * past),
        ("streams of other ages", lambda joined, past: joined.values[:, -1:]),
        ("changes the state's shapes", lambda joined, past: joined.values),
        ("to .*bfloat16", lambda joined, past: tf.cast(past, joined.values.dtype)),
    ],
)
def test_faulty_streaming_is_caught(message, next_state):
    layer = Delay.Params().Instantiate(3)
    testing.check_layer(layer)
    layer.next_state = next_state
    with pytest.raises(AssertionError, match=message):
        testing.check_layer(layer)


def test_a_state_that_rows_share_is_caught():
    class Shared(Delay):
        def initial_state(self, batch):
            return tf.zeros([])

        def step(self, x, state, seed=None):
            return x, state

    with pytest.raises(AssertionError, match=r"must be \[batch, ...\]"):
        testing.check_layer(Shared.Params().Instantiate(3))
