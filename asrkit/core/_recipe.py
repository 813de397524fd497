"""Recipes, and the one tree of Params that describes a run."""

import abc
from typing import Any, ClassVar, Literal

from asrkit._base.errors import UserError
from asrkit.core import _input, _task
from asrkit.core._multi_task import OtherTask
from asrkit.core._train_params import TrainParams
from asrkit.corpus import CorpusFacts, Dataset
from asrkit.hyperparams import Define, Params


class RunParams(Params):
    """The whole tree of a run's Params, as `params.txt` holds it."""

    version: Literal[1] = Define(1, "The version of the logdir's format.")
    model: str = Define("", "The name of the recipe.")
    task: _task.Task.Params = Define(_task.Task.Params(), "The model, its loss and its search.")
    input: _input.Input.Params = Define(_input.Input.Params(), "How audio becomes batches.")
    train: TrainParams = Define(TrainParams(), "What to train on, and how.")
    dev: Dataset.Params | None = Define(
        None, "The Dev set, which picks the best checkpoint. None holds training data out."
    )
    test: Dataset.Params | None = Define(None, "The Test set, scored once at the end.")
    other_tasks: dict[str, OtherTask.Params] = Define(
        {}, "Further tasks by name, which share the encoder of `task`."
    )


class Recipe(abc.ABC):
    """A whole experiment. Each method gives the keys that start with its name."""

    @abc.abstractmethod
    def Task(self) -> _task.Task.Params:
        """Returns the Params of the model."""

    @abc.abstractmethod
    def Input(self) -> _input.Input.Params:
        """Returns the Params of the features, tokens, augmentation and the size of a batch."""

    @abc.abstractmethod
    def Train(self) -> TrainParams:
        """Returns the Params of the training set, the optimizer and the length of the run."""

    def Dev(self) -> Dataset.Params | None:
        """Returns the Dev set's Params, or None to hold some of the training set out."""
        return None

    def Test(self) -> Dataset.Params | None:
        """Returns the Test set's Params, or None."""
        return None


class AdaptiveRecipe(Recipe):
    """A recipe whose Params follow from its training set, which the trainer measures first."""

    corpus_facts = CorpusFacts()
    """What was measured. The defaults stand in until then, and where there is no corpus."""

    chosen_keys: ClassVar[tuple[str, ...]] = ()
    """The keys that follow from `corpus_facts`, whose values the trainer prints."""

    def revised_choices(self, p: RunParams) -> dict[str, Any]:
        """Returns new values, by key, for choices that do not suit `p`, which has the overrides.

        A key that was itself overridden stays as it is.
        """
        return {}


class MultiTaskRecipe(Recipe):
    """A recipe that trains further tasks beside `Task()`, over one shared encoder."""

    @abc.abstractmethod
    def OtherTasks(self) -> dict[str, OtherTask.Params]:
        """Returns the further tasks, by name."""


def assemble(name: str, recipe: Recipe, facts: CorpusFacts | None) -> RunParams:
    """Returns the whole tree of a recipe's Params."""
    if facts and isinstance(recipe, AdaptiveRecipe):
        recipe.corpus_facts = facts
    parts: dict[str, Any] = {}
    for key in ("task", "input", "train", "dev", "test"):
        parts[key] = getattr(recipe, key.title())()
        if parts[key] is None and key not in ("dev", "test"):
            raise UserError(f"{key.title()}() must return its Params, but returned None")
    if hasattr(recipe, "OtherTasks"):  # Even where MultiTaskRecipe was left out of its bases.
        parts["other_tasks"] = recipe.OtherTasks()
    return RunParams(model=name, **parts).Copy()
