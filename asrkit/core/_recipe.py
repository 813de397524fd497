"""Recipes, and the one tree of Params that describes a run."""

import abc
from typing import Any, ClassVar, Literal

from asrkit._base.errors import UserError
from asrkit.core import _input, _task
from asrkit.core._train_params import TrainParams
from asrkit.corpus import Dataset
from asrkit.corpus._facts import Facts
from asrkit.hyperparams import Define, Params


class RunParams(Params):
    """All of `params.txt`."""

    version: Literal[1] = Define(1, "The format of the logdir.")
    model: str = Define("", "The name of the recipe.")
    task: _task.Task.Params = Define(_task.Task.Params(), "The model.")
    input: _input.Input.Params = Define(_input.Input.Params(), "How audio becomes batches.")
    train: TrainParams = Define(TrainParams(), "What to train on, and how.")
    dev: Dataset.Params | None = Define(None, "Picks the best checkpoint.")
    test: Dataset.Params | None = Define(None, "Scored once, at the end.")


class Recipe(abc.ABC):
    """A whole experiment. Each method gives the keys that start with its name."""

    @abc.abstractmethod
    def Task(self) -> _task.Task.Params:
        """The model."""

    @abc.abstractmethod
    def Input(self) -> _input.Input.Params:
        """Features, tokens, augmentation and the size of a batch."""

    @abc.abstractmethod
    def Train(self) -> TrainParams:
        """The training set, the optimizer and the length of the run."""

    def Dev(self) -> Dataset.Params | None:
        """None holds speakers out of the training set."""
        return None

    def Test(self) -> Dataset.Params | None:
        return None


class AdaptiveRecipe(Recipe):
    """A recipe whose Params follow from its training set, which the trainer measures first."""

    corpus_facts = Facts()
    """What was measured. The defaults stand in until then, and where there is no corpus."""

    chosen_keys: ClassVar[tuple[str, ...]] = ()
    """The keys that follow from `corpus_facts`, whose values the trainer prints."""


def assemble(name: str, recipe: Recipe, facts: Facts | None) -> RunParams:
    """Returns the whole tree of a recipe's Params."""
    if facts and isinstance(recipe, AdaptiveRecipe):
        recipe.corpus_facts = facts
    parts: dict[str, Any] = {}
    for method in (recipe.Task, recipe.Input, recipe.Train, recipe.Dev, recipe.Test):
        key = method.__name__.lower()
        parts[key] = method()
        if parts[key] is None and key not in ("dev", "test"):
            raise UserError(f"{method.__name__}() must return its Params, but returned None")
    return RunParams(model=name, **parts).Copy()
