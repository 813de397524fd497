"""Measures the training set for an AdaptiveRecipe, and keeps the result with the run."""

import dataclasses
import json
import logging
from collections.abc import Sequence

from asrkit._base import file_io, text_files
from asrkit._base.errors import UserError
from asrkit._base.versions import require_known_version
from asrkit._store.logdir import Logdir
from asrkit.core import RunParams
from asrkit.corpus import CorpusFacts, DataOptions
from asrkit.hyperparams._tree import key_texts
from asrkit.runner.config._datasets import Datasets
from asrkit.runner.config._experiment import Experiment
from asrkit.runner.config._overrides import Override, overridden

_log = logging.getLogger(__name__)

VERSION = 1


def measure(recipe: RunParams, overrides: Sequence[Override], data: DataOptions) -> CorpusFacts:
    """Returns the facts of the training set.

    The overrides are checked first, apart from those whose keys may depend on the choices.
    """
    certain = [each.only(r"(?!input\.(tokenizer|text|frontend)\.)") for each in overrides]
    p = overridden(recipe, certain)
    corpus = Datasets(p, data).all_training
    return CorpusFacts.of(corpus.take(corpus.rows_except(corpus.bad_rows())))


def adapted(experiment: Experiment, overrides: Sequence[Override], facts: CorpusFacts) -> RunParams:
    """Returns the recipe's Params for these facts, with the overrides, and logs its choices."""
    assert experiment.adapt
    p = overridden(experiment.adapt(facts), overrides)
    texts = key_texts(p)
    chosen = "".join(f"\n  {key} : {texts[key]}" for key in experiment.chosen_keys if key in texts)
    if chosen:
        _log.info("For %.2f hours of speech, %s uses:%s", facts.hours, p.model, chosen)
    return p


def store(facts: CorpusFacts, logdir: Logdir) -> None:
    """Writes the facts into the logdir, so that a run keeps its choices if its corpus grows."""
    content = {"version": VERSION, **dataclasses.asdict(facts)}
    file_io.write_text(logdir.facts_file, json.dumps(content, indent=1) + "\n")


def stored(logdir: Logdir) -> CorpusFacts | None:
    """Returns the facts that a run began with, once it has a checkpoint."""
    if not (logdir.checkpoints.steps() and logdir.facts_file.exists()):
        return None
    try:
        content = json.loads(text_files.read_text(logdir.facts_file))
        require_known_version(content.pop("version"), VERSION, logdir.facts_file)
        return CorpusFacts(**content)
    except (ValueError, KeyError, TypeError, AttributeError):
        raise UserError(f"{logdir.facts_file} is damaged. Delete it.") from None
