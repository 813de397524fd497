"""`train.init_from`: starting from another model's weights and tokens."""

import contextlib
import logging
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from asrkit._base.errors import UserError
from asrkit._pretrained.find import find_source
from asrkit._store.base_pin import with_checksums
from asrkit._store.model import Model
from asrkit._store.restoring import take_over
from asrkit._store.source import NoVocabulary, OneTask, Source, Weights
from asrkit.core import Assets, Input, RunParams
from asrkit.core._assets import STATISTICS
from asrkit.core._lora import matrix_of
from asrkit.core._train_params import saves_changes_only
from asrkit.core._vocabulary import RESERVED
from asrkit.corpus import Index
from asrkit.hyperparams._tree import key_texts
from asrkit.runner.config._inheritance import inherits
from asrkit.runner.train._patterns import as_patterns

_log = logging.getLogger(__name__)


class Loaded(NamedTuple):
    """What a warm start has read, and from where."""

    location: str
    hub_revision: str | None
    checksums: dict[str, int]  # Of each weight that was loaded. They are 0 unless they are needed.
    extended: set[str]  # The weights that were loaded with room for new tokens, and have none.


def with_kept_assets(p: RunParams, corpus: Index, fitted: Assets) -> Assets:
    """Returns a new run's assets, with those of the starting model that the run asks for."""
    if p.train.init_from is None:
        return fitted
    assets = dict(fitted)
    with _opened(p.train.init_from) as source:
        if p.train.keep_tokens or inherits(p, "input.tokenizer"):
            assets |= _kept_tokens(p, corpus, source)
        if saves_changes_only(p.train) or inherits(p, "input.frontend"):
            assets |= _kept_statistics(p, source, fitted)
        if origin := source.origin():
            assets |= origin.as_assets()
    return assets


def _kept_tokens(p: RunParams, corpus: Index, source: Source) -> Assets:
    """Returns the starting model's token assets, if they can spell the corpus."""
    theirs = _input_of(source)
    kept = theirs.token_assets_for(p.input, corpus) if theirs else {}
    if theirs and not kept:
        _log.info("The tokens of %s do not fit the training set, which gets its own", source.name)
    return kept


def _kept_statistics(p: RunParams, source: Source, fitted: Assets) -> Assets:
    """Returns the starting model's feature statistics, if it has the same front end."""
    ours, theirs = (
        {key: text for key, text in key_texts(each).items() if key.startswith("input.frontend")}
        for each in (p, source.params())
    )
    try:
        stored = source.assets()
    except NoVocabulary:
        return {}
    if ours != theirs or STATISTICS not in stored or STATISTICS not in fitted:
        return {}
    return {STATISTICS: stored[STATISTICS]}


def warm_start(p: RunParams, model: Model, origin: str) -> Loaded:
    """Copies the weights that have the same name and shape, and says which do not."""
    own = [name for name in model.weights if not matrix_of(name)]
    reasons, unused, extended = dict.fromkeys(own, "not there"), list[str](), set[str]()

    def fitting(source: Source) -> Weights:
        theirs = _input_of(source)
        old_tokens = len(theirs.vocabulary) if theirs and _extends(model.input, theirs) else -1
        stale = tuple(_weights_of_other_tokens(model, source, theirs))
        for name, value in source.weights():
            if name not in model.weights:
                unused.append(name)
            elif name.startswith(stale):
                reasons[name] = "the vocabulary differs"
            elif value.shape != (shape := model.weights[name].shape):
                sizes = old_tokens, len(model.input.vocabulary)
                if (larger := _with_new_tokens(value, shape, *sizes)) is None:
                    reasons[name] = "the shape differs"
                else:
                    model.weights[name].assign(larger)
                    extended.add(name)
                    del reasons[name]
            else:
                del reasons[name]
                yield name, value

    with _opened(origin) as source:
        checksums = {}
        for name, value, checksum in with_checksums(fitting(source), saves_changes_only(p.train)):
            take_over(model.weights[name], value)
            checksums[name] = checksum
        if not checksums:
            raise UserError(f"no weight in {origin} fits this model")
        stored = key_texts(source.params())
    _report(source.name, own, reasons, unused)
    if extended:
        _log.info("Extended for the new tokens: %s", ", ".join(sorted(extended)))
    for key, text in key_texts(p).items():
        if key.startswith("input.frontend") and stored.get(key, text) != text:
            _log.warning("%s is %s, but those weights were trained with %s", key, text, stored[key])
    return Loaded(source.location(), source.hub_revision(), checksums, extended)


@contextlib.contextmanager
def _opened(origin: str) -> Iterator[Source]:
    try:
        yield find_source(origin)
    except UserError as error:
        raise UserError(f"train.init_from: {error}") from None


def _input_of(source: Source) -> Input | None:
    try:
        return source.params().input.Instantiate(source.assets())
    except NoVocabulary:
        return None


def _weights_of_other_tokens(model: Model, source: Source, theirs: Input | None) -> Iterator[str]:
    """Yields the prefixes of the weights that the source trained for another vocabulary."""
    if not (_have_same_tokens(model.input, theirs) or _extends(model.input, theirs)):
        yield from model.task.vocabulary_weights
    for name, other in model.others.items():
        is_there = name in source.params().other_tasks
        if is_there and not _have_same_tokens(other.input, _input_of(OneTask(source, name))):
            yield from (f"other_tasks.{name}.{each}" for each in other.task.vocabulary_weights)


def _have_same_tokens(ours: Input, theirs: Input | None) -> bool:
    """Returns whether two inputs have the same tokens in the same order, but for their case."""
    first = len(RESERVED)
    return theirs is not None and any(
        list(ours.vocabulary[first:]) == list(map(in_case, theirs.vocabulary[first:]))
        for in_case in (str, str.lower, str.upper)
    )


def _extends(ours: Input, theirs: Input | None) -> bool:
    """Returns whether an input's tokenizer has kept another's tokens, by its key `extend`."""
    if theirs is None or key_texts(ours.p).get("tokenizer.extend") != "True":
        return False
    return list(ours.vocabulary[: len(theirs.vocabulary)]) == list(theirs.vocabulary)


def _with_new_tokens(value: NDArray[Any], shape: Any, old: int, new: int) -> NDArray[Any] | None:
    """Returns a weight with its axis of `old` tokens extended, or None if that is not the misfit.

    A new token gets the mean of the others, so its logit is never the highest at first.
    """
    for axis in range(value.ndim):
        if value.shape[axis] == old and shape == (
            *value.shape[:axis],
            new,
            *value.shape[axis + 1 :],
        ):
            mean = np.repeat(value.mean(axis, keepdims=True), new - old, axis)
            return np.concatenate([value, mean], axis)
    return None


def _report(origin: str, names: list[str], reasons: dict[str, str], unused: list[str]) -> None:
    loaded = [name for name in names if name not in reasons]
    _log.info("Starting from %d of %d variables in %s", len(loaded), len(names), origin)
    _log.info("Loaded: %s", as_patterns(loaded, list(reasons)))
    for reason in dict.fromkeys(reasons.values()):
        fresh = [name for name in reasons if reasons[name] == reason]
        _log.info("Not loaded (%s): %s", reason, ", ".join(fresh))
    if unused:
        _log.info("Left over, with no place in this model: %s", as_patterns(unused, names))
