"""The recipes' training steps on made-up batches, in their own sizes or in small ones."""

from collections.abc import Collection
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from asrkit import registry
from asrkit.core import Batch, LabelLearner, Padded, RunParams, Step, named_weights
from asrkit.hyperparams._tree import key_texts
from asrkit.runner.cluster._devices import Devices, Replicas
from asrkit.runner.train import _lora
from asrkit.runner.train._gradients import Gradients
from asrkit.runner.train._groups import WeightGroups
from asrkit.runner.train._sharding import OptimizerState
from asrkit.runner.train._updates import DeviceUpdates, buckets_of
from asrkit.tasks.asr._whisper.packing import FIRST_TARGET
from asrkit.tasks.classify import KeywordTask

FAMILIES = {
    "pruned transducer and CTC": "librispeech.Conformer",
    "Transformer decoder and CTC": "librispeech.ConformerAttention",
    "CTC-CRF": "librispeech.Mini",
    "LSTMs": "librispeech.Las",
    "wav2vec2": "librispeech.Wav2Vec2",
    "Parakeet, by LoRA": "custom.Parakeet",
    "Whisper, by LoRA": "custom.Whisper",
    "classifier": "fsdd.Classifier",
}
_SMALL = {"num_blocks": 1, "num_layers": 1, "num_heads": 2, "dim": 16, "attention_dim": 8}
_SMALL |= {"kernel_size": 3, "feed_forward_ratio": 2, "feed_forward_dim": 24, "window_frames": 48}
_SMALL |= {"subsampling_channels": 4, "residual_convolutions": 1, "position_groups": 2}
_LAYOUTS = {"Wav2Vec2": "Wav2Vec2Layout", "FastConformer": "FastConformerLayout"}


class Size(NamedTuple):
    """A step to time: its recipe, its micro-batch, and its blocks unless they are the recipe's."""

    recipe: str
    rows: int
    frames: int = 1500
    blocks: int | None = None


# 16 rows are one card's share of librispeech.Conformer's step among eight, and 128 are all of it.
TIMED = {
    "accelerator": [
        Size("librispeech.Conformer", 16),
        Size("librispeech.Conformer", 128),
        Size("librispeech.ConformerCtc", 16),
        Size("librispeech.ConformerCtc", 128),
        Size("custom.Parakeet", 16),
        Size("custom.Whisper", 8, 3000),
    ],
    "cpu": [Size("librispeech.Conformer", 2, 400, 2), Size("librispeech.ConformerCtc", 2, 400, 2)],
}
_WHISPER_SMALL = {"dim": 768, "num_blocks": 12, "num_heads": 12, "feed_forward_dim": 3072}


def timed_step(size: Size) -> "MadeUpStep":
    """Returns a step in bfloat16. Those of `custom` have the sizes of their default bases."""
    p = registry.get_params(size.recipe).FromText("train.precision:bfloat16")
    encoder, bins, vocabulary = p.Get("task.encoder"), 80, 1024
    if size.recipe == "custom.Parakeet":
        p.FromText(
            "train.freeze:();train.cache_gigabytes:0;task.encoder.layout:FastConformerLayout"
        )
        p.FromText("task.heads.tdt.dim:640;task.heads.tdt.num_layers:2")
        encoder, bins, vocabulary = p.Get("task.encoder.layout"), 128, 8193
    elif size.recipe == "custom.Whisper":
        for part in (encoder, *p.Get("task.heads").values()):
            part.Set(**_WHISPER_SMALL)
        vocabulary = 51865
    if size.blocks:
        encoder.Set(num_blocks=size.blocks)
    return MadeUpStep(p, size.rows, size.frames, bins, vocabulary)


def encoder_name(p: RunParams) -> str:
    """Returns the name of the encoder's class, or nothing if the task has no such key."""
    return p.Get("task.encoder").cls.__name__ if hasattr(p.task, "encoder") else ""


def small_params(recipe: str, overrides: str = "", dropout: float = 0) -> RunParams:
    """Returns a recipe's Params with one narrow block, all of it trained, and nothing random.

    `dropout` is the encoder's, or else the task's own.
    """
    p = registry.get_params(recipe)
    p.FromText("train.freeze:();train.cache_gigabytes:0;train.round_frozen:False")
    p.FromText("train.freeze_steps:0;train.clip_norm:None;train.weight_noise:0")
    if layout := _LAYOUTS.get(encoder_name(p)):
        p.FromText(f"task.encoder.layout:{layout}")
    if layout == "Wav2Vec2Layout":
        p.Set(**{"task.encoder.layout.channels": (8,) * 7})
    sizes = _SMALL | {"dropout": 0, "time_mask_share": 0}
    for key in filter(lambda key: key.startswith("task."), key_texts(p)):
        if (name := key.rpartition(".")[2]) in sizes and p.Get(key):
            p.Set(**{key: sizes[name]})
    if getattr(p.task, "intermediate_blocks", ()):  # Such a loss needs a block after it.
        p.FromText("task.encoder.num_blocks:2;task.intermediate_blocks:(1,)")
    if p.train.lora:
        p.train.lora.Set(rank=2, alpha=2)
    if dropout:
        p.Set(**{"task.encoder.dropout" if encoder_name(p) else "task.dropout": dropout})
    return p.FromText(overrides)


class Call(NamedTuple):
    """A tf.function for XLA, with its arguments and its variables."""

    function: Any
    arguments: tuple[Any, ...]
    read: Collection[tf.Variable] = ()
    changed: Collection[tf.Variable] = ()

    def hlo(self, stage: str) -> Any:
        return self.function.experimental_get_compiler_ir(*self.arguments)(stage=stage)


class MadeUpStep:
    """A task with seeded weights, its gradients as the trainer computes them, and one batch."""

    def __init__(
        self,
        p: RunParams,
        rows: int = 3,
        frames: int = 45,
        bins: int = 24,
        vocabulary: int = 9,
        replicas: Replicas | None = None,
    ) -> None:
        replicas, random = replicas or Replicas(Devices()), np.random.default_rng(0)
        if encoder_name(p) == "Wav2Vec2":
            frames, bins = 160 * frames, 1
        elif p.task.cls is KeywordTask:
            frames, bins = 1280 * frames, 1  # Three windows of 1.2 s, by default.
        tf.random.set_seed(0)
        with replicas.strategy.scope():
            task = p.task.Instantiate(bins, vocabulary)
            self.weights = named_weights(task)
            self.weights |= _lora.new_factors(p.train, self.weights)
        for name in (each for each in self.weights if each.endswith(":lora_b")):
            self.weights[name].assign(random.normal(0, 0.1, self.weights[name].shape))
        input = SimpleNamespace(feature_dim=bins, column_types=dict)
        model: Any
        model = SimpleNamespace(
            task=task, weights=self.weights, input=input, of_task=lambda _: model
        )
        self.gradients = Gradients(p, model, replicas)

        tokens = (
            1 if "Classifier" in p.task.cls.__name__ else 3 if bins == 1 else max(frames // 17, 3)
        )
        shares = np.linspace(1, 0.85, rows)
        values = np.resize(random.standard_normal([4001], np.float32), [rows, frames, bins])
        ids = random.integers(2, vocabulary, [rows, tokens], np.int32)
        features, labels = (
            Padded(tf.constant(x), tf.constant(np.maximum(shares * x.shape[1], 1), tf.int32))
            for x in (values, ids)
        )
        if isinstance(task, LabelLearner):
            task.learn_from_labels([tf.RaggedTensor.from_tensor(*labels)])
        is_packed = getattr(p.task, "packing", None)
        self.batch = Batch(
            features, labels, {FIRST_TARGET: tf.ones([rows], tf.int32)} if is_packed else {}
        )
        self.arguments = (self.batch, tf.constant(rows), tf.constant([1, 2], tf.int64), tf.ones([]))
        self._p, self._replicas = p, replicas

    def loss_and_gradient(self, loss_scale: float = 1.0) -> tuple[float, Any]:
        """Returns the batch's summed loss, and its gradient as one vector."""
        self.gradients.dry_run({"main": self.batch})
        step = Step([self.batch], [len(self.batch.features.lengths)], 0, 0)
        values, metrics, is_finite = self.gradients.compute(step, 1, loss_scale)
        if not is_finite:
            return np.nan, np.nan
        total, weight = metrics["loss"]
        return total, weight * self._replicas.strategy.experimental_local_results(values)[0].numpy()

    def for_xla(self) -> Call:
        """Returns one program that gives the same."""
        gradients = self.gradients

        def step(*arguments: Any) -> tuple[tf.Tensor, tf.Tensor]:
            metrics = gradients.backward(*arguments)
            return metrics[gradients.metric_names["main"].index("loss"), 0], gradients.drain()

        function = tf.function(step, autograph=False, jit_compile=True)
        return Call(function, self.arguments, self.weights.values(), gradients.sums)

    def update_for_xla(self) -> Call:
        """Returns the program that clips a gradient, and updates and averages the weights."""
        p, replicas = self._p, self._replicas
        groups = WeightGroups(p.train, self.weights)
        (shard,) = OptimizerState(p.train, groups, self.weights, replicas).shards
        updates = DeviceUpdates(p, replicas, groups, [shard], self.gradients)
        update = tf.function(
            lambda *x: updates.update(shard, False, *x), autograph=False, jit_compile=True
        )
        buckets = buckets_of(self.gradients.drain() + 1e-3)
        scalars = tf.constant([1, 1, *groups.rates(1).values()], tf.float32)
        changed = [*self.gradients.trained.values(), *shard.state.values()]
        return Call(update, (buckets, tf.ones([2]), scalars), self.weights.values(), changed)
