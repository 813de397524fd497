"""The check that every layer should pass, and the inputs that it uses."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from asrkit.core import (
    Layer,
    Padded,
    Seed,
    SplitLayer,
    StagedLayer,
    StreamingLayer,
    named_weights,
    stages_of,
)
from asrkit.core._layer import require_streaming, step_frames_of
from asrkit.core._optimization_contract import is_finite
from asrkit.testing._assertions import as_assertion, require, valid_frames

_TRAINING_STEPS = 8  # A weight that only some seeds use has this many chances to get a gradient.
# For each of three streams in one batch, the chunks that it gets in each step, over and over.
_SCHEDULES = ((1, 2, 3), (0, 0, 1, 3, 4), (2, 0, 4))


def random_padded(lengths: Sequence[int], dim: int, seed: int = 0) -> Padded:
    """Returns normal random values, [len(lengths), max(lengths), dim], in the padding too."""
    values = np.random.default_rng(seed).normal(size=[len(lengths), max(lengths), dim])
    return Padded(tf.constant(values, tf.float32), tf.constant(lengths, tf.int32))


def pad_with_nan(x: Padded, extra_frames: int = 0) -> Padded:
    """Returns the same sequences, with NaN in the padding and `extra_frames` more of it."""
    values = np.pad(x.values, [(0, 0), (0, extra_frames)] + [(0, 0)] * (len(x.values.shape) - 2))
    for row, length in enumerate(np.asarray(x.lengths)):
        values[row, length:] = np.nan
    return Padded(tf.constant(values), x.lengths)


def check_layer(
    layer: Layer,
    lengths: Sequence[int] = (23, 12, 5, 1, 0),
    *,
    dtypes: Sequence[tf.DType] = (tf.bfloat16, tf.float16),
) -> None:
    """Raises AssertionError unless a layer keeps its contract on random rows of these lengths.

    It checks the weights, sizes, padding, seeds and gradients, the float types in `dtypes`, and
    the stages and streaming of a layer that has them. docs/layers.md has the list.
    """
    x = pad_with_nan(random_padded(lengths, layer.input_dim), extra_frames=3)
    with as_assertion():
        _check_weights(layer, x)
        _check_seeds(layer, x)
        expected = _check_sizes_and_padding(layer, x)
        _check_gradients(layer, x)
        for dtype in dtypes:
            _check_dtype(layer, x, expected, dtype)
        if isinstance(layer, StagedLayer):
            _check_stages(layer, x)
        if isinstance(layer, SplitLayer):
            _check_splits(layer, x, expected)
        if step_frames_of(layer):
            _check_streaming(require_streaming(layer), max(lengths), dtypes)


def _check_weights(layer: Layer, x: Padded) -> None:
    """Checks that the layer reads no trainable variable that a run would not train and save."""
    # A layer that has been called before already holds what its first call made.
    try:
        at_first = named_weights(layer.p.Instantiate(layer.input_dim))
    except (AttributeError, TypeError):  # Its Params are not all that it was made from.
        at_first = named_weights(layer)
    made: list[tf.Variable] = []

    def record(create: Any, **arguments: Any) -> tf.Variable:
        made.append(create(**arguments))
        return made[-1]

    with tf.variable_creator_scope(record), tf.GradientTape() as tape:
        layer(x)
        layer(x, _seed(1))
    weights = named_weights(layer)
    if made or (late := sorted(weights.keys() - at_first.keys())):
        which = f"one of shape {made[0].shape}" if made else ", ".join(late)
        raise AssertionError(
            f"a variable is made after __init__ ({which}), so a run would neither train nor save it"
        )
    listed = {id(each) for each in weights.values()}
    for variable in (each for each in tape.watched_variables() if id(each) not in listed):
        raise AssertionError(
            f"named_weights does not find a variable of shape {variable.shape} that the layer "
            "reads, so a run would neither train nor save it. Keep it in an attribute, a "
            "tf.Module, a list or a dict, and not only in a set, a closure or a plain object."
        )


def _check_seeds(layer: Layer, x: Padded) -> None:
    for seed, when in ((None, "without a seed"), (_seed(1), "with the same seed")):
        first, second = (layer(x, seed).zeroed() for _ in range(2))
        require(
            first.shape == second.shape and np.allclose(first, second, atol=1e-6, equal_nan=True),
            f"two calls {when} differ. Draw random numbers only if there is a seed, from "
            "tf.random.stateless_* with seed.tensor, and keep no state between calls.",
        )


def _check_sizes_and_padding(layer: Layer, x: Padded) -> Padded:
    """Checks that each row gives the same alone as in the batch, and returns the batch's output."""
    together, lengths = layer(x), np.asarray(x.lengths)
    np.testing.assert_equal(together.values.shape[-1], layer.output_dim, "output_dim is wrong")
    np.testing.assert_array_equal(
        together.lengths, layer.output_lengths(lengths), "output_lengths is wrong"
    )
    for row, length in enumerate(lengths):
        alone = layer(Padded(x.values[row : row + 1, :length], x.lengths[row : row + 1]))
        _require_close(
            valid_frames(together, row),
            alone.values[0, : together.lengths[row]],
            f"a sequence of length {length} depends on the padding or on the other rows",
        )
    return together


def _check_gradients(layer: Layer, x: Padded) -> None:
    """Checks that gradients are finite, and that training gives one to every trainable weight."""
    unreached = {name for name, each in named_weights(layer).items() if each.trainable}
    for step in range(_TRAINING_STEPS + 1):
        _, gradients = _output_and_gradients(layer, x, _seed(step) if step else None)
        for name, gradient in gradients.items():
            require(is_finite(gradient), f"NaN in the padding reaches a gradient, that of {name}")
        if step and not (unreached := unreached - gradients.keys()):
            return
    raise AssertionError(
        f"no gradient reaches {', '.join(sorted(unreached))} in training. If that is meant, make "
        "it with trainable=False."
    )


def _check_dtype(layer: Layer, x: Padded, expected: Padded, dtype: tf.DType) -> None:
    """Checks that the layer trains on a 16-bit input, and gives about what float32 gives."""
    narrow = Padded(tf.cast(x.values, dtype), x.lengths)
    try:
        found = tf.cast(layer(narrow).zeroed(), tf.float32)
        output, gradients = _output_and_gradients(layer, narrow, _seed(1))
    except (TypeError, ValueError, tf.errors.OpError) as error:
        raise AssertionError(
            f"the layer fails on {dtype.name}. Cast weights and constants to the input's type."
        ) from error
    require(
        all(map(is_finite, [found, output.zeroed(), *gradients.values()])),
        f"in {dtype.name}, an output or a gradient is not finite",
    )
    # Without its padding, which may be of another length.
    pairs = [
        (found[row, :size], expected.values[row, :size]) for row, size in enumerate(expected[1])
    ]
    ours, exact = (np.concatenate(each) for each in zip(*pairs, strict=True))
    require(
        np.linalg.norm(ours - exact) <= 0.25 * np.linalg.norm(exact),
        f"in {dtype.name}, the output is far from that in float32",
    )


def _check_stages(layer: StagedLayer, x: Padded) -> None:
    """Checks that each block reports frames that a loss can train on."""
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(x.values)
        stages = [each.zeroed() for each in stages_of(layer, x, _seed(1))[1:-1]]
    sources = [x.values, *layer.trainable_variables]
    for number, frames in enumerate(stages, 1):
        require(is_finite(frames), f"NaN in the padding reaches the frames of block {number}")
        require(
            any(each is not None for each in tape.gradient(frames, sources)),
            f"no gradient flows back from the reported frames of block {number}",
        )


def _check_splits(layer: SplitLayer, x: Padded, expected: Padded) -> None:
    """Checks that the blocks give the same apart, and that `parts_below` has their weights."""
    for block in range(1, layer.stage_count + 1):
        with tf.GradientTape() as tape:
            frames = layer.run_blocks(x, range(block))
        listed = {id(w) for part in layer.parts_below(block) for w in named_weights(part).values()}
        require(
            listed.issuperset(map(id, tape.watched_variables())),
            f"the first {block} blocks read a weight that is not in parts_below({block})",
        )
        np.testing.assert_array_equal(
            frames.lengths, expected.lengths, "the blocks' frames must have the output's lengths"
        )
        if upper := range(block, layer.stage_count):
            frames = layer.run_blocks(frames, upper)
        _require_close(
            frames.zeroed(), expected.zeroed(), f"the output differs when split at block {block}"
        )


def _check_streaming(layer: StreamingLayer, longest: int, dtypes: Sequence[tf.DType]) -> None:
    """Checks that chunks give the whole's frames, alone and beside streams of other ages."""
    size = layer.step_frames or 1
    whole_chunks = max(longest // size, 7) * size
    lengths = [whole_chunks + (size + 1) // 2, whole_chunks, whole_chunks - size - 1]
    x = random_padded(lengths, layer.input_dim)
    whole, rows = layer(x), [valid_frames(x, row) for row in range(len(lengths))]
    (alone,) = _stream(layer, rows[:1], _SCHEDULES[:1])
    _require_close(alone, valid_frames(whole, 0), "chunks give other frames than the whole")
    for row, frames in enumerate(_stream(layer, rows, _SCHEDULES)):
        _require_close(
            frames,
            valid_frames(whole, row),
            "in a batch with streams of other ages, chunks give other frames than the whole. "
            "Each row needs its own state, and one of length 0 must keep it",
        )
    for dtype in dtypes:
        _stream(layer, [rows[0][: 2 * size].astype(dtype.as_numpy_dtype)], [(1,)])


def _stream(
    layer: StreamingLayer, rows: Sequence[NDArray[Any]], schedules: Sequence[Sequence[int]]
) -> list[NDArray[Any]]:
    """Steps through the rows in one batch, checks each state's form, and returns their frames."""
    size, state = layer.step_frames or 1, layer.initial_state(len(rows))
    form = _form_of(state)
    require(
        all(shape[:1] == [len(rows)] for shape, _ in form),
        f"each tensor of the state must be [batch, ...], but for {len(rows)} rows they are {form}",
    )
    outputs: list[list[NDArray[Any]]] = [[] for _ in rows]
    for counts in zip(*map(itertools.cycle, schedules), strict=False):
        if not any(map(len, rows)):
            break
        chunks = [row[: count * size] for row, count in zip(rows, counts, strict=True)]
        rows = [row[len(chunk) :] for row, chunk in zip(rows, chunks, strict=True)]
        lengths = [len(chunk) for chunk in chunks]
        values = np.full([len(rows), max(*lengths, size), layer.input_dim], np.nan, rows[0].dtype)
        for number, chunk in enumerate(chunks):
            values[number, : len(chunk)] = chunk
        encoded, state = layer.step(Padded(tf.constant(values), tf.constant(lengths)), state, None)
        require(
            _form_of(state) == form,
            f"a step changes the state's shapes or types, from {form} to {_form_of(state)}",
        )
        for number, output in enumerate(outputs):
            output.append(valid_frames(encoded, number))
    return [np.concatenate(each) for each in outputs]


def _form_of(state: Any) -> list[tuple[list[int], str]]:
    """Returns the shape and type of each tensor in a state."""
    tensors = [tf.convert_to_tensor(each) for each in tf.nest.flatten(state) if each is not None]
    return [(each.shape.as_list(), each.dtype.name) for each in tensors]


def _output_and_gradients(
    layer: Layer, x: Padded, seed: Seed | None
) -> tuple[Padded, dict[str, tf.Tensor]]:
    """Returns the output, and by name the gradient of each weight that its valid frames reach."""
    weights = {name: each for name, each in named_weights(layer).items() if each.trainable}
    with tf.GradientTape() as tape:
        output = layer(x, seed)
        squares = tf.square(tf.cast(output.zeroed(), tf.float32))
        loss = tf.reduce_sum(squares) / max(squares.shape.num_elements(), 1)
    gradients = tape.gradient(loss, weights)
    return output, {name: each for name, each in gradients.items() if each is not None}


def _seed(step: int) -> Seed:
    return Seed(tf.constant([0, step]))


def _require_close(found: Any, expected: Any, message: str) -> None:
    np.testing.assert_allclose(found, expected, atol=1e-4, equal_nan=False, err_msg=message)
