"""Tells whether a subclass has overridden a method, and so left a faster equivalent behind."""


def is_overridden(part: object, method: str, base: type) -> bool:
    """Returns whether `part` has another `method` than the one that `base` has."""
    return _depth(part, method) < type(part).__mro__.index(base)


def is_overridden_without(part: object, method: str, companion: str) -> bool:
    """Returns whether `method` comes from a later subclass than `companion` does.

    A class that defines both vouches that they agree. One that redefines `method` alone does not.
    """
    return _depth(part, method) < _depth(part, companion)


def _depth(part: object, method: str) -> int:
    """Returns where `method` is defined: a place in the class's MRO, or -1 for the instance."""
    owners = [part, *type(part).__mro__]
    return next(depth for depth, owner in enumerate(owners, -1) if method in vars(owner))
