"""What is measured of asrkit with no peer, where that needs TensorFlow in the process."""

import functools
from pathlib import Path

import numpy as np
import tensorflow as tf

from asrkit import registry
from asrkit.core import Batch, Padded, Seed
from asrkit.core._graphs import compiled
from asrkit.runner.cluster._devices import Devices, Replicas
from asrkit.runner.train._gradients import Gradients
from asrkit.tasks.asr import TransducerHead
from benchmarks import runs, work
from benchmarks.ours import whole
from benchmarks.work import Measured, timed


def matrix_rate() -> Measured:
    """Measures the FLOP/s of large matrix products, in the faster of NumPy and TensorFlow."""
    x = work.normal(2048, 2048)
    products = (functools.partial(tf.matmul, *[tf.constant(x)] * 2), lambda: x @ x)
    seconds = min(np.median(timed(product)[0]) for product in products)
    return Measured([], {"flops": 2 * 2048**3 / seconds})


def _transducer_head(window: int | None) -> Measured:
    head = TransducerHead.Params(window=window).Instantiate(144, 1024)

    def step(x: Padded, labels: Padded) -> list[tf.Tensor]:
        with tf.GradientTape() as tape:
            tape.watch(x.values)
            loss = head.loss(x, labels, Seed(tf.constant([1, 2])))
        return tape.gradient(loss, [x.values, *head.trainable_variables])

    rows, frames = work.TRANSDUCER_LOGITS[:2]
    x, labels, sizes = (
        work.normal(rows, frames, 144),
        work.labels(rows),
        tf.TensorSpec([None], "int32"),
    )
    specs = tf.TensorSpec([None, None, 144]), tf.TensorSpec([None, None], "int32")
    graph = compiled(step, *(Padded(spec, sizes) for spec in specs))
    graph(whole(x[:1, :2]), whole(labels[:1, :1]))
    before = work.peak_bytes()
    seconds, _ = timed(lambda: graph(whole(x), whole(labels)))
    return Measured(seconds, {"bytes": work.peak_bytes() - before})


def pruned_head() -> Measured:
    return _transducer_head(5)


def full_head() -> Measured:
    return _transducer_head(None)


def step_for_xla() -> Measured:
    """Writes the forward and backward pass of librispeech.Conformer on the sample's mean clip."""
    recipe, settings = "librispeech.Conformer", f"{runs.settings(dim=256)};train.xla:True"
    model, feed = runs.model_and_feed(recipe, settings)
    seconds, tokens = feed.corpus.seconds.mean(), round(feed.token_counts.mean())
    batch = Batch(
        whole(tf.zeros([1, round(100 * seconds), 80])), whole(tf.ones([1, tokens], "int32"))
    )
    p = registry.get_params(recipe).FromText(settings)
    gradients = Gradients(p, model, Replicas(Devices()))
    backward = tf.function(lambda *x: gradients.backward(*x), autograph=False, jit_compile=True)
    rest = tf.constant(1), tf.constant([1, 2], tf.int64), tf.constant(1.0)
    lowered = backward.experimental_get_compiler_ir(batch, *rest)
    Path("step.hlo").write_bytes(lowered(stage="hlo_serialized"))
    return Measured([], {}, seconds)


if __name__ == "__main__":
    work.serve(globals())
