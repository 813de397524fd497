"""The Params of a run's further tasks, which share the encoder of its main one."""

from asrkit._base.errors import UserError
from asrkit.core._input import Input
from asrkit.core._layer import Layer
from asrkit.core._padded import Padded
from asrkit.core._seed import Seed
from asrkit.core._task import Task
from asrkit.corpus import Dataset
from asrkit.hyperparams import Configurable, Define

MAIN = "main"
"""The name of the task under the key `task`."""


class OtherTask(Configurable):
    """A task that is trained beside the main one, under `other_tasks.<name>`."""

    class Params(Configurable.Params):
        task: Task.Params = Define(Task.Params(), "The model. Its encoder is a SharedEncoder.")
        input: Input.Params = Define(
            Input.Params(), "Its own tokens, augmentation and batches, on the main task's features."
        )
        data: Dataset.Params = Define(Dataset.Params(), "Its training set.")
        dev: Dataset.Params | None = Define(
            None, "Its Dev set. None holds some of its training set out."
        )
        test: Dataset.Params | None = Define(None, "Its Test set, scored once at the end.")
        weight: float = Define(
            1.0,
            "The number of steps that it gets for each step of the main task.",
            at_least=0.001,
            at_most=1000,
        )
        picks_best: bool = Define(
            False, "Its Dev score picks the best checkpoint, in place of the main task's."
        )


class SharedEncoder(Layer):
    """Stands for the main task's encoder, as the `encoder` of a task in `other_tasks`."""

    def __init__(self, p: Layer.Params, input_dim: int) -> None:
        raise UserError("a SharedEncoder can only be the `encoder` of a task in other_tasks")

    def __call__(self, x: Padded, seed: Seed | None = None) -> Padded:
        raise AssertionError("it is never built")
