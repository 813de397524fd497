"""asrkit's side of the benchmarks of fine-tuning: the recipes' defaults, for three epochs."""

import json
import time
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import tensorflow as tf

import asrkit
from asrkit._pretrained.find import find_source
from asrkit._store.logdir import Logdir
from asrkit.core import Padded
from asrkit.core._lora import matrix_of
from asrkit.inputs._plan import BatchPlan
from benchmarks import runs, work
from benchmarks.work import Measured

_EPOCHS = 3


def _tune(recipe: str, base: str, utterances: Mapping[Path, str], keys: str = "") -> Measured:
    """Times a whole run without its scoring, and leaves its settings for the peer."""
    data = runs.manifest(utterances.items())
    keys += f";train.init_from:{base};dev:Corpus;dev.split:train;test:None;train.score_start:False"
    lengths = np.array([[work.duration([file]) * work.RATE for file in utterances]], np.int64)
    p = runs.params_for(recipe, data, keys)
    plan = BatchPlan(lengths, int(p.input.batch_seconds * work.RATE), p.input.length_jitter, 1)
    steps = _EPOCHS * plan.steps_per_epoch
    keys += "".join(f";train.{x}_steps:{steps}" for x in ("max", "cosine", "save_interval"))

    start = time.perf_counter()
    run = asrkit.train(recipe, data_dir=data, logdir="run", overrides=keys, job="trainer")
    seconds = time.perf_counter() - start

    saved = Logdir(Path("run")).checkpoints.final_weights(steps)
    matrices = sorted(set(filter(None, map(matrix_of, saved))))
    settings = {"matrices": matrices, "rank": p.train.lora.rank, "seconds": p.input.batch_seconds}
    Path("settings.json").write_text(json.dumps(settings))
    audio = run.metrics()[-1]["epochs"] * work.duration(list(utterances))
    return Measured([seconds], {"loss": _base_loss(base, utterances)}, audio)


def _base_loss(base: str, utterances: Mapping[Path, str]) -> float:
    """Returns the first utterance's negative log likelihood, which the peer must agree on."""
    source, (file, text) = find_source(base), next(iter(utterances.items()))
    p = source.params()
    model = source.model(p.FromText("task.heads.attention.language:fa" * (base == work.WHISPER)))
    features = model.audio_decoder.features_of([work.resampled(file)], work.RATE)
    ids = model.vocabulary.encode(work.as_sentence(text))
    labels = Padded(tf.constant([ids]), tf.constant([len(ids)]))
    return float(model.task.loss(features, labels, None)["loss"].total[0])


def finetune_parakeet() -> Measured:
    return _tune("custom.Parakeet", work.PARAKEET, work.speechocean())


def finetune_whisper() -> Measured:
    return _tune("custom.Whisper", work.WHISPER, work.persian(), "input.language:fa")


if __name__ == "__main__":
    work.serve(globals())
