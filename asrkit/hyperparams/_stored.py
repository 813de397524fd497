"""Loads the text of Params that a run stored, with any keys that `Params.Define` had added."""

from typing import Any

from asrkit.hyperparams import _syntax, _value_types
from asrkit.hyperparams._params import _CLASSES, Params
from asrkit.hyperparams._tree import subtrees


def load_stored_text(p: Params, text: str, source: str) -> list[str]:
    """Applies the result of `ToText` to `p`, and returns the keys that it had to add for that.

    The code that added those keys is not run again, so their types are told from their text.
    """
    added = []

    def add_if_unknown(entry: _syntax.Entry) -> None:
        path, _, name = entry.key.rpartition(".")
        owner = subtrees(p).get(path)
        if owner is not None and name not in owner._fields:
            owner.Define(name, None, "Added by the run's recipe.", _kind_of(entry.value))
            added.append(entry.key)

    p._apply(text, source, add_if_unknown)
    return added


def _kind_of(text: str) -> Any:
    """Returns the type of a stored value. Strings are always quoted, and a class name is bare."""
    try:
        value = _value_types.parse(text, Any)
    except _value_types.Mismatch:
        return Any
    if isinstance(value, str):
        return Params | None if value == text else Any
    names = list(value.values()) if isinstance(value, dict) else value
    if isinstance(names, list) and names and all(_is_class_name(each) for each in names):
        return dict[str, Params] | None if isinstance(value, dict) else list[Params] | None
    return Any


def _is_class_name(value: Any) -> bool:
    return isinstance(value, str) and (value == "Params" or value in _CLASSES)
