"""Bundles of tiny models with random weights, which write something in nearly every frame."""

import tensorflow as tf

from asrkit import registry
from asrkit._store import bundles
from asrkit._store.model import Model
from asrkit.core import _assets
from asrkit.core._padded import one_row
from support.corpora import TINY
from support.random_models import with_random_weights

STREAMS = "task.encoder.chunks:Chunks;task.encoder.chunks.size:3;task.encoder.chunks.history:5"


def random_bundle(folder, overrides="", centred_on=None):
    """On the samples `centred_on`, its text varies: the frames have a mean of 0, and no <unk>."""
    p = registry.get_params("demo.Conformer").FromText(f"{TINY};input.tokenizer:Characters")
    assets = {
        _assets.TOKENS: _assets.dump(tokens=["<blank>", "<unk>", *" aé語"]),
        _assets.STATISTICS: _assets.dump(mean=[10] * 40, stddev=[4] * 40),
    }
    tf.random.set_seed(1)
    model = Model(p.FromText(overrides), assets)
    with_random_weights(model.task)
    for name, variable in model.weights.items():
        variable.assign(variable * (0.1 if name.endswith("bias") else 1))
    if centred_on is not None:
        encoder = model.task.encoder
        encoded = encoder(model.extractor(one_row(tf.constant(centred_on))))
        last = (encoder.blocks or [encoder.subsampling])[-1]
        last.norm.bias.assign_sub(tf.reduce_mean(encoded.values[0], 0))
        for head in model.task.heads.values():
            head.output.bias[1].assign(-30)
    bundles.write(folder, p, assets, model)
    return folder
