"""What comes before the steps: the checkpoint to go on from, or a new run's assets; the model."""

import hashlib
import logging
import re

import numpy as np
import tensorflow as tf

from asrkit._base import file_io
from asrkit._base.errors import UserError
from asrkit._store.logdir import Logdir, record_digest
from asrkit._store.model import Model, count_parameters, model_analysis
from asrkit.core import Assets, Feed
from asrkit.core._recipe import RunParams
from asrkit.corpus._index import Index
from asrkit.runner.train import _freezing
from asrkit.runner.train._warm_start import kept_tokens, warm_start

_log = logging.getLogger(__name__)


def fit_assets(p: RunParams, corpus: Index) -> Assets:
    corpus = corpus.take(corpus.rows_except(corpus.known_problems()))
    return {**p.input.cls.fit_assets(p.input, corpus), **kept_tokens(p, corpus)}


def prepare(p: RunParams, logdir: Logdir, corpus: Index) -> int:
    """By the holder of the lock on `logdir.train`. Returns the number of steps that are saved."""
    step = 0
    if steps := logdir.checkpoints.steps():
        step, _ = logdir.checkpoints.first_whole(steps[-1], logdir.checkpoints.read)
        for damaged in steps[steps.index(step) + 1 :]:
            _set_aside(logdir, damaged)
    elif file_io.matches(logdir.path, "*/score-*.txt"):
        raise UserError(
            f"{logdir.path} has the scores of a run whose checkpoints are gone. Delete it, or "
            "choose another --logdir."
        )
    else:  # Until there is a checkpoint nothing can be lost, so the Params may still change.
        logdir.replace_assets(fit_assets(p, corpus))
    if record_digest(logdir.control / "corpus.txt", corpus.digest()) and step:
        _log.warning("the training set has changed, so the batches differ from here on")
    file_io.write_text(logdir.params_file, p.ToText())
    return step


def _set_aside(logdir: Logdir, step: int) -> None:
    """With its scores, since that step will be taken again."""
    aside = logdir.path / "damaged"
    aside.mkdir(exist_ok=True)
    files = file_io.matches(logdir.path, f"*/*-{step:08d}.*")
    for file in sorted(files, key=lambda file: file.suffix == ".index"):  # That one marks it.
        if file.parent != aside:
            file.replace(str(aside / f"{file.parent.name}.{file.name}"))
    _log.info("The files of step %d are moved to %s", step, aside)


def first_model(p: RunParams, logdir: Logdir, step: int) -> Model:
    """With the weights that a new run starts from, unless `step` is saved."""
    if step:
        return Model.of(p, logdir.assets(), logdir.control)
    tf.random.set_seed(p.train.seed)
    model = Model(p, logdir.assets())
    _freezing.check(p.train, model.weights)
    if p.train.init_from is not None:
        warm_start(p, model, p.train.init_from)
    return model


def describe(p: RunParams, logdir: Logdir, model: Model, feed: Feed) -> None:
    """Writes what people and the report read about a new run."""
    _ = model.audio_decoder  # So that a fault in the search shows before any training.
    file_io.write_text(logdir.control / "model_analysis.txt", model_analysis(model.weights))
    parameters, tokens = count_parameters(model.weights), len(model.input.vocabulary)
    _log.info("%s: %s parameters, %d tokens", p.model, f"{parameters:,}", tokens)
    if frozen := parameters - count_parameters(_freezing.trained(p.train, model.weights)):
        _log.info("%s of them are frozen", f"{frozen:,}")
    for name, features in feed.example_features().items():  # They have mean 0 and deviation 1.
        shades = np.clip(128 - 48 * features.T[::-1, :, np.newaxis], 0, 255).astype(np.uint8)
        with file_io.writing(logdir.example_file(name)) as file:
            file.write(tf.io.encode_png(shades).numpy())


def fingerprint(p: RunParams, logdir: Logdir, corpus: Index) -> dict[str, int]:
    """What the processes of a cluster must have in common, as numbers that a float64 holds."""
    own = r"(?m)^(input\.cache|.*(stall|peer|wait)_seconds).*\n"
    parts: dict[str, object] = {
        "Params: give every process the same overrides": re.sub(own, "", p.ToText()),
        "training set": corpus.digest(),
        "logdir: it must be on storage that all of them share": logdir.assets(),
    }
    digests = {name: hashlib.sha256(repr(part).encode()) for name, part in parts.items()}
    return {name: int(digest.hexdigest()[:10], 16) for name, digest in digests.items()}
