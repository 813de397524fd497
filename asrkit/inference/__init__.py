"""Using a trained model."""

from asrkit.inference._recognizer import Recognizer

__all__ = ["Recognizer"]
