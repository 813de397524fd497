"""Finds recipes by name. Nothing here imports TensorFlow until a recipe's module does."""

import ast
import contextlib
import functools
import importlib
import importlib.resources
import os
import re
import sys
from collections.abc import Iterator
from typing import Any, TypeVar

from asrkit._base.errors import UserError, suggest
from asrkit._base.user_code import user_frames

__all__ = ["RegisterMultiTaskModel", "RegisterSingleTaskModel", "get_params"]

_BUILT_IN = "asrkit.params"
_RECIPES: dict[str, type] = {}
_Class = TypeVar("_Class", bound=type)


def RegisterSingleTaskModel(recipe: _Class) -> _Class:
    """Makes a `Recipe` subclass available as `--model=module.Class`."""
    _RECIPES[name_of(recipe)] = recipe
    return recipe


def RegisterMultiTaskModel(recipe: _Class) -> _Class:
    """Makes a `MultiTaskRecipe` subclass available as `--model=module.Class`."""
    if not hasattr(recipe, "OtherTasks"):
        raise UserError(f"{name_of(recipe)} is registered for several tasks, but has no OtherTasks")
    return RegisterSingleTaskModel(recipe)


def name_of(recipe: type) -> str:
    """Returns the name under which a recipe is, or would be, registered."""
    return f"{recipe.__module__.removeprefix(_BUILT_IN + '.')}.{recipe.__name__}"


def get_params(name: str) -> Any:
    """Returns the whole tree of Params of the recipe `module.Class`, importing it if need be."""
    return params_of(find_recipe(name), name)


def params_of(recipe: Any, name: str, facts: Any = None) -> Any:
    """Returns the Params of a recipe's class or instance, given the facts of its corpus."""
    from asrkit.core._recipe import Recipe, assemble  # Late, because it imports TensorFlow.

    if not issubclass(recipe if isinstance(recipe, type) else type(recipe), Recipe):
        raise UserError(f"{name} must be a subclass of asrkit.core.Recipe")
    with _reporting_place_in(f"the recipe {name}"):
        return assemble(name, recipe() if isinstance(recipe, type) else recipe, facts)


def find_recipe(name: str) -> type:
    """Returns the registered class, importing its module if need be."""
    module = name.rpartition(".")[0]
    built_in = built_in_recipes()
    if name in built_in:
        importlib.import_module(f"{_BUILT_IN}.{module}")
    elif name not in _RECIPES and not import_user_module(module):
        where = f", and no module {module} on the Python path or in the working folder"
        known = module in {each.partition(".")[0] for each in built_in}
        of_corpus = [each for each in built_in if each.partition(".")[0] == name]
        raise UserError(
            f"there is no recipe {name}{where if module and not known else ''}. "
            + (f"Choose from: {', '.join(of_corpus)}." if of_corpus else suggest(name, built_in))
        )
    if name in _RECIPES:
        return _RECIPES[name]
    found = getattr(sys.modules.get(module), name.rpartition(".")[2], None)
    if found in _RECIPES.values():  # Re-exported by a package.
        return found  # type: ignore[return-value]
    if isinstance(found, type):
        raise UserError(f"{name} is not registered: decorate it with @RegisterSingleTaskModel")
    raise UserError(f"there is no recipe {name}. {suggest(name, built_in | _RECIPES)}")


def import_user_module(module: str) -> bool:
    """Imports from the Python path or the working folder, and returns whether it was there."""
    if not re.fullmatch(r"\w+(\.\w+)*", module):
        return False
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    with _reporting_place_in(f"the module {module}"):
        try:
            importlib.import_module(module)
        except ModuleNotFoundError as error:
            if f"{module}.".startswith(f"{error.name}."):
                return False
            raise
    return True


@contextlib.contextmanager
def _reporting_place_in(what: str) -> Iterator[None]:
    """Turns an exception in a user's code into one message with the file and line."""
    try:
        yield
    except Exception as error:
        theirs = user_frames(error)
        place = f"{theirs[-1].filename}:{theirs[-1].lineno}: " if theirs else ""
        kind = "" if isinstance(error, UserError) else f"{type(error).__name__}: "
        raise UserError(f"in {what}: {place}{kind}{error}") from error


@functools.cache
def built_in_recipes() -> dict[str, str]:
    """Returns each built-in recipe's name and summary.

    They are read from the source, because importing it would load TensorFlow.
    """
    recipes = {}
    for file in sorted(importlib.resources.files(_BUILT_IN).iterdir(), key=lambda f: f.name):
        if not file.name.endswith(".py"):
            continue
        for node in ast.parse(file.read_bytes()).body:
            if isinstance(node, ast.ClassDef) and any(
                ast.unparse(decorator).endswith("TaskModel") for decorator in node.decorator_list
            ):
                summary = (ast.get_docstring(node) or "").partition("\n")[0]
                recipes[f"{file.name.removesuffix('.py')}.{node.name}"] = summary
    return recipes


def import_built_in_recipes() -> None:
    """Makes every class that asrkit ships known to `Params.FromText`."""
    importlib.import_module("asrkit.optimizers")  # No recipe needs to name one of these.
    for name in built_in_recipes():
        importlib.import_module(f"{_BUILT_IN}.{name.partition('.')[0]}")
