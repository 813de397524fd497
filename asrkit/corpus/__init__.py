"""Corpora where they lie, as one kind of index. Nothing here imports TensorFlow."""

from asrkit.corpus._dataset import Dataset
from asrkit.corpus._librispeech import LibriSpeech
from asrkit.corpus._sphinx import An4
from asrkit.corpus._synthetic import SyntheticDigits

__all__ = ["An4", "Dataset", "LibriSpeech", "SyntheticDigits"]
