"""Each release's logdirs, pack, exports and user's program give what they gave then."""

import importlib
import shutil

import numpy as np
import pytest
import released_runs as runs
from released_runs import RELEASES_WITH_RUNS, differences, stored


def each_entry(entries):
    """Runs a test for each item of `entries(release)`, in a copy of that release's folder."""
    return pytest.mark.parametrize(
        ("release", "name", "released"),
        [
            pytest.param(release, name, value, id=f"{release.name}-{name}")
            for release in RELEASES_WITH_RUNS
            for name, value in entries(release).items()
        ],
        indirect=["release"],
    )


@pytest.fixture(params=RELEASES_WITH_RUNS, ids=lambda release: release.name)
def release(request, tmp_path, monkeypatch):
    """A release's folder. The test works in a copy, to which the stored paths are relative."""
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "release"))
    monkeypatch.syspath_prepend(request.param)
    return request.param


@each_entry(lambda release: stored(release, "runs"))
def test_a_run_resumes_to_the_same_losses_scores_and_tensors(trainer, release, name, released):
    """`logdir` is a built-in recipe's. The others are the program's, and train on the pack."""
    step, last_step = released["step"], released["last_step"]
    before = runs.read_checkpoint(name, step)
    trainer(*released["arguments"])
    for digest in (release / name).glob("*/corpus.txt"):  # Another means a changed dataset.
        assert digest.relative_to(release).read_text() == digest.read_text()
    after = runs.read_checkpoint(name, last_step)
    shapes = {key: list(np.shape(tensor)) for key, tensor in after.items()}
    assert differences(released["tensors"], shapes) == []
    assert differences(released["metrics"], runs.metrics_after(name, step)) == []
    assert differences(released["scores"], runs.read_scores(name, last_step)) == []
    assert runs.changed_tensors(released["changes"], runs.summarize_changes(before, after)) == []


def test_a_run_refuses_an_override_that_differs(trainer, release):
    arguments = stored(release, "runs")["logdir"]["arguments"]
    refusal = trainer(*arguments, "--model_params_override=train.weight_decay:0.5", status=2)
    assert "train.weight_decay" in refusal.err


@each_entry(lambda release: stored(release, "outputs")["commands"])
def test_a_command_prints_the_same(cli, release, name, released):
    assert differences(released, runs.parse_output(cli(*name.split()).out)) == []


@each_entry(lambda release: stored(release, "outputs")["python"])
def test_an_export_loads_and_streams_from_python(release, name, released):
    present = runs.use_from_python(name, "digits.flac", with_words="words" in released)
    assert differences(released, present) == []


def test_the_users_program_runs(release):
    program = importlib.import_module(f"program_{release.name}")
    program.check_encoder()
    assert program.transcribe("own_task", "digits.flac") == stored(release, "outputs")["program"]


def test_a_renamed_or_changed_tensor_is_reported():
    released = stored(RELEASES_WITH_RUNS[0], "runs")["logdir"]["changes"]
    renamed, changed = [name for name in released if name.startswith("muon/")][:2]
    present = {**released, changed: [1.1 * number for number in released[changed]]}
    present["other"] = present.pop(renamed)
    assert runs.changed_tensors(released, present) == [renamed, changed]


def test_a_lost_field_or_another_number_is_reported_but_a_new_field_is_not():
    released = [{"text": "one", "score": -1.0, "words": []}]
    assert differences(released, [{"text": "one", "score": -1.1, "language": "en"}]) == [
        "/0/score was -1.0, and is -1.1",
        "/0/words is gone",
    ]
