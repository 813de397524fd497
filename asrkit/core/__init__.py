"""The types and interfaces that layers, inputs, tasks and the runner meet on."""

import importlib
from typing import TYPE_CHECKING, Any

from asrkit.core._assets import Assets
from asrkit.core._features import FeatureExtractor, FeatureStream
from asrkit.core._padded import Padded
from asrkit.core._serving import Guidance, GuidedTranscriber, LiveTranscript
from asrkit.core._transcriber import (
    BoundedTranscriber,
    OpenTranscript,
    ScoringTranscriber,
    SpottingTranscriber,
    Transcriber,
    TunableTranscriber,
)
from asrkit.core._vocabulary import (
    PhoneVocabulary,
    Pronunciation,
    SpecialIds,
    TokenNgrams,
    Vocabulary,
)

if TYPE_CHECKING:
    from asrkit.core._greedy import GreedyTranscriber
    from asrkit.core._input import Batch, Feed, HostShare, Input, RepeatingFeed, Step
    from asrkit.core._layer import Layer, StagedLayer, StreamingLayer, stages_of
    from asrkit.core._memory import MemoryEstimator, memory_of
    from asrkit.core._multi_task import OtherTask, SharedEncoder
    from asrkit.core._packing import Example, Packer, PackingTask
    from asrkit.core._portable import Prediction, Stepper
    from asrkit.core._recipe import AdaptiveRecipe, MultiTaskRecipe, Recipe, RunParams
    from asrkit.core._seed import Seed, fold
    from asrkit.core._split_layer import SplitLayer
    from asrkit.core._task import (
        ExportableTask,
        LabelLearner,
        Metric,
        Task,
        TranscribingTask,
        UnlabelledTask,
    )
    from asrkit.core._train_params import TrainParams
    from asrkit.core._tuning import TuningFacts, TuningRecipe
    from asrkit.core._weights import named_weights, weight

__all__ = [
    "AdaptiveRecipe",
    "Assets",
    "Batch",
    "BoundedTranscriber",
    "Example",
    "ExportableTask",
    "FeatureExtractor",
    "FeatureStream",
    "Feed",
    "GreedyTranscriber",
    "Guidance",
    "GuidedTranscriber",
    "HostShare",
    "Input",
    "LabelLearner",
    "Layer",
    "LiveTranscript",
    "MemoryEstimator",
    "Metric",
    "MultiTaskRecipe",
    "OpenTranscript",
    "OtherTask",
    "Packer",
    "PackingTask",
    "Padded",
    "PhoneVocabulary",
    "Prediction",
    "Pronunciation",
    "Recipe",
    "RepeatingFeed",
    "RunParams",
    "ScoringTranscriber",
    "Seed",
    "SharedEncoder",
    "SpecialIds",
    "SplitLayer",
    "SpottingTranscriber",
    "StagedLayer",
    "Step",
    "Stepper",
    "StreamingLayer",
    "Task",
    "TokenNgrams",
    "TrainParams",
    "Transcriber",
    "TranscribingTask",
    "TunableTranscriber",
    "TuningFacts",
    "TuningRecipe",
    "UnlabelledTask",
    "Vocabulary",
    "fold",
    "memory_of",
    "named_weights",
    "stages_of",
    "weight",
]

_WITH_TENSORFLOW = (
    "_greedy _input _layer _memory _multi_task _packing _portable _recipe _seed "
    "_split_layer _task _train_params _tuning _weights"
)

if not TYPE_CHECKING:  # Hidden, so that mypy reports a misspelt name.

    def __getattr__(name: str) -> Any:
        """Imports TensorFlow only when a name needs it, so that an ONNX export runs without."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        for home in _WITH_TENSORFLOW.split():
            members = vars(importlib.import_module(f"{__name__}.{home}"))
            globals().update({each: members[each] for each in members.keys() & __all__})
        return globals()[name]
