"""What comes before the steps: the checkpoint to go on from, or a new run's assets; the model."""

import hashlib
import logging
from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from asrkit._base import file_io
from asrkit._base.errors import UserError
from asrkit._base.user_code import user_code
from asrkit._store import multi_task
from asrkit._store.base_pin import BasePin
from asrkit._store.logdir import Logdir, record_digest
from asrkit._store.model import Model, count_parameters, model_analysis
from asrkit._store.restoring import restore
from asrkit.core import Assets, RunParams, UnlabelledTask
from asrkit.core._lora import matrix_of
from asrkit.core._multi_task import MAIN
from asrkit.core._train_params import lora_of, saves_changes_only
from asrkit.core._weights import UndrawnWeights
from asrkit.corpus import Index
from asrkit.hyperparams._tree import key_texts, keys_with_role
from asrkit.runner.train import _freezing, _lora
from asrkit.runner.train._base_weights import BaseWeights
from asrkit.runner.train._task_sampling import TaskFeeds
from asrkit.runner.train._warm_start import Loaded, warm_start, with_kept_assets

_log = logging.getLogger(__name__)


Corpora = Mapping[str, Index]
"""A run's training sets, by task."""


def fit_assets(p: RunParams, corpora: Corpora) -> Assets:
    """Learns each task's tokens and feature statistics from its training set."""
    assets: Assets = {}
    for name in multi_task.task_names(p):
        own, corpus = multi_task.params_of_task(p, name), corpora[name]
        corpus = corpus.take(corpus.rows_except(corpus.known_problems()))
        with user_code("the tokens and feature statistics were being learned"):
            fitted = own.input.cls.fit_assets(own.input, corpus)
        if name == MAIN:
            assets = with_kept_assets(p, corpus, fitted)
        else:
            assets = multi_task.with_assets_of_task(assets, name, fitted)
    return assets


def _digest(corpora: Corpora) -> str:
    return " ".join(corpus.digest() for corpus in corpora.values())


def prepare(p: RunParams, logdir: Logdir, corpora: Corpora) -> int:
    """Readies the logdir for training, and returns the number of steps that are saved.

    Only the holder of the lock on `logdir.train` may call it.
    """
    step = 0
    if steps := logdir.checkpoints.steps():
        step, _ = logdir.checkpoints.first_intact(steps[-1], logdir.checkpoints.read)
        for damaged in steps[steps.index(step) + 1 :]:
            logdir.set_aside(damaged)
    elif logdir.score_files():
        raise UserError(
            f"{logdir.path} has the scores of a run whose checkpoints are gone. Delete it, or "
            "choose another --logdir."
        )
    else:  # Until there is a checkpoint nothing can be lost, so the Params may still change.
        logdir.replace_assets(fit_assets(p, corpora))
        logdir.checkpoints.base_file.unlink(missing_ok=True)
    if record_digest(logdir.control / "corpus.txt", _digest(corpora)) and step:
        _log.warning("the training set has changed, so the batches differ from here on")
    file_io.write_text(logdir.params_file, p.ToText())
    return step


def first_model(p: RunParams, logdir: Logdir, step: int, leads: bool) -> tuple[Model, BaseWeights]:
    """Builds the model to train, whose `weights` include any LoRA factors, and loads its base.

    For a new run, where `step` is 0, it has all the weights to start from, and the process that
    `leads` writes the pin.
    """
    if step:
        return resumed_model(p, logdir)
    if saves_changes_only(p.train):
        return _model_on_base(p, logdir, leads)
    model = _drawn_model(p, logdir)
    _freezing.check(p.train, model.weights)
    if p.train.init_from is not None:
        warm_start(p, model, p.train.init_from)
    return model, BaseWeights(model.weights)


def _drawn_model(p: RunParams, logdir: Logdir) -> Model:
    tf.random.set_seed(p.train.seed)
    return Model(p, logdir.assets())


def _model_on_base(p: RunParams, logdir: Logdir, leads: bool) -> tuple[Model, BaseWeights]:
    """Returns `first_model` for a new run whose checkpoints will hold only changes."""
    if p.train.init_from is None:
        key = "lora" if lora_of(p.train) else "save_changes_only"
        raise UserError(f"train.{key} needs a model to start from, in train.init_from")
    with UndrawnWeights() as undrawn:
        model = Model(p, logdir.assets())
    undrawn.draw_all_but(model.weights.values())
    weights = model.weights | _lora.new_factors(p.train, model.weights)
    _freezing.check(p.train, weights)
    pin = None
    if logdir.checkpoints.steps():  # Step 0 is saved, so the base must still be the same.
        BaseWeights(weights, pin := BasePin.read(logdir.checkpoints.base_file)).load()
    loaded = warm_start(p, model, pin.location if pin else p.train.init_from)
    _lora.require_loaded(p.train, weights, loaded.checksums)
    if fresh := model.weights.keys() - loaded.checksums.keys() - loaded.extended:
        drawn = _drawn_model(p, logdir).weights
        for name in sorted(fresh):
            model.weights[name].assign(drawn[name])
    if pin is None:
        pin = _pin(p, logdir, weights, loaded)
        if leads:
            pin.write()
    model.weights = weights
    return model, BaseWeights(weights, pin)


def resumed_model(p: RunParams, logdir: Logdir) -> tuple[Model, BaseWeights]:
    """Builds the model of a run that has begun. It lacks the weights that checkpoints hold."""
    if not saves_changes_only(p.train):
        model = Model.of(p, logdir.assets(), logdir.control)
        return model, BaseWeights(model.weights)
    pin = BasePin.read(logdir.checkpoints.base_file)
    with UndrawnWeights() as undrawn:
        model = Model.of(p, logdir.assets(), logdir.control)
    undrawn.draw_all_but(model.weights.values())
    model.weights |= _lora.new_factors(p.train, model.weights)
    base = BaseWeights(model.weights, pin)
    base.load()
    return model, base


def load_start(p: RunParams, logdir: Logdir, model: Model, step: int) -> None:
    """Gives `resumed_model`'s result the weights that the run started from."""
    assert p.train.init_from
    saved = logdir.checkpoints.final_weights(step)  # For frozen weights that the base lacks.
    restore(
        {k: v for k, v in model.weights.items() if k in saved}, saved.items(), str(logdir.train)
    )
    pin = BasePin.read(logdir.checkpoints.base_file) if saves_changes_only(p.train) else None
    warm_start(p, model, pin.location if pin else p.train.init_from)


def _pin(
    p: RunParams, logdir: Logdir, weights: Mapping[str, tf.Variable], loaded: Loaded
) -> BasePin:
    """Returns the pin of the weights that were loaded, and that training will not change."""
    trained = _freezing.trained(p.train, weights)
    checksums = {
        name: checksum
        for name, checksum in loaded.checksums.items()
        if weights[name].trainable and name not in trained  # A layer may assign to the others.
    }
    if not checksums:
        raise UserError(
            f"train.save_changes_only has nothing to leave out: no weight of {p.train.init_from} "
            "is in train.freeze"
        )
    file, lora = logdir.checkpoints.base_file, lora_of(p.train)
    scale = _freezing.lora_scale(p.train) * (lora.merged_share if lora else 1)
    return BasePin(file, loaded.location, loaded.hub_revision, scale, checksums)


def describe(p: RunParams, logdir: Logdir, model: Model, feeds: TaskFeeds) -> None:
    """Writes what people and the report read about a new run."""
    for name in multi_task.task_names(p):  # So that a fault in a search shows before any training.
        if not isinstance(model.of_task(name).task, UnlabelledTask):
            _ = model.of_task(name).audio_decoder
    own = {name: each for name, each in model.weights.items() if not matrix_of(name)}
    file_io.write_text(logdir.control / "model_analysis.txt", model_analysis(own))
    parameters, tokens = count_parameters(own), len(model.input.vocabulary)
    _log.info("%s: %s parameters, %d tokens", p.model, f"{parameters:,}", tokens)
    if frozen := parameters - count_parameters(_freezing.trained(p.train, own)):
        _log.info("%s of them are frozen", f"{frozen:,}")
    if lora_of(p.train):
        matrices, added = (len(model.weights) - len(own)) // 2, count_parameters(model.weights)
        _log.info("LoRA adapts %d matrices with %s parameters", matrices, f"{added - parameters:,}")
    for name, features in (
        feeds.feeds[MAIN].example_features().items()
    ):  # They have mean 0 and deviation 1.
        shades = np.clip(128 - 48 * features.T[::-1, :, np.newaxis], 0, 255).astype(np.uint8)
        with file_io.writing(logdir.example_file(name)) as file:
            file.write(tf.io.encode_png(shades).numpy())


def fingerprint(p: RunParams, logdir: Logdir, corpora: Corpora) -> dict[str, int]:
    """Returns digests of what a cluster's processes must share, as numbers that a float64 holds."""
    local = tuple(f"{key}." for key in keys_with_role(p, "local"))
    shared = {key: text for key, text in key_texts(p).items() if not f"{key}.".startswith(local)}
    parts: dict[str, object] = {
        "Params: give every process the same overrides": sorted(shared.items()),
        "training set": _digest(corpora),
        "logdir: it must be on storage that all of them share": logdir.assets(),
    }
    digests = {name: hashlib.sha256(repr(part).encode()) for name, part in parts.items()}
    return {name: int(digest.hexdigest()[:10], 16) for name, digest in digests.items()}
