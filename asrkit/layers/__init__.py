"""The encoders, and the small parts that models are built from."""

from asrkit.layers._basic import LayerNorm, Linear, dropout
from asrkit.layers._conformer import Chunks, Conformer
from asrkit.layers._lstm import BiLstm
from asrkit.layers._wav2vec2 import Wav2Vec2, Wav2Vec2Layout

__all__ = [
    "BiLstm",
    "Chunks",
    "Conformer",
    "LayerNorm",
    "Linear",
    "Wav2Vec2",
    "Wav2Vec2Layout",
    "dropout",
]
