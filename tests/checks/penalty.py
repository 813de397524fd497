"""custom.Whisper with a penalty toward the base's outputs, for check_forgetting.py."""

import functools

import tensorflow as tf

from asrkit import registry
from asrkit._pretrained.find import find_source
from asrkit.core import Metric
from asrkit.params import custom
from asrkit.tasks.asr import WhisperTask
from asrkit.tasks.asr._whisper.packing import FIRST_TARGET

BASE, WEIGHT = "openai/whisper-tiny", 0.3


@functools.cache
def base_task():
    with tf.init_scope():
        model = (source := find_source(BASE)).model(source.params())
    for each in model.weights.values():
        each._trainable = False
    return model.task


def log_probs(task, features, tokens):
    return task.heads["attention"].window_log_probs(task.encoder(features, None), tokens, None)


class PenalizedTask(WhisperTask):
    """Adds the KL divergence from the base's next token, at every place of each window."""

    class Params(WhisperTask.Params):
        pass

    def loss(self, features, labels, seed):
        tokens = labels.zeroed()
        own, base = (log_probs(each, features, tokens) for each in (self, base_task()))
        base, targets = tf.stop_gradient(base), tf.pad(tokens[:, 1:], [[0, 0], [0, 1]])
        divergence = tf.where(labels.mask(), tf.reduce_sum(tf.exp(base) * (base - own), 2), 0)
        is_text = tf.range(tf.shape(tokens)[1]) + 1 >= labels.columns[FIRST_TARGET][:, None]
        counts = tf.cast(labels.mask() & is_text, tf.float32)
        losses = WEIGHT * divergence - counts * tf.gather(own, targets, batch_dims=2)
        return {"loss": Metric(tf.reduce_sum(losses, 1), tf.reduce_sum(counts, 1))}


@registry.RegisterSingleTaskModel
class Whisper(custom.Whisper):
    def Task(self):
        p, keys = super().Task(), ("encoder", "heads", "search", "metric", "packing")
        return PenalizedTask.Params().Set(**{key: p.Get(key) for key in keys})
