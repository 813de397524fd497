"""Several tasks over one encoder."""

import collections

import numpy as np
import pytest
import tensorflow as tf

import asrkit
from asrkit import registry
from asrkit.runner.train._task_sampling import TaskSampler

RECIPE = "support.own_recipes.ThreeTasks"
SETTINGS = "train.save_interval_steps:4;other_tasks.energy.picks_best:True"


def tensors(logdir, step):
    reader = tf.train.load_checkpoint(f"{logdir}/train/ckpt-{step:08d}")
    return {name: reader.get_tensor(name) for name in reader.get_variable_to_shape_map()}


@pytest.fixture(scope="module")
def run(tiny_corpus, tmp_path_factory):
    logdir, overrides = tmp_path_factory.mktemp("three"), f"{SETTINGS};train.max_steps:8"
    return asrkit.train(RECIPE, data_dir=tiny_corpus, logdir=logdir, overrides=overrides)


def test_steps_are_dealt_by_weight_and_each_task_counts_its_own():
    p = registry.get_params(RECIPE).FromText("other_tasks.energy.weight:0.3")
    sampler, seen = TaskSampler(p), collections.Counter()
    for step in range(1800):
        name, own = sampler[step]
        assert own == seen[name]
        seen[name] += 1
        assert seen["energy"] == pytest.approx((step + 1) / 6, abs=2)
    assert seen == pytest.approx({"main": 1000, "sentence": 500, "energy": 300}, abs=1)


def test_each_task_trains_and_is_scored_and_the_chosen_one_picks_the_checkpoint(run):
    losses = collections.Counter(key for line in run.metrics() for key in line if "loss" in key)
    assert losses == {"loss": 4, "sentence/loss": 2, "energy/loss": 2}
    weights = [name for name in tensors(run.logdir, 8) if name.startswith("weights/")]
    assert sorted(name for name in weights if name.endswith("kernel")) == [
        "weights/encoder.linear.kernel",
        "weights/heads.ctc.output.kernel",
        "weights/other_tasks.sentence.output.kernel",
    ]
    assert "wer" in run.scores()[8]
    assert "accuracy" in run.scores("dev", "sentence")[8]
    assert "accuracy" in run.scores("test", "sentence")[run.best_step]
    energy = run.scores("dev", "energy")
    with open(f"{run.logdir}/control/best.txt") as best:
        assert (
            best.read()
            == f"step: {run.best_step}\nloss: {min(x['loss'] for x in energy.values())}\n"
        )
    with open(f"{run.logdir}/report.html") as report:
        assert "Accuracy of sentence in %" in report.read()


def test_another_tasks_steps_train_the_shared_encoder(tiny_corpus, tmp_path):
    """The first step is the last task's, so the main one's head stays as it began."""
    kernels = []
    for rate in (0, 0.01):
        overrides = f"train.max_steps:1;train.learning_rate:{rate}"
        logdir = tmp_path / str(rate)
        asrkit.train(
            RECIPE, data_dir=tiny_corpus, logdir=logdir, overrides=overrides, job="trainer"
        )
        kernels.append(tensors(logdir, 1))
    changed = {name for name in kernels[0] if np.any(kernels[0][name] != kernels[1][name])}
    assert {name for name in changed if name.endswith("kernel") and "weights/" in name} == {
        "weights/encoder.linear.kernel",
        "weights/other_tasks.sentence.output.kernel",
    }


def test_it_resumes_exactly(run, tiny_corpus, tmp_path):
    for steps in (3, 8):
        overrides = f"{SETTINGS};train.max_steps:{steps}"
        asrkit.train(
            RECIPE, data_dir=tiny_corpus, logdir=tmp_path, overrides=overrides, job="trainer"
        )
    np.testing.assert_equal(tensors(tmp_path, 8), tensors(run.logdir, 8))


def test_a_flag_picks_the_task_to_transcribe_with_and_to_export(run, cli, tiny_corpus, tmp_path):
    def transcribe(model, *flags, status=0):
        return cli(
            "transcribe", f"--model={model}", "--format=kaldi", *flags, tiny_corpus, status=status
        )

    flag, export = (
        "--model_task_name=sentence",
        ("export", f"--model={run.logdir}", "--format=bundle"),
    )
    cli(*export, f"--out={tmp_path / 'all'}")
    cli(*export, flag, f"--out={tmp_path / 'one'}")

    with open(f"{run.logdir}/decoder_test_sentence/hyps-{run.best_step:08d}.txt") as file:
        labels = file.read()
    assert transcribe(run.logdir, flag).out == labels != transcribe(run.logdir).out
    assert transcribe(tmp_path / "all", flag).out == transcribe(tmp_path / "one").out == labels
    assert "Did you mean sentence?" in transcribe(run.logdir, flag[:-1], status=2).err
    clip = tiny_corpus / "1/1/1-1-0003.flac"
    assert f"1-1-0003 {run.load(model_task_name='sentence').transcribe(clip)}\n" in labels


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("input.frontend.num_bins:9", "so they need the same features"),
        ("other_tasks.sentence.task.encoder:Conformer", "must be SharedEncoder"),
        ("other_tasks.sentence.picks_best:1;other_tasks.energy.picks_best:1", "only one task"),
        ("task.encoder:SharedEncoder", "can only be the `encoder` of a task in other_tasks"),
    ],
)
def test_tasks_that_cannot_share_an_encoder_are_refused(own_trainer, overrides, message):
    assert message in own_trainer("ThreeTasks", overrides, status=2).err
