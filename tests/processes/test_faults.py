"""What goes wrong in a long run, done to real processes."""

import contextlib
import resource
import signal

import numpy as np
import pytest

from asrkit._store.logdir import Logdir
from support.clusters import (
    ENDLESS,
    assert_same_training,
    cluster_spec,
    failure,
    kill_at_random,
    listening_addresses,
    reported,
    saved,
    update_counts,
    wait_for_step,
    wait_until,
)
from support.corpora import finish, metrics

STEPS = 200
SETTINGS = (
    f"train.max_steps:{STEPS};train.save_interval_steps:7;train.summary_interval_steps:3;"
    "train.warmup_steps:10;input.micro_batch_seconds:2;input.speeds:(0.9, 1.1)"
)


@pytest.mark.slow
def test_workers_with_a_users_rule_end_the_same_after_kills_signals_and_a_freeze(launch, tmp_path):
    launch.model, unbroken, logdir = "own_rules.Ctc", tmp_path / "unbroken", tmp_path / "broken"
    for worker in launch.workers(unbroken, SETTINGS, "--job=worker"):
        finish(worker)

    kill_at_random(launch, logdir, SETTINGS, kills=2, steps_apart=10)

    for victim, number in [(1, signal.SIGTERM), (0, signal.SIGINT)]:
        # No checkpoint is due, so the one that appears is the signal's.
        workers = launch.workers(logdir, f"{SETTINGS};train.save_interval_steps:1000")
        before = saved(logdir)
        wait_until(lambda step=before: reported(logdir) > step + 3, *workers)
        workers[victim].send_signal(number)
        messages = [failure(worker, 128 + number) for worker in workers]
        assert before < saved(logdir) < STEPS
        assert all(f"Step {saved(logdir)} is saved." in message for message in messages)

    workers = launch.workers(logdir, f"{SETTINGS};train.peer_seconds:8", "--job=worker")
    wait_for_step(saved(logdir) + 1, logdir, *workers)
    workers[1].send_signal(signal.SIGSTOP)
    assert "has not answered for 8 s (train.peer_seconds)" in failure(workers[0])
    workers[1].send_signal(signal.SIGCONT)
    assert "worker 0 (localhost:" in failure(workers[1])

    for worker in launch.workers(logdir, SETTINGS, "--job=worker"):
        finish(worker)
    assert_same_training(logdir, unbroken)
    assert update_counts(logdir) == {STEPS}


def test_a_cluster_listens_on_loopback_refuses_a_second_copy_and_ends_on_a_stalled_input(
    launch, tmp_path, monkeypatch
):
    launch.model, stall, spec = "faulty.Faulty", tmp_path / "stall", cluster_spec()
    monkeypatch.setenv("STALL", str(stall))

    def cluster():
        settings = f"{ENDLESS};input.stall_seconds:10"
        return [launch(tmp_path, settings, *spec, "--job=worker", f"--task={n}") for n in (0, 1)]

    workers = cluster()
    wait_for_step(1, tmp_path, *workers)
    assert [listening_addresses(each) for each in workers] == [["127.0.0.1"]] * 2
    first, second = cluster()
    assert "another trainer is running" in failure(first, 2)
    assert "worker 1 of 2 cannot listen at localhost:" in failure(second, 2)
    wait_for_step(saved(tmp_path) + 1, tmp_path, *workers)

    stall.touch()

    messages = " ".join(failure(worker) for worker in workers)
    assert "the input has stalled: the batch that starts with" in messages
    assert "has not come in 10 s (input.stall_seconds)" in messages


def test_steps_that_are_not_finite_are_skipped_by_all_and_many_stop_the_run(
    launch, train_here, tmp_path
):
    launch.model = "faulty.Faulty"
    settings = "task.bad_steps:(3, 6);train.max_steps:9;train.keep_checkpoints:9"
    settings += ";train.summary_interval_steps:1;train.save_interval_steps:1"

    workers = launch.workers(tmp_path, f"{settings};train.max_nonfinite_steps:3", "--job=worker")
    for worker in workers:
        assert "not finite in 3 steps in a row (train.max_nonfinite_steps)" in failure(worker)
    assert "step 5 is skipped" in train_here(tmp_path, settings)

    assert [line["skipped_steps"] for line in metrics(tmp_path)] == [0, 0, 1, 2, 3, 4, 4, 4, 4]
    weights = {step: Logdir(tmp_path).checkpoints.read(step, "weights/") for step in (2, 6, 9)}
    np.testing.assert_equal(weights[2], weights[6])
    assert all(np.isfinite(each).all() for each in weights[9].values())
    assert any((weights[9][name] != each).any() for name, each in weights[6].items())


def test_weights_that_overflow_are_never_saved(train_here, tmp_path):
    settings = "train.learning_rate:3e38;train.weight_decay:100;train.warmup_steps:0"
    message = train_here(tmp_path, f"{settings};train.save_interval_steps:1", status=1)
    assert "is not finite at step 1, which is not saved" in message
    assert not saved(tmp_path)


def test_a_batch_that_is_too_large_fails_before_step_1_and_names_its_key(
    launch, train_here, tmp_path
):
    launch.model, settings = "faulty.Faulty", "task.most_frames:300;train.max_steps:8"
    message = failure(launch(tmp_path, settings, "--job=trainer"))
    assert "out of memory on a batch of" in message
    assert "lower input.micro_batch_seconds, which is 40" in message
    assert metrics(tmp_path) == []
    train_here(tmp_path, f"{settings};input.micro_batch_seconds:3")


@pytest.mark.slow
def test_a_full_disk_and_then_a_damaged_checkpoint_leave_the_earlier_one(
    launch, train_here, cli, tmp_path
):
    logdir, settings = tmp_path / "run", "train.max_steps:12;train.save_interval_steps:4"
    train_here(tmp_path / "whole", settings)
    train_here(logdir, f"{settings};train.max_steps:4")

    size = (logdir / "train/ckpt-00000004.data-00000-of-00001").stat().st_size
    process = launch(logdir, settings, "--job=trainer")
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (size // 2, size // 2))
    message = failure(process)
    assert "cannot save" in message
    assert "File too large. The checkpoint of step 4 is whole" in message
    assert not list(logdir.glob("train/.partial*"))

    train_here(logdir, f"{settings};train.max_steps:8", "trainer,decoder_dev")
    newest = logdir / "train/ckpt-00000008.data-00000-of-00001"
    newest.write_bytes(bytes(byte ^ 1 for byte in newest.read_bytes()))
    audio = next(launch.data.rglob("*.flac"))
    logs = [cli("transcribe", f"--model={logdir}", audio).err]
    logs.append(train_here(logdir, settings))

    for log in logs:
        assert "ckpt-00000008 is damaged" in log
        assert "Using the checkpoint of step 4" in log
    assert (logdir / "damaged/decoder_dev.score-00000008.txt").exists()
    np.testing.assert_equal(*(Logdir(e).checkpoints.read(12) for e in (logdir, tmp_path / "whole")))


@pytest.mark.slow
def test_a_second_trainer_is_refused_where_there_are_no_locks(launch, train_here, tmp_path):
    first = launch(f"file://{tmp_path}", ENDLESS, "--job=trainer")
    wait_for_step(1, tmp_path, first)
    assert "another trainer is running" in train_here(f"file://{tmp_path}", ENDLESS, status=2)
    first.terminate()
    message = failure(first, 143)
    assert f"Step {saved(tmp_path)} is saved" in message
    assert not (tmp_path / "train/.lease").exists()


@pytest.mark.slow
def test_the_evaler_outlasts_deleted_checkpoints_and_gives_up_on_a_dead_trainer(launch, tmp_path):
    settings = f"{ENDLESS};train.save_interval_steps:3;train.keep_checkpoints:1"
    trainer = launch(tmp_path, f"{settings};train.wait_seconds:3", "--job=trainer")
    wait_for_step(1, tmp_path, trainer)
    evaler, scores = launch(tmp_path, "", "--job=controller,evaler_dev"), tmp_path / "eval_dev"
    claimed = []

    def delete_what_is_claimed():
        """Until the evaler has lost a few, and has scored a later one."""
        with contextlib.suppress(FileNotFoundError):
            step = int((scores / "scoring.txt").read_text().partition(": ")[2] or 0)
            if step and step not in claimed and len(claimed) < 3:
                claimed.append(step)
                for file in tmp_path.glob(f"train/ckpt-{step:08d}.*"):
                    file.unlink()
        return len(claimed) == 3 and len(list(scores.glob("score-*.txt"))) > 3

    wait_until(delete_what_is_claimed, trainer, evaler, interval=0.0005)
    trainer.kill()

    _, log = finish(evaler, status=1)
    assert "has been deleted, so it is not scored" in log
    assert "no trainer has run" in log.splitlines()[-1]
