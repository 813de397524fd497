"""From a corpus to batches: features, tokens, augmentation and the batch plan."""

from asrkit._tokens.built_in import Characters, Labels, SentencePieces, Words
from asrkit._tokens.keyword_labels import KeywordLabels
from asrkit._tokens.lexicon import Lexicon
from asrkit._tokens.text import TextNormalizer
from asrkit._tokens.tokenizer import Tokenizer
from asrkit._tokens.tokenizer_json import HuggingFaceTokenizer
from asrkit.inputs._augmentation import Augmentation, ClipAugmentation
from asrkit.inputs._cache import AudioCache
from asrkit.inputs._columns import CategoryColumn, Column, LanguageColumn, NumberColumn
from asrkit.inputs._frontends import Frontend, LingvoLogMel, LogMel, Waveform
from asrkit.inputs._keywords import KeywordInput
from asrkit.inputs._noise import Noise
from asrkit.inputs._parakeet_frontend import ParakeetLogMel
from asrkit.inputs._reverberation import Reverberation
from asrkit.inputs._spec_augment import SpecAugment
from asrkit.inputs._speech import SpeechInput
from asrkit.inputs._whisper_frontend import WhisperLogMel

__all__ = [
    "AudioCache",
    "Augmentation",
    "CategoryColumn",
    "Characters",
    "ClipAugmentation",
    "Column",
    "Frontend",
    "HuggingFaceTokenizer",
    "KeywordInput",
    "KeywordLabels",
    "Labels",
    "LanguageColumn",
    "Lexicon",
    "LingvoLogMel",
    "LogMel",
    "Noise",
    "NumberColumn",
    "ParakeetLogMel",
    "Reverberation",
    "SentencePieces",
    "SpecAugment",
    "SpeechInput",
    "TextNormalizer",
    "Tokenizer",
    "Waveform",
    "WhisperLogMel",
    "Words",
]
