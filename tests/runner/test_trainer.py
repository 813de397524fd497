"""The trainer command in this process, on tiny models."""

import shutil

import numpy as np
import pytest
import tensorflow as tf
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from asrkit import registry
from asrkit._store.locks import sole_writer
from asrkit._store.logdir import Logdir
from asrkit._store.scores import read_values, write_values
from asrkit.core import RunParams
from asrkit.runner.score._controller import control
from support.corpora import NO_BLOCKS, TINY, metrics, score_file, some_utterances, write_subset


@pytest.fixture
def data(tmp_path):
    write_subset(tmp_path / "data/LibriSpeech/train-a", some_utterances([1, 2, 3]))
    return tmp_path / "data/LibriSpeech"


@pytest.fixture
def logdir(tmp_path):
    return tmp_path / "my run [1]"


@pytest.fixture
def run(trainer, data, logdir):
    def run(overrides, *flags, model="ConformerCtc", size=NO_BLOCKS, status=0):
        return trainer(
            f"--model=librispeech.{model}",
            f"--data_dir={data}",
            f"--logdir={logdir}",
            f"--model_params_override={size}",
            f"--model_params_override={overrides}",
            *flags,
            status=status,
        )

    return run


def test_the_default_job_fills_the_logdir_and_says_what_it_lacked(run, logdir):
    overrides = "train.max_steps:7;train.save_interval_steps:3;train.warmup_steps:2"
    result = run(overrides, model="Conformer", size=TINY)

    assert "Holding out the speaker " in result.err
    assert "8 utterances, 0.00 hours, 2 speakers, from train-a" in result.err
    assert "No test set was scored" in result.err
    assert "Dev at step" in result.out
    expected = registry.get_params("librispeech.Conformer").FromText(f"{TINY};{overrides}")
    assert RunParams().FromText((logdir / "control/params.txt").read_text()) == expected
    assert "heads.transducer.embedding" in (logdir / "control/model_analysis.txt").read_text()
    lines = metrics(logdir)
    assert [line["step"] for line in lines] == [5, 7]
    assert lines[1]["loss"] < lines[0]["loss"]
    assert {"loss_ctc", "learning_rate", "audio_seconds_per_second"} <= lines[0].keys()
    for step in (3, 6, 7):
        assert np.isfinite(score_file(logdir / f"eval_dev/score-{step:08d}.txt")["loss"])
        assert score_file(logdir / f"decoder_dev/score-{step:08d}.txt")["total_samples"] == 4
    assert len((logdir / "decoder_dev/hyps-00000007.txt").read_text().splitlines()) == 4
    scalars = EventAccumulator(str(shutil.copytree(logdir / "train", logdir.parent / "events")))
    assert [(each.step, each.value) for each in scalars.Reload().Scalars("loss")] == [
        (line["step"], pytest.approx(line["loss"])) for line in lines
    ]


def test_real_dev_and_test_sets_are_scored_whole(run, data, logdir):
    odd = {"8-1-1": (0, "A CAT"), "8-1-2": (0.1, "THE DOG SAT DOWN THE DOG"), "8-1-3": (1, "A")}
    write_subset(data / "train-b", {"9-1-1": (7, "A CAT"), "9-1-2": (0.05, "THE DOG SAT")})
    write_subset(data / "dev-a", some_utterances([4], each=2))
    (write_subset(data / "dev-b", odd) / "8/1/8-1-3.flac").write_text("not audio")
    write_subset(data / "test-a", some_utterances([5], each=3))

    result = run("train.max_steps:2")

    assert "Holding out" not in result.err
    assert "2 of 14 utterances (14.3%) are not trained on" in result.err
    skipped = (logdir / "train/skipped.txt").read_text().splitlines()
    assert [line.split(": ")[:2] for line in skipped] == [
        ["9-1-1", "too long"],
        ["9-1-2", "too short"],
    ]
    loss, wer = (
        score_file(logdir / job / "score-00000002.txt") for job in ("eval_dev", "decoder_dev")
    )
    assert (loss["total_samples"], loss["unusable_samples"]) == (5, 3)
    assert np.isfinite(loss["loss"])
    assert (wer["total_samples"], wer["unusable_samples"], wer["words"]) == (5, 1, 15)
    assert wer["wer"] * 15 == pytest.approx(wer["wer/dev-a"] * 6 + wer["wer/dev-b"] * 9)
    assert "1 unusable" in result.out
    assert "Test at step 2" in result.out

    scored = logdir / "decoder_test/score-00000002.txt"
    written = scored.stat().st_mtime_ns
    assert run("train.max_steps:2").out == result.out
    assert scored.stat().st_mtime_ns == written

    write_subset(data / "test-b", some_utterances([6], each=1))
    assert "dataset has changed" in run("train.max_steps:2").err
    assert score_file(scored)["total_samples"] == 4
    (earlier,) = (logdir / "decoder_test").glob("earlier-*/score-00000002.txt")
    assert score_file(earlier)["total_samples"] == 3

    shutil.rmtree(logdir / "train")
    assert "checkpoints are gone" in run("train.max_steps:2;train.seed:9", status=2).err


def test_a_run_resumes_unless_its_params_changed(run, logdir, data):
    run("train.max_steps:2", "--job=trainer")
    stored = (logdir / "control/params.txt").read_text()

    refusal = run("train.max_steps:9;train.seed:5", status=2).err
    assert "- train.seed : 1\n  + train.seed : 5" in refusal
    assert "max_steps" not in refusal
    assert (logdir / "control/params.txt").read_text() == stored
    assert "task.encoder.dim" in run("task.encoder.dim:8", "--job=decoder_once_dev", status=2).err
    assert "There are: 2" in run("", "--job=decoder_once_dev@1", status=2).err
    assert "no LibriSpeech subset test-*" in run("", "--job=decoder_once_test", status=2).err
    with sole_writer(logdir / "train", "trainer"):
        assert "another trainer is running" in run("train.max_steps:3", status=2).err
    assert (
        "no trainer has run"
        in run("train.max_steps:3;train.wait_seconds:0", "--job=controller", status=1).err
    )

    write_subset(data / "train-b", some_utterances([1], each=1) | {"1-2-0": (1, "A")})
    log = run("train.max_steps:4;train.summary_interval_steps:1", "--job=trainer_client").err
    assert "Resuming from step 2" in log
    assert "training set has changed" in log
    assert [line["step"] for line in metrics(logdir)] == [2, 3, 4]


def test_a_run_with_no_checkpoint_may_start_again_with_other_params(run):
    assert "none of the 8 utterances" in run("input.max_seconds:0.1", status=2).err
    assert "not finite" in run("train.learning_rate:1e38;train.warmup_steps:0", status=1).err
    assert "Dev at step 1" in run("train.max_steps:1").out


def test_micro_batches_do_not_change_the_result(run, logdir):
    losses = []
    for seconds in (6, 1.5):
        shutil.rmtree(logdir, ignore_errors=True)
        overrides = "train.max_steps:5;train.warmup_steps:1;train.summary_interval_steps:1"
        run(
            f"{overrides};task.encoder.dropout:0;input.micro_batch_seconds:{seconds}",
            "--job=trainer",
        )
        losses.append([line["loss"] for line in metrics(logdir)])
    np.testing.assert_allclose(*losses, rtol=1e-3)


def test_resuming_does_not_replay_the_steps_before(run, logdir):
    run("train.max_steps:1", "--job=trainer")
    for file in (logdir / "train").glob("ckpt-*"):
        file.rename(str(file).replace("00000001.", "1000000000000."))
    run("train.max_steps:1000000000002", "--job=trainer")
    assert metrics(logdir)[-1]["step"] == 10**12 + 2


def test_a_stalled_run_stops_early_and_more_patience_resumes_it(run, logdir):
    stalled = "train.learning_rate:0;train.save_interval_steps:2;train.max_steps:12"
    assert "Stopped early, at step 6" in run(f"{stalled};train.early_stop_steps:4").err
    assert "raise train.early_stop_steps" in run(f"{stalled};train.early_stop_steps:4").err
    assert "Stopped early, at step 8" in run(f"{stalled};train.early_stop_steps:6").err


def test_the_best_checkpoint_is_kept_and_used(run, logdir):
    overrides = "train.save_interval_steps:1;train.keep_checkpoints:2"
    run(f"{overrides};train.max_steps:2")
    first = logdir / "decoder_dev/score-00000001.txt"
    write_values(first, read_values(first) | {"wer": 0.25})

    result = run(f"{overrides};train.max_steps:6")

    assert Logdir(logdir).checkpoints.steps() == [1, 5, 6]
    assert len(list((logdir / "train").glob("ckpt-*"))) == 6
    assert (logdir / "control/best.txt").read_text() == "step: 1\nwer: 0.25\n"
    assert "Dev at step 1: WER 25.00%" in result.out
    assert "Train at step 1" in run("", "--job=evaler_once_train@best", size="").out


def test_the_controller_prefers_the_later_of_equals_but_counts_patience_from_the_first(logdir):
    p, where = registry.get_params("demo.Conformer"), Logdir(logdir)
    where.train.mkdir(parents=True)
    for step, wer in {10: 0.5, 20: 0.2, 30: 0.2, 40: 0.3}.items():
        where.checkpoints.save(step, {})
        write_values(where.dev_decoder.file(step), {"wer": wer})
    for patience, stops in [(21, False), (20, True)]:
        control(p.Set(**{"train.early_stop_steps": patience}), where)
        assert (where.best_step(), where.stop_requested(patience)) == (30, stops)


def test_init_from_copies_what_fits(run, logdir, tmp_path):
    run("train.max_steps:1", "--job=trainer")
    source = logdir.rename(tmp_path / "source")
    frozen = f"train.max_steps:1;train.learning_rate:0;train.seed:2;train.init_from:{source}"

    log = run(f"{frozen};input.tokenizer:Words", "--job=trainer").err

    assert "Not loaded (the vocabulary differs): heads.ctc.output.kernel" in log
    name = "encoder.subsampling.output.kernel"
    old, new = (Logdir(each).checkpoints.final_weights(1)[name] for each in (source, logdir))
    np.testing.assert_array_equal(old, new)
    old_by_tensorflow = tf.train.load_variable(
        str(source / "train/ckpt-00000001"), f"average/{name}"
    )
    np.testing.assert_array_equal(old, old_by_tensorflow)


def test_a_damaged_or_newer_run_is_refused(run, logdir):
    run("train.max_steps:1", "--job=trainer")
    (data,) = (logdir / "train").glob("ckpt-*.data*")
    data.write_bytes(data.read_bytes()[:100])
    assert "ckpt-00000001 is damaged" in run("train.max_steps:2", status=1).err
    params = logdir / "control/params.txt"
    params.write_text(params.read_text().replace("version : 1", "version : 2"))
    assert "needs a newer asrkit" in run("train.max_steps:2", status=2).err


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--model_params_override=train.max_step:5", "Did you mean train.max_steps?"),
        ("--model_params_override=train.max_steps:many", "must be an integer, but is many"),
        ("--model_params_override=input.batch_seconds:0", "must be at least"),
        ("--model_params_override=task.encoder:Layer", "BiLstm, Conformer, "),
        ("--model_params_override=model:an4.Conformer", "are for the model an4.Conformer"),
        ("--model_params_file_override=absent.txt", "cannot read absent.txt"),
        ("--data_dir=absent", "`asrkit download librispeech --data_dir=absent`"),
        ("--logdri=x", "Did you mean --logdir?"),
        ("--mode=synk", "invalid choice"),
        ("--job=decoder_dve", "Did you mean decoder_dev?"),
        ("--job=decoder_dev@5", "decoder_once_dev@STEP"),
        ("--job=decoder_once_dev", "there is no logdir"),
        ("--model=librispeech.Confromer", "Did you mean librispeech.Conformer?"),
        ("--flagfile=absent.txt", "absent.txt"),
    ],
)
def test_a_mistake_is_one_message_before_any_work(run, logdir, flag, message):
    result = run("", flag, status=2)
    assert message in result.err.splitlines()[-1]
    assert not result.out
    assert not logdir.exists()


def test_overrides_apply_file_first(trainer, tmp_path):
    (tmp_path / "p.txt").write_text("train.seed : 3\ntrain.max_steps : 4\n")
    (tmp_path / "flags").write_text("--model=demo.Conformer\n--mode=inspect_params\n")
    out = trainer(
        f"--flagfile={tmp_path / 'flags'}",
        "--model_params_override=train.max_steps:5",
        f"--model_params_file_override={tmp_path / 'p.txt'}",
    ).out
    assert {"train.seed : 3", "train.max_steps : 5"} <= set(out.splitlines())


@pytest.mark.parametrize(("size", "papers"), [("S", 10.3e6), ("", 30.7e6), ("L", 118.8e6)])
def test_the_models_are_about_the_papers_size(trainer, size, papers):
    out = trainer(f"--model=librispeech.Conformer{size}", "--mode=inspect_model").out
    assert int(out.split()[-1].replace(",", "")) == pytest.approx(papers, rel=0.12)
