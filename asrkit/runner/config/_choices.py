"""Measures the training set for an AdaptiveRecipe, and keeps the result with the run."""

import dataclasses
import json
import logging
from collections.abc import Sequence
from typing import NamedTuple

from asrkit._base import file_io, text_files
from asrkit._base.errors import UserError
from asrkit._base.versions import require_known_version
from asrkit._store.logdir import Logdir
from asrkit.core import RunParams, TuningFacts
from asrkit.corpus import CorpusFacts, DataOptions
from asrkit.hyperparams._tree import key_texts
from asrkit.runner.cluster._devices import Devices
from asrkit.runner.cluster._spec import Cluster
from asrkit.runner.config import _tuning_facts
from asrkit.runner.config._datasets import Datasets
from asrkit.runner.config._experiment import Experiment
from asrkit.runner.config._overrides import Override, overridden

_log = logging.getLogger(__name__)

VERSION = 2  # That of a file with a TuningRecipe's facts. Any other is written as version 1.

_TPU_CORES = 8  # They are not known until it starts.
_SHARE_OF_MATRIX_RATE = 0.7  # What a whole run reaches on a CPU.


class Facts(NamedTuple):
    """What a recipe's choices follow from."""

    corpus: CorpusFacts
    tuning: TuningFacts | None = None


class Hardware(NamedTuple):
    """The kind of device that trains, and how many take each step together."""

    device: str
    replicas: int

    @classmethod
    def of(cls, devices: Devices, cluster: Cluster | None = None) -> "Hardware":
        """Returns the same for every process of a run.

        A parameter server cannot see its workers' devices, so they all count as one CPU.
        """
        if cluster and cluster.servers:
            return cls("CPU", 1)
        hosts = len(cluster.workers) if cluster else 1
        return cls(devices.kind, hosts * (len(devices.names) or _TPU_CORES))


def measure(
    experiment: Experiment, overrides: Sequence[Override], data: DataOptions, hardware: Hardware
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
    tuning = _tuning_facts.measure(p, corpus, experiment.tunes.needs_language)
    return Facts(CorpusFacts.of(corpus), dataclasses.replace(tuning, **hardware._asdict()))


def adapted(experiment: Experiment, overrides: Sequence[Override], facts: Facts) -> RunParams:
    """Returns the recipe's Params for these facts, with the overrides, and logs its choices."""
    assert experiment.adapt
    if experiment.tunes and facts.tuning:
        experiment.tunes.tuning_facts = facts.tuning
    p = overridden(experiment.adapt(facts.corpus), overrides)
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
        _log.info("This machine should take about %s for that, and then score Test", length)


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
