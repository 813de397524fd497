"""Measures the training set for an AdaptiveRecipe, and keeps the result with the run."""

import dataclasses
import json
import logging
from collections.abc import Callable, Sequence
from typing import NamedTuple

from asrkit._base import file_io, text_files
from asrkit._base.errors import UserError
from asrkit._base.versions import require_known_version
from asrkit._store.logdir import Logdir
from asrkit.core import RunParams, TuningFacts
from asrkit.corpus import CorpusFacts, DataOptions
from asrkit.hyperparams._tree import key_texts
from asrkit.runner.config import _tuning_facts
from asrkit.runner.config._datasets import Datasets
from asrkit.runner.config._experiment import Experiment
from asrkit.runner.config._inheritance import with_inherited
from asrkit.runner.config._overrides import Override, keys_in, overridden

_log = logging.getLogger(__name__)

VERSION = 2  # That of a file with a TuningRecipe's facts. Any other is written as version 1.

_SHARE_OF_MATRIX_RATE = 0.7  # What a whole run reaches on a CPU.


class Facts(NamedTuple):
    """What a recipe's choices follow from."""

    corpus: CorpusFacts
    tuning: TuningFacts | None = None


class Hardware(NamedTuple):
    """The kind of device that trains, and how many take each step together."""

    device: str
    replicas: int


def measure(
    experiment: Experiment,
    overrides: Sequence[Override],
    data: DataOptions,
    hardware: Callable[[], Hardware],
) -> Facts:
    """Returns the facts of the training set, and for a TuningRecipe those of its base.

    The overrides are checked first, apart from those whose keys may depend on the choices.
    """
    if experiment.tunes:
        certain = [
            each.only(r"(?!task\b|input\.(?!language$)|train\.groups)") for each in overrides
        ]
    else:
        certain = [each.only(r"(?!input\.(tokenizer|text|frontend)\.)") for each in overrides]
    p = overridden(experiment.params, certain)
    corpus = Datasets(p, data).all_training
    corpus = corpus.take(corpus.rows_except(corpus.bad_rows()))
    if not experiment.tunes:
        return Facts(CorpusFacts.of(corpus))
    facts, tunes = CorpusFacts.of(corpus), experiment.tunes
    machine = hardware()  # First: no cluster can be joined once TensorFlow has run an op.
    tunes.tuning_facts = dataclasses.replace(_tuning_facts.measure(p, corpus), **machine._asdict())
    if tunes.needs_language:
        assert experiment.adapt
        experiment.adapt(facts)  # A base that the recipe refuses is not asked.
        tunes.tuning_facts = _tuning_facts.with_language(tunes.tuning_facts, p, corpus)
    return Facts(facts, tunes.tuning_facts)


def adapted(
    experiment: Experiment,
    overrides: Sequence[Override],
    facts: Facts,
    stored: RunParams | None = None,
) -> RunParams:
    """Returns the recipe's Params for these facts, with the overrides, and logs its choices."""
    assert experiment.adapt
    assert experiment.revise
    if experiment.tunes and facts.tuning:
        experiment.tunes.tuning_facts = facts.tuning
    p = experiment.adapt(facts.corpus)
    p = overridden(p, with_inherited(p, overrides, stored) if experiment.tunes else overrides)
    given = keys_in(overrides)
    p.Set(**{key: value for key, value in experiment.revise(p).items() if key not in given})
    texts = key_texts(p)
    chosen = "".join(f"\n  {key} : {texts[key]}" for key in experiment.chosen_keys if key in texts)
    if chosen:
        on = f" on a {facts.tuning.device}" if facts.tuning else ""
        _log.info("For %.2f hours of speech%s, %s uses:%s", facts.corpus.hours, on, p.model, chosen)
    return p


def tell_length(experiment: Experiment, p: RunParams, facts: Facts) -> None:
    """Logs how long a TuningRecipe's run should take on a CPU. Elsewhere, its steps will tell."""
    if not (experiment.tunes and facts.tuning and facts.tuning.device == "CPU"):
        return
    if operations := experiment.tunes.count_operations(p):
        rate = _SHARE_OF_MATRIX_RATE * _tuning_facts.matrix_rate() * facts.tuning.replicas
        minutes = max(float(f"{operations / rate / 60:.2g}"), 1)
        length = f"{minutes:.0f} min" if minutes < 120 else f"{minutes / 60:.1f} hours"
        _log.info("This machine should take about %s for that, without scoring Test", length)


def store(facts: Facts, logdir: Logdir) -> None:
    """Writes the facts into the logdir, so that a run keeps its choices if its corpus grows."""
    content = {"version": VERSION if facts.tuning else 1, **dataclasses.asdict(facts.corpus)}
    if facts.tuning:
        content["tuning"] = _tuning_facts.as_json(facts.tuning)
    file_io.write_text(logdir.facts_file, json.dumps(content, indent=1) + "\n")


def stored(logdir: Logdir) -> Facts | None:
    """Returns the facts that a run began with, once it has a checkpoint."""
    if not (logdir.checkpoints.steps() and logdir.facts_file.exists()):
        return None
    try:
        content = json.loads(text_files.read_text(logdir.facts_file))
        require_known_version(content.pop("version"), VERSION, logdir.facts_file)
        tuning = content.pop("tuning", None)
        tuning = tuning and _tuning_facts.from_json(tuning, str(logdir.facts_file))
        return Facts(CorpusFacts(**content), tuning)
    except (ValueError, KeyError, TypeError, AttributeError):
        raise UserError(f"{logdir.facts_file} is damaged. Delete it.") from None
