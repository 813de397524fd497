"""Runs an input's steps of augmentation in order, each with seeds of its own."""

import collections
import contextlib
import dataclasses
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from asrkit import ops
from asrkit._base.errors import UserError
from asrkit._base.user_code import user_code
from asrkit.core import Padded, Seed
from asrkit.core._method_order import is_overridden
from asrkit.corpus import Index, _audio
from asrkit.inputs._augmentation import Augmentation, ClipAugmentation
from asrkit.inputs._random import folded
from asrkit.inputs._reading import Clips, reader_for

_log = logging.getLogger(__name__)

_MOST_WARNINGS = 3  # About one step's lost recordings.


class StepInputs(NamedTuple):
    """What a step needs for each utterance besides its audio. Each tensor is [utterances, ...]."""

    seeds: tf.Tensor
    training_steps: tf.Tensor
    clips: Clips | tuple[()]


class Draw(NamedTuple):
    """What Python has chosen for a step, for many utterances, before tf.data loads them."""

    inputs: StepInputs
    clips: Index | None


@dataclasses.dataclass
class AugmentationStep:
    """An Augmentation in its place in an input."""

    augmentation: Augmentation
    key: str  # That holds its Params, for messages.
    seed_name: str | None  # None for the steps with keys of their own, which use the plan's seeds.
    _lost_paths: set[str] = dataclasses.field(default_factory=set)

    def __post_init__(self) -> None:
        step, name = self.augmentation, type(self.augmentation).__name__
        has_clips = isinstance(step, ClipAugmentation)
        allowed = ("waveform",) if has_clips else ("waveform", "features")
        if getattr(step, "applies_to", None) not in allowed:
            choices = " or ".join(map(repr, allowed))
            raise UserError(f"{self.key}: {name} must set applies_to to {choices}")
        base = ClipAugmentation if has_clips else Augmentation
        methods = ["combine_utterance", "combine_batch", "augment_utterance", "__call__"]
        methods = methods[0 if has_clips else 2 :]
        self._defined = {each for each in methods if is_overridden(step, each, base)}
        if not self._defined:
            raise UserError(f"{self.key}: {name} must define {methods[0]} or {methods[1]}")

    def draw(
        self, seeds: NDArray[np.int64], steps: NDArray[np.int64], seconds: NDArray[np.float64]
    ) -> Draw:
        """Chooses each utterance's seed and clip, from its plan's seed, step and duration."""
        seeds, clips = folded(seeds, self.seed_name) if self.seed_name else seeds, None
        if isinstance(self.augmentation, ClipAugmentation):
            with _errors_of(self.key):
                clips = self.augmentation.draw_clips(seeds, seconds)
                if len(clips) != len(seeds):
                    raise UserError("draw_clips must return one row for each seed")
        tensors = () if clips is None else Clips.of(clips)
        return Draw(StepInputs(tf.constant(seeds), tf.constant(steps), tensors), clips)

    def apply(self, x: Padded, draw: Draw, inputs: StepInputs) -> tuple[Padded, tf.Tensor]:
        """Augments the batch whose part of `draw.inputs` is `inputs`.

        Also returns whether each row's clip, if it has one, could be read.
        """
        step, is_read = self.augmentation, tf.ones_like(x.lengths, tf.bool)
        with _errors_of(self.key):
            if isinstance(step, ClipAugmentation) and draw.clips is not None and inputs.clips:
                clips, is_read = reader_for(draw.clips, None)(inputs.clips)
                clips = ops.resample(clips, inputs.clips.field("sample_rate"), step.waveform_rate)
                if "combine_batch" in self._defined:
                    x = self._checked(step.combine_batch(x, clips, inputs.seeds), x)
                if "combine_utterance" in self._defined:
                    x = self._for_each_row(step.combine_utterance, inputs, x, clips)
            if "__call__" in self._defined:
                x = self._checked(step(x, inputs.seeds), x)
            if "augment_utterance" in self._defined:
                x = self._for_each_row(step.augment_utterance, inputs, x)
        return x, is_read

    def warn_of_lost(self, draw: Draw, row: int) -> None:
        """Logs the first few recordings that could not be read."""
        assert draw.clips is not None
        clip = _audio.Clip.of(draw.clips, row)
        if clip.path not in self._lost_paths and len(self._lost_paths) < _MOST_WARNINGS:
            self._lost_paths.add(clip.path)
            _log.warning("%s leaves out a clip: %s", self.key, _audio.fault_of(clip) or clip.path)

    def _checked(self, new: Padded, old: Padded) -> Padded:
        if self.seed_name is None:  # Released subclasses under these keys may change lengths.
            return new
        if not isinstance(new, Padded):
            raise UserError(f"a step must return a Padded for a batch, not {type(new).__name__}")
        values = self._like(new.values, old.values)
        with self._asserting(tf.reduce_all(tf.equal(new.lengths, old.lengths))):
            return Padded(values, tf.identity(old.lengths))

    def _for_each_row(
        self, function: Callable[..., tf.Tensor], inputs: StepInputs, *sequences: Padded
    ) -> Padded:
        """Calls a function on each row's sequences, without padding, unless one is empty."""

        def of_row(row: tuple[tf.Tensor, tuple[Padded, ...]]) -> tf.Tensor:
            key, (first, *_) = row
            unpadded = [values[:length] for values, length in row[1]]

            def augmented() -> tf.Tensor:
                new = self._like(function(*unpadded, Seed(key)), unpadded[0])
                return tf.concat([new, first.values[first.lengths :]], 0)

            is_whole = tf.reduce_min([length for _, length in row[1]]) > 0
            return tf.cond(is_whole, augmented, lambda: first.values)

        x, keys = sequences[0], tf.stack([inputs.seeds, inputs.training_steps], 1)
        # map_fn changes the variable scope, and does not undo that if a user's step raises.
        with tf.compat.v1.variable_scope(tf.compat.v1.get_variable_scope()):
            values = tf.map_fn(of_row, (keys, sequences), fn_output_signature=tf.float32)
        return Padded(tf.ensure_shape(values, x.values.shape), x.lengths)

    def _like(self, new: tf.Tensor, old: tf.Tensor) -> tf.Tensor:
        """Returns `new`, once it is seen to have the type and shape of `old`."""
        if not tf.is_tensor(new) or new.dtype != old.dtype:
            found = new.dtype.name if tf.is_tensor(new) else type(new).__name__
            raise UserError(f"a step must return a float32 tensor, not {found}")
        if not new.shape.is_compatible_with(old.shape):
            raise UserError(self._complaint)
        with self._asserting(tf.reduce_all(tf.shape(new) == tf.shape(old))):
            return tf.ensure_shape(tf.identity(new), old.shape)

    def _asserting(self, condition: tf.Tensor) -> contextlib.AbstractContextManager[None]:
        if tf.executing_eagerly() and not condition:
            raise UserError(self._complaint)
        return tf.control_dependencies([tf.Assert(condition, [f"asrkit: {self._complaint}"])])

    @property
    def _complaint(self) -> str:
        return (
            f"{type(self.augmentation).__name__} changes an utterance's length or shape, by which "
            "the batches are planned. Crop or pad its result, or use input.speeds."
        )


def make_steps(
    listed: Sequence[Augmentation.Params],
    with_own_keys: Mapping[str, Augmentation.Params | None],
    sample_rate: int,
) -> list[AugmentationStep]:
    """Builds `input.augmentations`, and after them the steps that have keys of their own."""
    steps: list[AugmentationStep] = []
    namesakes = collections.Counter[str]()

    def add(p: Augmentation.Params, key: str, seed_name: str | None) -> None:
        with _errors_of(key):
            augmentation = p.Instantiate()
        augmentation.waveform_rate = sample_rate
        steps.append(AugmentationStep(augmentation, key, seed_name))

    for place, p in enumerate(listed):
        # Not named by its place, so that adding a step leaves the others' numbers as they are.
        name = p.cls.__name__
        add(p, f"input.augmentations[{place}]", f"{name}/{namesakes[name]}")
        namesakes[name] += 1
        if [step.augmentation.applies_to for step in steps[-2:]] == ["features", "waveform"]:
            raise UserError(
                f"input.augmentations[{place}]: {name} changes the waveform, so it must come "
                "before the steps that change the features"
            )
    for key, own in with_own_keys.items():
        if own is not None:
            add(own, key, None)
    return steps


@contextlib.contextmanager
def _errors_of(key: str) -> Iterator[None]:
    """Begins a step's errors with its key, and shows the user's frames alone."""
    try:
        with user_code("augmenting the training set"):
            yield
    except UserError as error:
        raise UserError(f"{key}: {error}") from None
