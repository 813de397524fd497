"""Pre-training of an encoder on audio with no text."""

from asrkit.tasks.pretrain._best_rq import BestRqTask

__all__ = ["BestRqTask"]
