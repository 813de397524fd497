"""Bundles of tiny models with random weights, which write something in nearly every frame."""

import tensorflow as tf

from asrkit import registry
from asrkit._store import bundles
from asrkit._store.model import Model
from asrkit.core import _assets
from support.corpora import TINY
from support.random_models import with_random_weights

STREAMS = "task.encoder.chunks:Chunks;task.encoder.chunks.size:3;task.encoder.chunks.history:5"


def random_bundle(folder, overrides=""):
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
    bundles.write(folder, p, assets, model)
    return folder
