"""The encoders, and the parts that encoders and decoders are built from. See docs/layers.md."""

from asrkit.layers._attention import (
    CausalSelfAttention,
    CrossAttention,
    SelfAttention,
    add_positions,
)
from asrkit.layers._basic import FeedForward, LayerNorm, Linear, dropout, gelu, residual, swish
from asrkit.layers._conformer import Conformer
from asrkit.layers._convolution import ConvolutionModule, DepthwiseConvolution
from asrkit.layers._e_branchformer import EBranchformer
from asrkit.layers._fast_conformer import FastConformer, FastConformerLayout
from asrkit.layers._lstm import BiLstm
from asrkit.layers._recurrence import lstm_outputs, lstm_step
from asrkit.layers._scan import scan
from asrkit.layers._streaming import Chunks, attention_span, prepend_past
from asrkit.layers._subsampling import Subsampling
from asrkit.layers._wav2vec2 import Wav2Vec2
from asrkit.layers._wav2vec2_layout import Wav2Vec2Layout
from asrkit.layers._whisper import WhisperEncoder
from asrkit.ops._plain_layers import AttentionSpan

__all__ = [
    "AttentionSpan",
    "BiLstm",
    "CausalSelfAttention",
    "Chunks",
    "Conformer",
    "ConvolutionModule",
    "CrossAttention",
    "DepthwiseConvolution",
    "EBranchformer",
    "FastConformer",
    "FastConformerLayout",
    "FeedForward",
    "LayerNorm",
    "Linear",
    "SelfAttention",
    "Subsampling",
    "Wav2Vec2",
    "Wav2Vec2Layout",
    "WhisperEncoder",
    "add_positions",
    "attention_span",
    "dropout",
    "gelu",
    "lstm_outputs",
    "lstm_step",
    "prepend_past",
    "residual",
    "scan",
    "swish",
]
