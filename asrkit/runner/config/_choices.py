"""The Params of a recipe that fits itself to its training set."""

import dataclasses
import json
import logging
from collections.abc import Sequence

from asrkit import registry
from asrkit._base import file_io, text_files
from asrkit._base.errors import UserError
from asrkit._store.logdir import Logdir
from asrkit.core import AdaptiveRecipe
from asrkit.core._recipe import RunParams
from asrkit.corpus._dataset import Data
from asrkit.corpus._facts import Facts
from asrkit.hyperparams._params import key_texts
from asrkit.runner.config._datasets import Datasets
from asrkit.runner.config._overrides import Override, overridden

_log = logging.getLogger(__name__)

VERSION = 1


def chosen_keys(model: str) -> Sequence[str]:
    recipe = registry.find_recipe(model)
    return recipe.chosen_keys if issubclass(recipe, AdaptiveRecipe) else ()


def measure(recipe: RunParams, overrides: Sequence[Override], data: Data) -> Facts:
    """Checks the overrides first, apart from those whose keys may depend on the choices."""
    certain = [each.only(r"(?!input\.(tokenizer|text|frontend)\.)") for each in overrides]
    p = overridden(recipe, certain)
    corpus = Datasets(p, data).all_training
    return Facts.of(corpus.take(corpus.rows_except(corpus.bad_rows())))


def fitted(recipe: RunParams, overrides: Sequence[Override], facts: Facts) -> RunParams:
    """Overrides win over the recipe's choices."""
    p = overridden(registry.params_for(recipe.model, facts), overrides)
    texts = key_texts(p)
    chosen = [f"  {key} : {texts[key]}" for key in chosen_keys(p.model) if key in texts]
    _log.info("For %.2f hours of speech, %s uses:\n%s", facts.hours, p.model, "\n".join(chosen))
    return p


def store(facts: Facts, logdir: Logdir) -> None:
    """A run keeps its choices, even if its corpus grows."""
    content = {"version": VERSION, **dataclasses.asdict(facts)}
    file_io.write_text(logdir.facts_file, json.dumps(content, indent=1) + "\n")


def stored(logdir: Logdir) -> Facts | None:
    if not (logdir.checkpoints.steps() and logdir.facts_file.exists()):
        return None
    try:
        content = json.loads(text_files.read_text(logdir.facts_file))
        if (version := content.pop("version")) > VERSION:
            raise UserError(f"{logdir.facts_file} has version {version}: it needs a newer asrkit")
        return Facts(**content)
    except (ValueError, KeyError, TypeError, AttributeError):
        raise UserError(f"{logdir.facts_file} is damaged. Delete it.") from None
