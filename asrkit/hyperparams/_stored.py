"""Loads the text of Params that a run stored, with any keys that `Params.Define` had added."""

import dataclasses
import re
from typing import Any

from asrkit._base.errors import UserError
from asrkit.hyperparams import _syntax, _value_types
from asrkit.hyperparams._params import _CLASSES, Params, _from_text, gives_way
from asrkit.hyperparams._tree import subtrees


@dataclasses.dataclass(frozen=True, repr=False)
class ValueAsText:
    """Stands for a stored value that only running code could rebuild, such as a path or a dtype."""

    text: str

    def __repr__(self) -> str:
        return self.text


def load_stored_text(p: Params, text: str, source: str) -> list[str]:
    """Applies the result of `ToText` to `p`, and returns the keys that it had to add for that.

    The code that added those keys is not run again, so their types are told from their text.
    """
    added, doc = [], "Added by the run's recipe."

    def add_if_unknown(entry: _syntax.Entry) -> bool:
        path, _, name = entry.key.rpartition(".")
        owner = subtrees(p).get(path)
        if owner is None or (name in owner._fields and not _was_the_recipes(owner, name, entry)):
            return False
        added.append(entry.key)
        has_keys = re.search(rf"^{re.escape(entry.key)}[.[]", text, re.MULTILINE) is not None
        kind = _kind_of(entry.value, has_keys)
        owner.Define(name, ValueAsText(entry.value) if kind is ValueAsText else None, doc, kind)
        return kind is ValueAsText

    p._apply(text, source, add_if_unknown)
    return added


def _was_the_recipes(owner: Params, name: str, entry: _syntax.Entry) -> bool:
    """Returns whether a value cannot be that of a newer key of asrkit's, which then gives way."""
    if not gives_way(owner, name):
        return False
    try:
        field = owner._fields[name]
        field.check(name, _from_text(entry, field, None))
    except UserError:
        return True
    return False


def _kind_of(text: str, has_keys: bool) -> Any:
    """Returns the type of a stored value. Strings are always quoted, and a class name is bare.

    `has_keys` is whether the text has keys below this one, which only Params can have.
    """
    try:
        value = _value_types.parse(text, Any)
    except _value_types.Mismatch:
        return ValueAsText
    is_bare = value == text
    names = list(value.values()) if isinstance(value, dict) else [value] if is_bare else value
    if has_keys or (isinstance(names, list) and names and all(map(_is_class_without_keys, names))):
        if is_bare:
            return Params | None
        return dict[str, Params] | None if isinstance(value, dict) else list[Params] | None
    return ValueAsText if is_bare else Any


def _is_class_without_keys(name: Any) -> bool:
    if not isinstance(name, str):
        return False
    return name == "Params" or (name in _CLASSES and not _CLASSES[name].Params._fields)
