"""The types and interfaces that layers, inputs, tasks and the runner meet on."""

from asrkit.core._input import Input
from asrkit.core._layer import Layer, weight
from asrkit.core._padded import Padded
from asrkit.core._recipe import Recipe, TrainParams
from asrkit.core._seed import Seed
from asrkit.core._task import Metric, Task

__all__ = [
    "Input",
    "Layer",
    "Metric",
    "Padded",
    "Recipe",
    "Seed",
    "Task",
    "TrainParams",
    "weight",
]
