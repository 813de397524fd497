"""Corpora where they lie, as one kind of index. Only a remote path makes TensorFlow load."""

from asrkit.corpus._custom import Corpus, Mixture
from asrkit.corpus._dataset import Dataset
from asrkit.corpus._public import An4, Fsdd, LibriSpeech
from asrkit.corpus._synthetic import SyntheticDigits

__all__ = ["An4", "Corpus", "Dataset", "Fsdd", "LibriSpeech", "Mixture", "SyntheticDigits"]
