"""From a corpus to batches: features, tokens, augmentation and the batch plan."""

from asrkit.inputs._cache import AudioCache
from asrkit.inputs._columns import CategoryColumn, Column, NumberColumn
from asrkit.inputs._features import Frontend, LingvoLogMel, LogMel, SpecAugment, Waveform
from asrkit.inputs._noise import Noise
from asrkit.inputs._speech import SpeechInput
from asrkit.inputs._text import TextNormalizer
from asrkit.inputs._tokenizers import Characters, Labels, SentencePieces, Tokenizer, Words

__all__ = [
    "AudioCache",
    "CategoryColumn",
    "Characters",
    "Column",
    "Frontend",
    "Labels",
    "LingvoLogMel",
    "LogMel",
    "Noise",
    "NumberColumn",
    "SentencePieces",
    "SpecAugment",
    "SpeechInput",
    "TextNormalizer",
    "Tokenizer",
    "Waveform",
    "Words",
]
