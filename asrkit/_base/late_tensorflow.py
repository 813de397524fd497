"""Stands in for `tensorflow` in the modules that an ONNX export uses too, and imports it on use."""

from typing import Any


def __getattr__(name: str) -> Any:
    if name.startswith("__"):  # Tools that inspect modules ask for these.
        raise AttributeError(name)
    import tensorflow

    return getattr(tensorflow, name)
