"""The timing and profiling of steps, on a simulated clock."""

import types

import pytest
from tensorflow.tsl.profiler.protobuf.xplane_pb2 import XSpace

from asrkit.runner.monitor import _stopwatch
from support.corpora import NO_BLOCKS, metrics, some_utterances, write_subset


@pytest.fixture
def clock(monkeypatch):
    clock = types.SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(_stopwatch, "time", clock)
    return clock


@pytest.fixture
def run(trainer, tmp_path):
    write_subset(tmp_path / "data/train-a", some_utterances([1, 2, 3]))

    def run(steps, *flags, status=0):
        return trainer(
            "--model=librispeech.ConformerCtc",
            f"--data_dir={tmp_path / 'data'}",
            f"--logdir={tmp_path / 'run'}",
            f"--model_params_override={NO_BLOCKS};train.max_steps:{steps}",
            *flags,
            status=status,
        )

    return run


@pytest.mark.parametrize(
    ("waits", "shares", "warnings"),
    [
        ([3] * 10, [0.375, 0.375], 1),
        ([1] * 10, [1 / 6, 1 / 6], 0),
        ([6] + [0] * 9, [6 / 31, 0], 0),  # A slow start alone.
    ],
)
def test_the_wait_for_input_is_recorded_and_a_long_one_is_warned_of_once(
    run, tmp_path, clock, monkeypatch, waits, shares, warnings
):
    from asrkit.inputs._feed import SpeechFeed
    from asrkit.runner.train._gradients import Gradients

    def steps(*arguments, original=SpeechFeed.steps):
        for step, wait in zip(original(*arguments), waits, strict=True):
            clock.now += wait
            yield step

    def compute(*arguments, original=Gradients.compute):
        clock.now += 5
        return original(*arguments)

    monkeypatch.setattr(SpeechFeed, "steps", steps)
    monkeypatch.setattr(Gradients, "compute", compute)
    log = run(10, "--job=trainer").err
    assert [line["input_wait_share"] for line in metrics(tmp_path / "run")] == pytest.approx(shares)
    assert log.count("the input is the bottleneck: steps wait for it 38%") == warnings
    assert log.count("bottleneck") == warnings


@pytest.mark.parametrize(("chosen", "expected"), [("2-3", [2, 3]), ("1", [1]), ("4-99", [4, 5])])
def test_a_profile_holds_the_chosen_steps_and_their_kernels(run, tmp_path, chosen, expected):
    assert "The profile is in" in run(5, "--job=trainer", f"--profile_steps={chosen}").err
    (file,) = (tmp_path / "run/train/profile/plugins/profile").glob("*/*.xplane.pb")
    (host,) = (x for x in XSpace.FromString(file.read_bytes()).planes if x.name == "/host:CPU")
    stats = (stat for line in host.lines for event in line.events for stat in event.stats)
    steps = [x.int64_value for x in stats if host.stat_metadata[x.metadata_id].name == "step_num"]
    assert steps == expected
    assert any("AsrkitCtcLoss" in each.name for each in host.event_metadata.values())


def test_steps_that_will_not_be_taken_get_a_warning_so_that_the_command_still_resumes(run):
    assert "records nothing" in run(2, "--job=trainer", "--profile_steps=3").err
    assert "from step 2 to 3" in run(3, "--job=trainer", "--profile_steps=1-2").err


@pytest.mark.parametrize("text", ["", "0", "3-2", "-1", "1-", "a", "1,2", "9" * 5000])
def test_steps_that_make_no_sense_are_refused(run, text):
    assert "such as 10-12" in run(1, f"--profile_steps={text}", status=2).err


def test_only_a_trainer_takes_a_profile(run):
    assert "job that trains" in run(1, "--job=controller", "--profile_steps=1", status=2).err
