"""Trainers as real processes, alone or in clusters on loopback."""

import contextlib
import os
import random
import signal
import socket
import time
from pathlib import Path

import numpy as np

from asrkit._store.logdir import Logdir
from asrkit.runner.monitor._summaries import read_metrics
from support.corpora import NO_BLOCKS, ROOT, finish, metrics, start

ENDLESS = "train.max_steps:1000000;train.save_interval_steps:20"


def free_addresses(count):
    """Returns free loopback addresses, at random ports below those of outgoing connections."""
    addresses = []
    while len(addresses) < count:
        port = random.SystemRandom().randrange(10000, 20000)
        with socket.socket() as trial, contextlib.suppress(OSError):
            trial.bind(("127.0.0.1", port))
            addresses = list({*addresses, f"localhost:{port}"})
    return addresses


def cluster_spec(workers=2, servers=0):
    """Returns the flags of a cluster on loopback, which is asynchronous if it has servers."""
    addresses = free_addresses(workers + servers)
    spec = f"--cluster_spec=worker={','.join(addresses[:workers])}"
    return [f"{spec}@ps={','.join(addresses[workers:])}", "--mode=async"] if servers else [spec]


class Launcher:
    """Starts trainers on one corpus. Closing it kills those that are left."""

    def __init__(self, data, model="librispeech.ConformerCtc", size=NO_BLOCKS):
        self.data, self.model, self.size, self._started = data, model, size, []

    def arguments(self, logdir, overrides):
        """Returns the trainer's flags for a run. Of two overrides of one key, the last wins."""
        return [
            f"--model={self.model}",
            f"--data_dir={self.data}",
            f"--logdir={logdir}",
            f"--model_params_override={self.size}",
            *(f"--model_params_override={each}" for each in overrides.split(";")),
        ]

    def __call__(self, logdir, overrides, *flags, variables=None, **options):
        environment = {k: v for k, v in os.environ.items() if k != "TF_CPP_MIN_LOG_LEVEL"}
        process = start(
            "trainer",
            *self.arguments(logdir, overrides),
            *flags,
            cwd=ROOT / "tests/support",
            env=environment | (variables or {}),
            **options,
        )
        self._started.append(process)
        return process

    def workers(self, logdir, overrides, *flags, count=2):
        spec = cluster_spec(count)
        return [self(logdir, overrides, *spec, f"--task={task}", *flags) for task in range(count)]

    def close(self):
        for process in self._started:
            if process.poll() is None:
                process.kill()
                process.communicate()


def wait_until(condition, *processes, interval=0.02):
    """Polls a condition, and fails if one of the processes ends first."""
    deadline = time.monotonic() + 300
    while not condition():
        for process in processes:
            assert process.poll() is None, process.communicate()[1]
        assert time.monotonic() < deadline
        time.sleep(interval)


def saved(logdir):
    """Returns the step of the newest checkpoint, or 0."""
    return max(Logdir(logdir).checkpoints.steps(), default=0)


def reported(logdir):
    """Returns the last step in metrics.jsonl, or 0."""
    return max((line["step"] for line in read_metrics(Logdir(logdir).metrics_file)), default=0)


def listening_addresses(process):
    """Returns the IP address of each TCP socket on which a process listens."""
    own = {os.readlink(each) for each in Path(f"/proc/{process.pid}/fd").iterdir() if each.exists()}
    tables = [Path("/proc/net", name) for name in ("tcp", "tcp6")]
    rows = [line.split() for file in tables if file.exists() for line in file.open()]
    hosts = [row[1].split(":")[0] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in own]
    return [socket.inet_ntoa(bytes.fromhex(h)[::-1]) if len(h) == 8 else h for h in hosts]


def update_counts(logdir):
    """Returns the values of the `count` slots of `own_rules.Assorted` in the newest checkpoint."""
    return set(map(int, Logdir(logdir).checkpoints.read(saved(logdir), "count/").values()))


def wait_for_step(step, logdir, *processes):
    wait_until(lambda: saved(logdir) >= step, *processes)


def failure(process, status=1):
    """Waits for a process to fail with no traceback, and returns its error message."""
    _, log = finish(process, status)
    assert "Traceback" not in log
    assert log.splitlines()[-1].startswith("error: ")
    return log.splitlines()[-1]


def assert_same_training(logdir, other):
    def repeatable(lines):
        return [line | {"audio_seconds_per_second": 0, "input_wait_share": 0} for line in lines]

    assert saved(logdir) == saved(other) > 0
    assert repeatable(metrics(logdir)) == repeatable(metrics(other))
    np.testing.assert_equal(
        *(Logdir(each).checkpoints.read(saved(each)) for each in (logdir, other))
    )


def kill_at_random(launch, logdir, overrides, kills, steps_apart):
    """Kills either worker, or both: while they start, or once they have made some progress."""
    choices = random.Random(0)
    for kill in range(kills):
        workers = launch.workers(logdir, f"{overrides};train.peer_seconds:10")
        if kill % 5 == 3:
            time.sleep(choices.uniform(0.5, 8))
        else:
            wait_for_step(saved(logdir) + choices.randrange(1, steps_apart), logdir, *workers)
            time.sleep(choices.uniform(0, 0.05))
        victims = choices.choice([workers[:1], workers[1:], workers])
        for victim in victims:
            victim.kill()
        for worker in workers:
            if worker in victims:
                finish(worker, -signal.SIGKILL)
            else:
                assert f"worker {1 - workers.index(worker)} (localhost:" in failure(worker)
