"""What XLA makes of the steps, and how often, as far as a CPU shows it: `make check-compiled`."""

import contextlib
import json
import os
import re

import numpy as np
import pytest
import tensorflow as tf

import asrkit
from asrkit import registry
from asrkit._store.logdir import Logdir
from asrkit._store.model import Model
from asrkit.core import HostShare
from asrkit.core._program import Program
from asrkit.corpus._detect import open_corpus
from benchmarks.accelerator.steps import FAMILIES, MadeUpStep, small_params
from support.clusters import Launcher, cluster_spec, saved
from support.corpora import ROOT, finish, metrics, start
from support.hlo import faults_in, trip_counts
from support.tones import write_tones


@pytest.mark.parametrize("recipe", registry.built_in_recipes())
def test_a_recipes_step_has_counted_loops_and_static_shapes(recipe):
    step = MadeUpStep(small_params(recipe, "train.precision:bfloat16", dropout=0.1))
    assert faults_in(step.for_xla().hlo("optimized_hlo")) == []


@pytest.mark.parametrize(
    ("recipe", "keys"),
    [
        ("librispeech.ConformerCtc", ""),
        ("librispeech.Conformer", ""),
        ("librispeech.Conformer", "task.heads.transducer.window:None"),
        ("librispeech.ConformerAttention", ""),
        ("librispeech.Las", ""),
        ("librispeech.Mini", ""),
        ("librispeech.Wav2Vec2", ""),
        ("demo.ConformerTdt", ""),
        ("custom.Parakeet", ""),
        ("custom.Parakeet", "task.heads.tdt.durations:()"),
        ("custom.Whisper", ""),
        ("fsdd.Classifier", ""),
    ],
)
def test_a_compiled_step_agrees_with_the_native_one(recipe, keys):
    (loss, gradient), (native_loss, native) = (
        MadeUpStep(small_params(recipe, f"{keys};train.xla:{xla}")).loss_and_gradient()
        for xla in (True, False)
    )
    assert loss == pytest.approx(native_loss, rel=1e-5)
    assert np.linalg.norm(gradient - native) < 1e-4 * np.linalg.norm(native)


@pytest.mark.parametrize("recipe", FAMILIES.values())
def test_a_program_has_the_same_name_each_time_that_it_is_traced(recipe):
    def name(keys):
        step = MadeUpStep(small_params(recipe, keys))
        program = Program(step.gradients.backward)
        tf.function(lambda *x: program(*x), autograph=False).get_concrete_function(*step.arguments)
        return program._name

    assert name("task.encoder.dropout:0.1") == name("task.encoder.dropout:0.1") != name("")


def test_the_loops_of_librispeech_conformer():
    """Prints the figures of docs/accelerators.md. The encoder's blocks have no loop."""
    p = registry.get_params("librispeech.Conformer").FromText("task.encoder.num_blocks:1")
    step = MadeUpStep(p.FromText("train.muon_weights:('encoder.',)"), 2, 1550, 80, 1024)
    print(
        step.batch.labels.values.shape,
        trip_counts(text := step.for_xla().hlo("optimized_hlo")),
    )
    second = step.update_for_xla().hlo("optimized_hlo")
    assert faults_in(text + second) == trip_counts(second) == []


@pytest.fixture
def launch(tmp_path):
    data = write_tones(tmp_path / "data", "train", 60, 0)
    keys = "train.xla:True;input.max_shapes:2;train.average_decay:0.9;train.max_steps:6"
    with contextlib.closing(Launcher(data, "support.own_recipes.Tiny", keys)) as launcher:

        def run(name, keys, *flags, **variables):
            variables |= {
                "PYTHONPATH": str(ROOT / "tests"),
                "ASRKIT_CACHE": str(tmp_path / "cache"),
            }
            return launcher(tmp_path / name, keys, "--job=trainer", *flags, variables=variables)

        yield run


@pytest.mark.parametrize(("devices", "features"), [(1, False), (1, True), (8, True)])
def test_one_trace_and_one_compilation_for_each_shape_and_none_after_a_restart(
    launch, devices, features
):
    def counts(steps):
        keys = f"train.max_steps:{steps};train.features_on_device:{features}"
        shown = {"TF_CPP_MIN_LOG_LEVEL": "0", "TF_CPP_VMODULE": "device_executable_persistor=2"}
        shown["PYTHONHASHSEED"] = str(steps // 12)  # No set's order may reach a program.
        keys += ";task.encoder.fault:says_when_traced"
        log = finish(launch("run", keys, f"--worker_cpus={devices}", **shown))[1]
        assert ("The step computes the features" in log) == features
        shapes = re.search(r"Static batch shapes.*: (.*)", log)[1].count(",") + 1
        return shapes, log.count("traced for training"), log.count("XlaSerializedCacheEntry saved")

    shapes, traces, compilations = counts(12)
    assert shapes == 2
    assert traces == 1
    assert compilations == shapes + 2  # And the two that empty the sums and update the weights.
    assert counts(24) == (2, 1, 0)


def assert_close(logdir, other):
    ours, theirs = (Logdir(each).checkpoints.read(saved(each)) for each in (logdir, other))
    assert saved(logdir) == saved(other)
    assert ours.keys() == theirs.keys()
    for name in (each for each in ours if "/" in each):
        np.testing.assert_allclose(ours[name], theirs[name], rtol=1e-3, atol=1e-5, err_msg=name)


@pytest.mark.parametrize("xla", [True, False])
def test_sharded_runs_match_an_unsharded_one_and_resume_on_any_devices(launch, tmp_path, xla):
    keys = f"train.xla:{xla};train.score_start:True;train.peer_seconds:300"
    sharded = f"{keys};train.shard_optimizer:True"
    finish(launch("plain", f"{keys};train.max_steps:9"))
    finish(launch("run", f"{sharded};train.max_steps:3", "--worker_cpus=4"))
    spec = [*cluster_spec(), "--worker_cpus=2"]
    for worker in [launch("run", sharded, *spec, f"--task={task}") for task in range(2)]:
        finish(worker)
    finish(launch("run", f"{keys};train.max_steps:9", "--worker_cpus=3"))
    assert_close(tmp_path / "run", tmp_path / "plain")


SHARES = """
import json
from asrkit import registry
from asrkit.runner.cluster._devices import Replicas, choose_devices
replicas = Replicas(choose_devices(None, None, 4, None))
from asrkit.core import named_weights
from asrkit.runner.train._groups import WeightGroups
from asrkit.runner.train._sharding import OptimizerState
p = registry.get_params("librispeech.Conformer").FromText("train.shard_optimizer:True")
with replicas.strategy.scope():
    weights = named_weights(p.task.Instantiate(80, 1024))
state = OptimizerState(p.train, WeightGroups(p.train, weights), weights, replicas).variables
held = {}
for name, variable in state.items():
    if not name.startswith("weights/"):
        held[variable.device] = held.get(variable.device, 0) + variable.shape.num_elements()
whole = 3 * sum(each.shape.num_elements() for each in weights.values())
print(json.dumps([each / whole for each in held.values()]))
"""


def test_each_of_four_replicas_holds_under_30_percent_of_the_state():
    print(shares := json.loads(finish(start("python", "-c", SHARES))[0]))
    assert len(shares) == 4
    assert sum(shares) == pytest.approx(1)
    assert max(shares) < 0.3


@pytest.mark.parametrize("speeds", ["(1.0,)", "(0.9,1.0,1.1)"])
def test_features_of_real_speech_match_the_hosts(real_data, speeds):
    corpus = open_corpus(str(real_data("LibriSpeech/train-clean-5")))
    keys = f"input.speeds:{speeds};input.max_shapes:1;input.batch_seconds:400"
    keys += ";input.micro_batch_seconds:900;input.spec_augment:None"
    p = registry.get_params("librispeech.ConformerCtc").FromText(
        f"{keys};input.tokenizer:Characters"
    )
    model = Model(p.FromText("task.encoder.num_blocks:0"), p.input.cls.fit_assets(p.input, corpus))
    on_host, sent = (
        model.input.make_feed(corpus, model.task, 1, HostShare(static=True)) for _ in "ab"
    )
    assert sent.move_features_to_device() is None
    expected, batch = (next(each.steps([0], None)).batches[0] for each in (on_host, sent))
    found = tf.function(sent.device_features, jit_compile=True, autograph=False)(
        batch
    ).features.values
    errors = np.abs(found[:, : expected.features.values.shape[1]] - expected.features.values)
    print(f"at most {errors.max():.1e}, and {np.mean(errors > 1e-3):.1e} over 1e-3")
    # In a bin that is 70 dB below its frame's loudest, both have only float32's rounding to show.
    frontend = on_host._pipeline.frontend
    nats = expected.features.values.numpy() * frontend.feature_stddev + frontend.feature_mean
    is_audible = nats > nats.max(2, keepdims=True) - 7 * np.log(10)
    print(
        f"at most {errors[is_audible].max():.1e} in the {is_audible.mean():.2%} that are above that"
    )
    assert errors[is_audible].max() < (1e-3 if speeds == "(1.0,)" else 2e-3)  # It rounds twice.


def test_the_demo_learns_in_bfloat16_with_features_in_the_step(tmp_path):
    keys = (
        "train.xla:True;train.precision:bfloat16;train.features_on_device:True;input.max_shapes:2"
    )
    flags = [f"--logdir={tmp_path}", f"--model_params_override={keys}"]
    log = finish(start("trainer", "--model=demo.Conformer", *flags, env=os.environ), timeout=1800)[
        1
    ]
    assert "The step computes the features" in log
    print(wer := asrkit.Run(tmp_path).scores()[metrics(tmp_path)[-1]["step"]]["wer"])
    assert wer < 0.05
