"""The trainer as real processes: killed, and split into jobs."""

import random
import signal
import time

import pytest

from asrkit._store.logdir import Logdir, read_values
from support.clusters import assert_same_training, wait_until
from support.corpora import TINY, finish, score_file, some_utterances, start, write_subset

STEPS = 60
OVERRIDES = (
    f"{TINY};train.max_steps:{STEPS};train.save_interval_steps:4;train.summary_interval_steps:3;"
    "train.warmup_steps:10;input.micro_batch_seconds:3;input.speeds:(0.9, 1.1);"
    "task.heads.transducer.dim:16"
)


@pytest.fixture(scope="module")
def launch(tmp_path_factory):
    data = write_subset(tmp_path_factory.mktemp("data") / "train-a", some_utterances(range(6)))
    started = []

    def launch(logdir, *flags, overrides=OVERRIDES):
        arguments = [
            f"--data_dir={data}",
            f"--logdir={logdir}",
            f"--model_params_override={overrides}",
        ]
        started.append(start("trainer", "--model=librispeech.Conformer", *arguments, *flags))
        return started[-1]

    yield launch
    for process in started:
        process.kill()


@pytest.fixture(scope="module")
def unbroken(launch, tmp_path_factory):
    logdir = tmp_path_factory.mktemp("unbroken")
    return logdir, *finish(launch(logdir))


def assert_same_run(logdir, other):
    assert_same_training(logdir, other)
    for job in ("eval_dev", "decoder_dev"):
        last = f"{job}/score-{STEPS:08d}.txt"
        assert score_file(logdir / last) == score_file(other / last)


def test_the_log_is_quiet_and_results_go_to_standard_output(unbroken):
    _, out, err = unbroken
    assert [line.split()[0] for line in out.splitlines()] == ["Dev", "Dev"]
    ours = ("Running", "Indexing", "Holding", "Train", "Dev", "Learning", "librispeech", "Step")
    assert all(
        line.startswith((*ours, "Trying", "No test", "The run")) for line in err.splitlines()
    ), err


def test_a_killed_run_ends_exactly_as_an_unbroken_one(launch, unbroken, tmp_path):
    train, checkpoints = tmp_path / "train", Logdir(tmp_path).checkpoints

    def past(step):
        return max(checkpoints.steps(), default=0) >= step

    moments = {
        "while setting up": (lambda: (tmp_path / "control/assets").exists(), 0),
        "while saving": (lambda: past(4) and any(train.glob(".partial*")), 0),
        "before scoring": (lambda: past(20), 0),
        "anywhere": (lambda: past(32), random.Random(0).uniform(0.02, 0.2)),
    }
    for moment, (condition, delay) in moments.items():
        process = launch(tmp_path)
        wait_until(condition, process, interval=0.0005 if moment == "while saving" else 0.01)
        time.sleep(delay)
        process.send_signal(signal.SIGKILL)
        finish(process, status=-signal.SIGKILL)
    # What a kill leaves in the narrowest windows: half a line, and data without its index.
    with (train / "metrics.jsonl").open("a") as file:
        file.write('{"step": 1')
    (train / "ckpt-00000058.data-00000-of-00001").write_text("half")

    finish(launch(tmp_path))

    assert_same_run(tmp_path, unbroken[0])
    assert read_values(tmp_path / "control/best.txt") == read_values(
        unbroken[0] / "control/best.txt"
    )
    assert len(list(train.glob("ckpt-*"))) == 2 * len(checkpoints.steps())
    assert not list(train.glob(".*partial*"))


@pytest.mark.slow
def test_jobs_in_separate_processes_meet_in_the_logdir(launch, unbroken, tmp_path):
    # They start before the run exists, and learn its overrides from params.txt.
    jobs = {"controller": "control", "evaler_dev": "eval_dev", "decoder_dev": "decoder_dev"}
    followers = [launch(tmp_path, f"--job={job}", overrides="") for job in jobs]
    for process, folder in zip(followers, jobs.values(), strict=True):
        wait_until((tmp_path / folder / ".lock").exists, process)

    for process in [launch(tmp_path, "--job=trainer"), *followers]:
        finish(process)

    assert_same_run(tmp_path, unbroken[0])
    scores, best = Logdir(tmp_path).dev_decoder.history("wer"), Logdir(tmp_path).best_step()
    assert scores[best] == min(scores.values()) == read_values(tmp_path / "control/best.txt")["wer"]
