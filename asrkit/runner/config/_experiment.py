"""What a process is asked to train: a recipe by name, class or instance, or a tree of Params."""

import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from asrkit import registry
from asrkit._base.errors import UserError
from asrkit.core import AdaptiveRecipe, Recipe, RunParams, TuningRecipe
from asrkit.corpus import CorpusFacts


class Experiment(NamedTuple):
    """A run's Params before any override."""

    params: RunParams
    is_built_in: bool = False  # Then its defaults may have changed since a run of it began.
    adapt: Callable[[CorpusFacts], RunParams] | None = (
        None  # Gives an AdaptiveRecipe's for a corpus.
    )
    chosen_keys: Sequence[str] = ()
    tunes: TuningRecipe | None = None  # The instance that `adapt` asks, if it is such a recipe.
    revise: Callable[[RunParams], dict[str, Any]] | None = None  # For the facts that `adapt` had.


def experiment_of(recipe: Any) -> Experiment:
    """Builds the Params of a recipe's name, class or instance. A tree of Params is copied."""
    if isinstance(recipe, RunParams):
        return Experiment(recipe.Copy())
    name = recipe if isinstance(recipe, str) else ""
    recipe = registry.find_recipe(name) if isinstance(recipe, str) else recipe
    cls = recipe if isinstance(recipe, type) else type(recipe)
    if not name and not issubclass(cls, Recipe):
        raise UserError(
            "what to train must be a recipe's name, a Recipe, or the whole tree of a run's Params, "
            f"but is a {cls.__qualname__}"
        )
    name = name or registry.name_of(cls)
    experiment = Experiment(registry.params_of(recipe, name), name in registry.built_in_recipes())
    if not issubclass(cls, AdaptiveRecipe):
        return experiment
    own = recipe() if recipe is cls else copy.copy(recipe)
    return experiment._replace(
        adapt=functools.partial(registry.params_of, own, name),
        chosen_keys=cls.chosen_keys,
        tunes=own if isinstance(own, TuningRecipe) else None,
        revise=own.revised_choices,
    )
