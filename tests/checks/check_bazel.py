"""The commands as Bazel builds them. `bazel test //...` runs this."""

import asrkit.params
from asrkit.ops import _levenshtein
from support.corpora import finish, start


def test_the_code_under_test_is_bazels():
    assert all(".runfiles/" in each.__file__ for each in (asrkit, asrkit.params, _levenshtein))


def test_the_demo_learns_and_transcribes(tmp_path):
    steps = "--model_params_override=train.max_steps:400"
    finish(start("trainer", "--model=demo.Conformer", f"--logdir={tmp_path}", steps))
    heard, _ = finish(start("asrkit", "transcribe", f"--model={tmp_path}", "examples/digits.flac"))
    assert heard == "three one four one five nine\n"
