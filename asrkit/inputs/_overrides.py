"""Tells what a subclass has overridden, so that no fast path bypasses it."""


def overrides(part: object, base: type, name: str) -> bool:
    """Returns whether `part` has another method of this name than `base` has."""
    return name in vars(part) or getattr(type(part), name) is not getattr(base, name)


def is_defined_later(part: object, name: str, than: str) -> bool:
    """Returns whether one method comes from a more derived class than another does."""
    scopes = [vars(part), *map(vars, type(part).__mro__)]
    nearest = next(scope for scope in scopes if name in scope or than in scope)
    return than not in nearest
