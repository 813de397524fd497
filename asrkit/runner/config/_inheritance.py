"""The keys that a run takes from the model in `train.init_from`."""

import contextlib
import functools
from collections.abc import Iterable, Sequence

from asrkit._base.errors import UserError
from asrkit._pretrained.find import find_source
from asrkit.core import RunParams
from asrkit.core._train_params import inherited_keys
from asrkit.hyperparams import _syntax
from asrkit.hyperparams._tree import key_texts, keys_with_role
from asrkit.runner.config._overrides import Override

_INHERITABLE = ("task.", "input.")


def inherits(p: RunParams, key: str) -> bool:
    """Returns whether `train.inherit` has a key, or one above it."""
    return _is_among(key, inherited_keys(p.train))


def with_inherited(
    recipe: RunParams, overrides: Sequence[Override], stored: RunParams | None
) -> list[Override]:
    """Returns the overrides, with the values that come from the starting model.

    Those in `train.inherit`, and those that the recipe leaves None, come first, so that an override
    can change them. Those that an override leaves None, as a new encoder does, come last. A run
    that has begun has them all in its `stored` Params.
    """
    p = recipe.Copy()
    for each in overrides:
        p.FromText(each.only(r"train\.(init_from|inherit)$").text, each.source)
    if (origin := p.train.init_from) is None:
        if inherited_keys(p.train):
            raise UserError("train.inherit needs a model to take them from, in train.init_from")
        return list(overrides)

    @functools.cache
    def theirs() -> dict[str, str]:
        try:
            return key_texts(stored or find_source(origin).params())
        except UserError as error:
            raise UserError(f"train.init_from: {error}") from None

    def values_of(keys: Sequence[str]) -> Override:
        texts = theirs().items() if keys else ()
        lines = (f"{key} : {text}\n" for key, text in texts if _is_among(key, keys))
        return Override("train.init_from", "".join(lines))

    for key in inherited_keys(p.train):
        if not f"{key}.".startswith(_INHERITABLE):
            raise UserError(f"train.inherit has {key!r}, but takes only keys of task and input")
        if key not in theirs():
            raise UserError(f"train.inherit has {key!r}, but {origin} has no such key")
    chosen = values_of(inherited_keys(p.train))
    p.FromText(chosen.text, "train.inherit")
    final = _as_far_as_possible(p, overrides)
    before, after = key_texts(p), key_texts(final)
    changed = [key for key, text in before.items() if after.get(key) != text]
    first = [key for key in _left_open(p) if not _is_among(key, changed)]
    last = [key for key in _left_open(final) if key not in first]
    return [chosen, values_of(first), *overrides, values_of(last)]


def _as_far_as_possible(p: RunParams, overrides: Sequence[Override]) -> RunParams:
    """Returns a copy with each entry that can be applied yet. A fault is explained later."""
    p = p.Copy()
    for override in overrides:
        with contextlib.suppress(UserError):
            for entry in sorted(_syntax.entries(override.text), key=lambda x: x.key.count(".")):
                with contextlib.suppress(UserError):
                    if entry.key.startswith(("task", "input", "other_tasks")):
                        p.FromText(f"{entry.key} : {entry.value}")
    return p


def _left_open(p: RunParams) -> list[str]:
    return [key for key in keys_with_role(p, "inherited") if p.Get(key) is None]


def _is_among(key: str, parents: Iterable[str]) -> bool:
    """Returns whether a key is one of `parents`, or lies below one."""
    return any(f"{key}.".startswith((f"{each}.", f"{each}[")) for each in parents)
