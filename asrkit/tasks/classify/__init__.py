"""Audio classification."""

from asrkit.tasks.classify._keyword_task import KeywordTask
from asrkit.tasks.classify._keyword_windows import KeywordWindows
from asrkit.tasks.classify._task import ClassifierTask

__all__ = ["ClassifierTask", "KeywordTask", "KeywordWindows"]
