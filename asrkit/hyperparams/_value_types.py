"""Checks and parses the values of Params by their declared type."""

import ast
import contextlib
import math
import numbers
import re
import types
import typing
import warnings
from collections.abc import Mapping
from typing import Any, Literal

_NONE = {"none", "nonetype", "null"}
_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}
_DESCRIPTIONS = {bool: "true or false", int: "an integer", float: "a number", str: "a string"}


class Mismatch(Exception):
    """A value is not of the declared type."""


def options(kind: Any) -> tuple[Any, ...]:
    """Returns the members of a union, or just `kind`."""
    is_union = typing.get_origin(kind) in (typing.Union, types.UnionType)
    return typing.get_args(kind) if is_union else (kind,)


def describe(kind: Any) -> str:
    if len(options(kind)) > 1:
        return " or ".join(describe(option) for option in options(kind))
    if typing.get_origin(kind) is Literal:
        return "one of " + ", ".join(repr(choice) for choice in typing.get_args(kind))
    if kind is types.NoneType:
        return "None"
    if typing.get_origin(kind):
        return re.sub(r"asrkit(\.[a-z_]+)+\.", "", str(kind))
    return _DESCRIPTIONS.get(kind) or str(getattr(kind, "__qualname__", kind))


def conform(value: Any, kind: Any) -> Any:
    """Returns `value` as exactly the declared type: 1 becomes 1.0, a list becomes a tuple."""
    for option in options(kind):
        with contextlib.suppress(Mismatch, OverflowError):
            return _conform_to_one(value, option)
    raise Mismatch


def _conform_to_one(value: Any, kind: Any) -> Any:
    origin, arguments = typing.get_origin(kind) or kind, typing.get_args(kind)
    if kind is Any:
        return conform(value, _plain_type_of(value))
    if origin is Literal:
        if any(type(value) is type(choice) and value == choice for choice in arguments):
            return value
    elif kind in (int, float):
        family = numbers.Integral if kind is int else numbers.Real
        if isinstance(value, family) and not isinstance(value, bool) and math.isfinite(value):
            return kind(value)
    elif origin in (list, tuple):
        if isinstance(value, list | tuple):
            if origin is list or not arguments or arguments[-1] is ...:
                arguments = (arguments[:1] or (Any,)) * len(value)
            if len(arguments) == len(value):
                return origin(map(conform, value, arguments))
    elif origin is dict:
        if isinstance(value, Mapping):
            key_kind, item_kind = arguments or (Any, Any)
            return {conform(key, key_kind): conform(item, item_kind) for key, item in value.items()}
    elif isinstance(value, kind):
        return value
    raise Mismatch


def _plain_type_of(value: Any) -> Any:
    """Returns the type of a value for an untyped key, which may hold only what text can."""
    for kind in (types.NoneType, bool, int, float, str, list, tuple):
        if isinstance(value, kind):
            return kind
    if isinstance(value, Mapping):
        return dict
    raise Mismatch


def parse(text: str, kind: Any) -> Any:
    """Reads a value of the declared type. Text is only ever read as a literal."""
    for reading in _readings(text):
        with contextlib.suppress(Mismatch):
            return conform(reading, kind)
    raise Mismatch


def _readings(text: str) -> list[Any]:
    """Returns what `text` could mean, the likeliest first."""
    readings: list[Any] = [None] if text.lower() in _NONE else []
    with (
        contextlib.suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError),
        warnings.catch_warnings(action="ignore"),
    ):
        readings.append(literal := ast.literal_eval(text))
        if isinstance(literal, float) and "e" in text.lower() and literal.is_integer():
            readings.append(int(literal))  # 1e5 steps
    if text.lower() in _BOOLEANS:
        readings.append(_BOOLEANS[text.lower()])
    if text and not text.startswith(("'", '"')):
        readings.append(text)
    return readings
