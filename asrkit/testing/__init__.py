"""Checks that hold a part, built in or your own, to the contract of its base class."""

from asrkit.testing._datasets import check_dataset
from asrkit.testing._inputs import check_augmentation, check_frontend, check_tokenizer
from asrkit.testing._layers import check_layer, pad_with_nan, random_padded
from asrkit.testing._optimizers import check_schedule, check_update_rule
from asrkit.testing._tasks import check_head, check_task

__all__ = [
    "check_augmentation",
    "check_dataset",
    "check_frontend",
    "check_head",
    "check_layer",
    "check_schedule",
    "check_task",
    "check_tokenizer",
    "check_update_rule",
    "pad_with_nan",
    "random_padded",
]
