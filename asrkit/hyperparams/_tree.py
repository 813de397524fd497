"""What asrkit itself asks of a tree of Params, beyond its public methods."""

import numbers
import os
from typing import Any

from asrkit.hyperparams._params import Configurable, Params, Role, _children, _ParamsType, _to_text


def keys_with_role(p: Params, *roles: Role) -> list[str]:
    """Returns the dotted keys of a tree that were defined with one of these roles."""
    return [key for key, (node, name) in p._slots().items() if node._fields[name].role in roles]


def key_texts(p: Params) -> dict[str, str]:
    """Returns the value of each dotted key of a tree, as `ToText` writes it."""
    return p._texts()


def subtrees(p: Params) -> dict[str, Params]:
    """Returns each Params in a tree by its dotted key, with the root under ""."""
    return dict(p._nodes())


def declared_keys(params_class: type[Params]) -> dict[str, str]:
    """Returns the keys that a Params class declares or inherits, with their descriptions."""
    return {name: field.doc for name, field in params_class._fields.items()}


def entries_for(key: str, value: Any) -> str:
    """Returns the text that sets a dotted key to a value, with all the keys of any Params in it."""
    if isinstance(value, type) and issubclass(value, Configurable):
        value = value.Params()
    if isinstance(value, numbers.Number) and hasattr(value, "item"):  # NumPy's have another repr.
        value = value.item()
    texts = {key: _to_text(os.fspath(value) if isinstance(value, os.PathLike) else value)}
    for suffix, child in _children(value).items():
        texts |= {f"{key}{suffix}.{name}": text for name, text in child._texts().items()}
    return "".join(f"{name} : {text};" for name, text in texts.items())


def built_once(p: Params) -> Params:
    """Returns a copy of `p` whose `Instantiate`, in all further copies too, gives one object."""
    built: list[Any] = []

    def instantiate(self: Params, *args: Any, **kwargs: Any) -> Any:
        if not built:
            built.append(p.Instantiate(*args, **kwargs))
        return built[0]

    copy = p.Copy()
    shared_type = _ParamsType(type(p).__name__, (type(p),), {"Instantiate": instantiate})
    object.__setattr__(copy, "__class__", shared_type)
    return copy
