"""Checks that hold a part, built in or your own, to the contract of its base class."""

from asrkit.testing._layers import check_layer, pad_with_nan, random_padded

__all__ = ["check_layer", "pad_with_nan", "random_padded"]
