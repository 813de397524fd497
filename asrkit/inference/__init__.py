"""Using a trained model."""

from asrkit._text.transcripts import Transcript, Word
from asrkit.inference._recognizer import Recognizer
from asrkit.inference._stream import Stream

__all__ = ["Recognizer", "Stream", "Transcript", "Word"]
