"""The contracts of layers, and the functions through which tasks use them."""

import abc
import contextvars
import inspect
from collections.abc import Iterable
from typing import Any

import numpy as np
import tensorflow as tf

from asrkit._base.errors import UserError
from asrkit.core._features import features_spec
from asrkit.core._graphs import compiled
from asrkit.core._padded import Padded, one_row, require_padded
from asrkit.core._seed import Seed
from asrkit.hyperparams import Configurable

# While `stages_of` runs: the layer that it has called, and the frames reported so far.
_reports = contextvars.ContextVar[tuple[object, list[Padded]] | None]("reports", default=None)


class Layer(Configurable, tf.Module):
    """Maps sequences to sequences. No result may depend on the padding or on other rows."""

    def __init__(self, p: Any, input_dim: int) -> None:
        tf.Module.__init__(self)
        self.p = p
        self.input_dim = input_dim
        self.output_dim = input_dim

    @abc.abstractmethod
    def __call__(self, x: Padded, seed: Seed | None = None) -> Padded:
        """Maps [batch, time, input_dim] to [batch, time', output_dim]. Training gives a seed."""

    def output_lengths(self, lengths: Any) -> Any:
        """Returns the lengths that `__call__` gives, for a tensor or a NumPy array of lengths."""
        return lengths


class StreamingLayer(Layer):
    """A layer that gives the same frames whether its input comes whole or in chunks.

    Calling it takes one `step` from `initial_state`, so a subclass overrides `step` alone.
    """

    @property
    @abc.abstractmethod
    def step_frames(self) -> int | None:
        """The input frames in a chunk, or None if the layer's Params do not let it stream."""

    @abc.abstractmethod
    def initial_state(self, batch: tf.Tensor | int) -> Any:
        """Returns the state before the first chunk: a structure of tensors, [batch, ...] each.

        Every later state has the same structure, shapes and types, whatever the type of the
        input. Each row has its own state, so streams of different ages can share a batch.
        """

    @abc.abstractmethod
    def step(self, x: Padded, state: Any, seed: Seed | None = None) -> tuple[Padded, Any]:
        """Encodes the next chunks, [batch, time, input_dim], and returns the next state too.

        A row's length is a multiple of `step_frames`, except at the end of its stream. A row of
        length 0 keeps its state.
        """

    def __call__(self, x: Padded, seed: Seed | None = None) -> Padded:
        state = _contract_method(self, "initial_state", 1)(tf.size(x.lengths))
        encoded: Padded = _contract_method(self, "step", 2)(x, state, seed)[0]
        return encoded

    @classmethod
    def set_chunk_frames(cls, p: Any, frames: int) -> int:
        """Sets the chunk in `p` to the possible length nearest to `frames`, and returns that.

        Both count input frames. A layer that has no such key raises a UserError, as this does.
        """
        raise UserError(f"chunk_ms cannot be set: a {cls.__name__} has chunks of a fixed length")


class StagedLayer(Layer):
    """A stack of blocks that reports the frames after each, for losses on the inner blocks."""

    @property
    @abc.abstractmethod
    def stage_count(self) -> int:
        """The number of blocks, which is how often one call of the layer calls `report_stage`."""

    def report_stage(self, frames: Padded) -> None:
        """Hands a block's output, [batch, time', output_dim], to `stages_of` if that is running."""
        if (reports := _reports.get()) and reports[0] is self:
            reports[1].append(frames)


def is_collecting_stages() -> bool:
    """Returns whether `stages_of` is running."""
    return _reports.get() is not None


def output_of(layer: Layer, x: Padded, seed: Seed | None) -> Padded:
    """Calls a layer, and raises a UserError unless the frames are of the size that it states."""
    name = type(layer).__name__
    output = require_padded(layer(x, seed), f"{name}.__call__")
    shape = tf.TensorShape(output.values.shape)
    if shape.rank == 3 and shape[2] not in (None, layer.output_dim):
        raise UserError(
            f"a {name} gives frames of size {shape[2]}, but its output_dim is {layer.output_dim}. "
            "Set self.output_dim in its __init__."
        )
    return output


def require_stages(layer: Layer, blocks: Iterable[int]) -> None:
    """Raises a UserError unless the layer reports frames after each of these inner blocks."""
    name, deepest = type(layer).__name__, max(blocks, default=None)
    if deepest is None:
        return
    if not isinstance(layer, StagedLayer):
        raise UserError(
            f"task.intermediate_blocks needs the frames after each block, which a {name} does "
            "not report. Make it a StagedLayer."
        )
    if deepest >= layer.stage_count:
        raise UserError(
            f"task.intermediate_blocks has {deepest}, which needs a {name} with more blocks than "
            f"that, but it has {layer.stage_count}"
        )


def stages_of(layer: Layer, x: Padded, seed: Seed | None = None) -> list[Padded]:
    """Calls a StagedLayer once, and returns a list whose item n is the frames after n blocks.

    The first item is `x`, and the last is what the call returned, so an override is honoured.
    """
    name, reported = type(layer).__name__, list[Padded]()
    if not isinstance(layer, StagedLayer):
        raise UserError(f"a {name} does not report the frames after each block: see StagedLayer")
    token = _reports.set((layer, reported))
    try:
        output = output_of(layer, x, seed)
    finally:
        _reports.reset(token)
    if len(reported) != layer.stage_count:
        raise UserError(
            f"one call of a {name} reported the frames of {len(reported)} blocks, but its "
            f"stage_count is {layer.stage_count}. For a loss on inner blocks, it must run each "
            "block once, and pass its output to report_stage."
        )
    for frames in reported[:-1]:
        if getattr(frames.values, "graph", None) is not getattr(output.values, "graph", None):
            raise UserError(
                f"a {name} runs its blocks inside a tf.function, tf.cond or loop of its own, "
                "where a loss on inner blocks cannot reach them. Call them directly."
            )
        if frames.values.shape[-1] not in (None, layer.output_dim):
            raise UserError(
                f"the inner blocks of a {name} have a width of {frames.values.shape[-1]}, but its "
                f"output_dim is {layer.output_dim}, so one head cannot read both. Override "
                "report_stage to project them."
            )
    return [x, *reported[:-1], output]


def step_frames_of(layer: Layer) -> int | None:
    """Returns the input frames in a layer's chunk, or None if it reads whole utterances."""
    return layer.step_frames if isinstance(layer, StreamingLayer) else None


def require_streaming(layer: Layer) -> StreamingLayer:
    """Returns the layer if stepping gives what calling gives, and else raises a UserError."""
    name = type(layer).__name__
    if not isinstance(layer, StreamingLayer):
        raise UserError(
            f"this model cannot stream: its encoder, a {name}, looks at the whole utterance. "
            "Train one that is a StreamingLayer, such as a Conformer with "
            "task.encoder.chunks:Chunks."
        )
    if not layer.step_frames:
        raise UserError(
            "this model cannot stream: its encoder looks at the whole utterance. Train with "
            "task.encoder.chunks:Chunks, as the ConformerStreaming recipes do."
        )
    for method, arguments in (("initial_state", 1), ("step", 2)):
        if not _takes(getattr(layer, method), arguments):
            raise UserError(
                f"this model cannot stream: {name} has a member `{method}` of its own, which "
                "hides the method of StreamingLayer. Rename it."
            )
    caller, stepper = (_definer(layer, method) for method in ("__call__", "step"))
    if caller is StreamingLayer:
        return layer
    with tf.init_scope():
        if _call_adds_no_op(layer) or (issubclass(stepper, caller) and _steps_match_call(layer)):
            return layer
    raise UserError(
        f"this model cannot stream: {caller.__name__} overrides __call__, and a stream, which "
        "runs only `step`, would give other frames. Override `step` instead, and remove "
        "__call__: the inherited one runs `step`, so the change then holds everywhere."
    )


def set_chunk_ms(p: Any, chunk_ms: Any, frame_seconds: float) -> None:
    """Sets the chunk in an encoder's Params from milliseconds, or raises a UserError."""
    if not issubclass(p.cls, StreamingLayer):
        raise UserError("chunk_ms is for a model that was trained with task.encoder.chunks")
    frame_ms = 1000 * frame_seconds
    shortest_ms = p.cls.set_chunk_frames(p.Copy(), 1) * frame_ms
    is_length = isinstance(chunk_ms, int | float) and 0 < chunk_ms < 1e7
    frames = max(round(chunk_ms / frame_ms), 1) if is_length else 1
    if not is_length or abs(p.cls.set_chunk_frames(p.Copy(), frames) * frame_ms - chunk_ms) > 0.5:
        raise UserError(f"chunk_ms must be a multiple of {shortest_ms:g}, but is {chunk_ms!r}")
    p.cls.set_chunk_frames(p, frames)


def _contract_method(layer: StreamingLayer, name: str, arguments: int) -> Any:
    """Returns a method of StreamingLayer, past any unrelated member that has the same name.

    A subclass of Conformer that is older than this contract may have, say, a counter `step`.
    """
    owners = [layer, *(super(cls, layer) for cls in type(layer).__mro__)]
    members = (getattr(owner, name, None) for owner in owners)
    return next(each for each in members if _takes(each, arguments))


def _takes(member: Any, arguments: int) -> bool:
    """Returns whether `member` is a function with room for this many positional arguments."""
    try:
        inspect.signature(member).bind_partial(*[None] * arguments)
    except (TypeError, ValueError):
        return False
    return True


def _definer(layer: Layer, method: str) -> type:
    """Returns the class whose version of a method the layer has."""
    return next(cls for cls in type(layer).__mro__ if method in vars(cls))


def _call_adds_no_op(layer: StreamingLayer) -> bool:
    """Returns whether an overridden `__call__` traces to just the inherited one, with no seed."""
    spec = features_spec(layer.input_dim)

    def ops(call: Any) -> list[str]:
        graph = compiled(lambda x: call(layer, x, None), spec).get_concrete_function().graph
        return [op.type for op in graph.get_operations()]

    return ops(type(layer).__call__) == ops(StreamingLayer.__call__)


def _steps_match_call(layer: StreamingLayer) -> bool:
    """Returns whether three chunks of noise give the same frames one by one as together."""
    size = layer.step_frames or 1
    noise = np.random.default_rng(0).normal(size=[3 * size, layer.input_dim]).astype(np.float32)
    state, parts = layer.initial_state(1), []
    for chunk in np.split(noise, 3):
        encoded, state = layer.step(one_row(tf.constant(chunk)), state, None)
        parts.append(encoded.values[0, : encoded.lengths[0]])
    whole = layer(one_row(tf.constant(noise)), None)
    stepped, called = np.concatenate(parts), whole.values[0, : whole.lengths[0]].numpy()
    return stepped.shape == called.shape and np.allclose(stepped, called, rtol=1e-3, atol=1e-3)
