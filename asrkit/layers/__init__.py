"""The Conformer encoder and the small parts that models are built from."""

from asrkit.layers._basic import LayerNorm, Linear, dropout
from asrkit.layers._conformer import Conformer

__all__ = ["Conformer", "LayerNorm", "Linear", "dropout"]
