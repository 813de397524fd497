"""From a corpus to batches: features, tokens, augmentation and the batch plan."""

from asrkit.inputs._features import LogMel, SpecAugment
from asrkit.inputs._speech import SpeechInput
from asrkit.inputs._tokenizers import Characters, SentencePieces, Tokenizer, Words

__all__ = [
    "Characters",
    "LogMel",
    "SentencePieces",
    "SpecAugment",
    "SpeechInput",
    "Tokenizer",
    "Words",
]
