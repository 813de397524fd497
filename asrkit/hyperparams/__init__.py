"""Typed, hierarchical Params, and their text form. See docs/params.md."""

from asrkit.hyperparams._params import Configurable, Define, Params

__all__ = ["Configurable", "Define", "Params"]
