"""asrkit's side of each benchmark."""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

import asrkit
from asrkit import ops
from asrkit._text.transcripts import Transcript
from asrkit.core import Batch, HostShare, Padded, Seed, named_weights
from asrkit.core._graphs import compiled
from asrkit.core._padded import one_row
from asrkit.corpus._indexing import index_files
from asrkit.inputs import LogMel, SpecAugment
from asrkit.layers import Conformer
from asrkit.layers._conformer import _Past
from asrkit.ops._found import ids_of
from asrkit.ops._plain_layers import AttentionSpan
from asrkit.ops._search import CtcSearch
from asrkit.tasks.asr import Search
from benchmarks import runs, work
from benchmarks.work import Floats, Measured, timed


def whole(x: Any) -> Padded:
    return Padded(tf.convert_to_tensor(x), tf.fill([x.shape[0]], x.shape[1]))


def _save(weights: Mapping[str, tf.Variable]) -> None:
    np.savez("weights.npz", **{name: each.numpy() for name, each in weights.items()})


def _fail(row: int, reason: str) -> None:
    sys.exit(reason)


def encoder_step() -> Measured:
    encoder = Conformer.Params(dim=144).Instantiate(80)
    weights = {f"encoder.{k}": v for k, v in named_weights(encoder).items() if "blocks" in k}
    _save(weights)
    x, upstream = (tf.constant(work.normal(*work.ENCODER_INPUT, seed=n)) for n in (0, 1))

    def step(x: Padded, key: tf.Tensor | None = None) -> list[tf.Tensor]:
        with tf.GradientTape() as tape:
            tape.watch(y := x.values)
            for number, block in enumerate(encoder.blocks):
                seed = None if key is None else Seed(key).fold(number)
                y, _ = block(Padded(y, x.lengths), AttentionSpan(), _Past(), seed)
        return [y, *tape.gradient(y, [x.values, *weights.values()], upstream)]

    spec = Padded(tf.TensorSpec([None, None, 144]), tf.TensorSpec([None], tf.int32))
    graph, key = compiled(step, spec, tf.TensorSpec([2], tf.int32)), tf.constant([1, 2])
    seconds, _ = timed(lambda: graph(whole(x), key))
    y, by_x, *_ = step(whole(x))
    return Measured(seconds, {"output": y, "gradient": by_x})


def _train(recipe: str, unpruned: str) -> Measured:
    model, feed = runs.model_and_feed(recipe, runs.settings())
    layouts = [feed.layout(number) for number in range(work.STEPS)]
    ids = [[list(feed.corpus.ids.take(each.rows)) for each in x.micro_batches] for x in layouts]
    Path("steps.json").write_text(json.dumps(ids))

    batch = next(feed.steps(range(1), _fail)).batches[0]
    features, labels = (Padded(x.values[:1, : x.lengths[0]], x.lengths[:1]) for x in batch[:2])
    np.savez("utterance.npz", features=features.values, labels=labels.values)
    model, _ = runs.model_and_feed(recipe, f"{runs.settings()};{unpruned}")
    _save(model.weights)
    loss = model.task.loss(features, labels, None)["loss"].total[0]

    run = runs.train(recipe, Path("train.jsonl").absolute(), runs.settings(), work.STEPS)
    audio = np.array([each.samples / work.RATE for each in layouts[1:]])
    seconds = audio / [line["audio_seconds_per_second"] for line in run.metrics[1:]]
    waiting = np.mean([line["input_wait_share"] for line in run.metrics[1:]])
    outputs = {"loss": loss, "audio": audio, "waiting": waiting}
    return Measured(seconds.tolist(), outputs, audio.tolist())


def train_ctc() -> Measured:
    return _train(runs.CTC, "")


def train_transducer() -> Measured:
    return _train(runs.TRANSDUCER, "task.heads.transducer.window:None")


def _loss(loss: Callable[[Padded, Padded], tf.Tensor], shape: tuple[int, ...]) -> Measured:
    logits, labels = tf.constant(work.normal(*shape)), whole(work.labels(shape[0]))

    def step(logits: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        with tf.GradientTape() as tape:
            tape.watch(logits)
            losses = loss(whole(logits), labels)
        return losses, tape.gradient(losses, logits)

    graph = compiled(step, tf.TensorSpec(shape))
    seconds, (losses, gradient) = timed(lambda: graph(logits))
    return Measured(seconds, {"loss": losses, "gradient": gradient[-1]})


def ctc_loss() -> Measured:
    return _loss(ops.ctc_loss, work.CTC_LOGITS)


def transducer_loss() -> Measured:
    return _loss(ops.transducer_loss, work.TRANSDUCER_LOGITS)


def fbank() -> Measured:
    files = dict(list(work.librispeech().items())[::4])
    clips = [tf.constant(work.samples(file)) for file in files]
    frontend = LogMel.Params().Instantiate()
    compute = compiled(
        lambda x: frontend.normalized_features(one_row(x))[0][0], tf.TensorSpec([None])
    )
    seconds, features = timed(lambda: [compute(clip) for clip in clips])
    return Measured(seconds, {"features": features[0]}, work.duration(files))


def input_pipeline() -> Measured:
    _, feed = runs.model_and_feed(runs.CTC, runs.settings())
    steps = feed.steps(range(10**6), _fail)

    def epoch() -> list[Batch]:
        return [x for _ in range(feed.plan.steps_per_epoch) for x in next(steps).batches]

    seconds, batches = timed(epoch)
    parts = [(x.values.numpy(), x.lengths.numpy(), y.lengths.numpy()) for x, y, _ in batches]
    return Measured(seconds, work.contents(parts), work.duration(work.librispeech()))


def bare_decoding() -> Measured:
    """Decodes the files of `input_pipeline`, and does nothing else."""
    files = [str(each) for each in work.librispeech()]
    parts = [tf.constant(files[at : at + 4]) for at in range(0, len(files), 4)]
    seconds, _ = timed(lambda: [ops.read_audio(each)[1] for each in parts])
    return Measured(seconds, {}, work.duration(work.librispeech()))


def samples_from_flac() -> Measured:
    return _samples_for_device(packed=False)


def samples_from_pack() -> Measured:
    return _samples_for_device(packed=True)


def _samples_for_device(packed: bool) -> Measured:
    """Times the host's part of `train.features_on_device`, planning included, at three speeds.

    Each file is listed 20 times, so that the steps have the recipe's size.
    """
    keys = runs.settings(step_seconds=2000)
    keys += ";input.speeds:(0.9,1.0,1.1);input.micro_batch_seconds:1e4"
    _, feed = runs.model_and_feed(runs.CTC, keys, HostShare(devices=8, static=True), 20, packed)
    assert not feed.move_features_to_device()
    count = round(feed.plan.steps_per_epoch * (20 if packed else 3))
    began = time.perf_counter()
    audio = sum(step.audio_seconds for step in feed.steps(range(count), _fail))
    return Measured([time.perf_counter() - began], {}, audio)


def spec_augment() -> Measured:
    augment = SpecAugment.Params(time_warp_max_frames=work.WARP_FRAMES).Instantiate()
    features, seeds = whole(work.normal(*work.FEATURES)), tf.range(work.FEATURES[0])
    seconds, result = timed(lambda: augment(features, seeds))
    return Measured(seconds, work.changes(features.values.numpy(), result.values.numpy()))


def beam_search_input() -> Measured:
    """Writes wav2vec2's log probabilities, and a trigram of the training set without Dev."""
    listener: Any = asrkit.load(work.WAV2VEC2)._decoder
    for name, files in (("dev", work.an4_dev()), ("test", work.an4("test"))):
        features = (listener.features_of([work.samples(file)], work.RATE) for file in files)
        encode = listener.transcriber.network.graph(False)
        np.savez(f"{name}.npz", *(encode(x)["ctc"][0][0] for x in features))
    Path("tokens.json").write_text(json.dumps(listener.transcriber._vocabulary.spellings()))
    dev = work.an4_dev()
    Path("lm.txt").write_text("\n".join(v for k, v in work.an4("train").items() if k not in dev))
    command = Path(sys.executable).with_name("asrkit")
    subprocess.run([command, "lm", "lm.txt", "--out=lm.arpa"], check=True, capture_output=True)
    return Measured([], {})


def beam_search() -> Measured:
    listener: Any = asrkit.load(work.WAV2VEC2)._decoder

    def decoder(weight: float, bonus: float) -> Callable[[Floats], str]:
        p = Search.Params(lm="lm.arpa", lm_weight=weight, word_bonus=bonus)
        fusion = p.Instantiate(listener.transcriber._vocabulary, False).fusion

        def decode(log_probs: Floats) -> str:
            search = CtcSearch(fusion, work.BEAM, listener.transcriber._horizon)
            search.advance(log_probs)
            return listener.transcriber._vocabulary.decode(ids_of(search.results()[0]))

        return decode

    return work.searched(decoder)


def transcribe() -> Measured:
    model, files = asrkit.load(work.WAV2VEC2), work.an4("test")

    def run(count: int | None = None) -> list[Transcript]:
        results = model._decoder.transcribe_corpus(index_files(list(files)[:count]), False)
        return [each.transcript for ready in results for each in ready]

    seconds, heard = timed(run, at_least=1, warm_up=lambda: run(10))
    return Measured(seconds, {"text": [each.text for each in heard]}, work.duration(files))


if __name__ == "__main__":
    work.serve(globals())
