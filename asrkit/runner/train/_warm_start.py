"""`train.init_from`: starting from another model's weights and tokens."""

import contextlib
import logging
from collections.abc import Iterator, Sequence

from asrkit._base.errors import UserError
from asrkit._pretrained.find import find_source
from asrkit._store.model import Model
from asrkit._store.source import NoVocabulary, OneTask, Source
from asrkit.core import Assets, Input, RunParams
from asrkit.core._vocabulary import RESERVED
from asrkit.corpus import Index
from asrkit.hyperparams._tree import key_texts

_log = logging.getLogger(__name__)


def kept_tokens(p: RunParams, corpus: Index) -> Assets:
    """Returns the starting model's token assets, if they are asked for and can spell the corpus."""
    if p.train.init_from is None or not p.train.keep_tokens:
        return {}
    with _opened(p.train.init_from) as source:
        theirs = _input_of(source)
    kept = theirs.token_assets_for(p.input, corpus) if theirs else {}
    if theirs and not kept:
        _log.info("The tokens of %s do not fit the training set, which gets its own", source.name)
    return kept


def warm_start(p: RunParams, model: Model, origin: str) -> None:
    """Copies the weights that have the same name and shape, and says which do not."""
    reasons, unused = dict.fromkeys(model.weights, "not there"), []
    with _opened(origin) as source:
        stale = tuple(_weights_of_other_tokens(model, source))
        for name, value in source.weights():
            if name not in model.weights:
                unused.append(name)
            elif name.startswith(stale):
                reasons[name] = "the vocabulary differs"
            elif value.shape != model.weights[name].shape:
                reasons[name] = "the shape differs"
            else:
                model.weights[name].assign(value)
                del reasons[name]
        if len(reasons) == len(model.weights):
            raise UserError(f"no weight in {origin} fits this model")
        stored = key_texts(source.params())
    _report(source.name, list(model.weights), reasons, unused)
    for key, text in key_texts(p).items():
        if key.startswith("input.frontend") and stored.get(key, text) != text:
            _log.warning("%s is %s, but those weights were trained with %s", key, text, stored[key])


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


def _weights_of_other_tokens(model: Model, source: Source) -> Iterator[str]:
    """Yields the prefixes of the weights that the source trained for another vocabulary."""
    if not _have_same_tokens(model.input, _input_of(source)):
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


def _report(origin: str, names: list[str], reasons: dict[str, str], unused: list[str]) -> None:
    loaded = [name for name in names if name not in reasons]
    _log.info("Starting from %d of %d variables in %s", len(loaded), len(names), origin)
    _log.info("Loaded: %s", _as_patterns(loaded, list(reasons)))
    for reason in dict.fromkeys(reasons.values()):
        fresh = [name for name in reasons if reasons[name] == reason]
        _log.info("Not loaded (%s): %s", reason, ", ".join(fresh))
    if unused:
        _log.info("Left over, with no place in this model: %s", _as_patterns(unused, names))


def _as_patterns(names: Sequence[str], others: Sequence[str]) -> str:
    """Returns names of weights as the shortest patterns that match none of the others."""

    def pattern(name: str) -> str:
        starts = (name[: at + 1] for at, letter in enumerate(name) if letter == ".")
        own = (start for start in starts if not any(each.startswith(start) for each in others))
        return next((f"{start}*" for start in own), name)

    return ", ".join(dict.fromkeys(map(pattern, names)))
