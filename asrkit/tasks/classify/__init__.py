"""Audio classification."""

from asrkit.tasks.classify._task import ClassifierTask

__all__ = ["ClassifierTask"]
