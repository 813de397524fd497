"""Each release's keys, weights, signatures, flags and headers still hold."""

import contextlib
import copy
import re
from pathlib import Path

import pytest
import released_interface as interface
from released_runs import RELEASES, stored

from asrkit import UserError, ops, registry


def each_entry(file):
    """Runs a test for each entry in this JSON file of each release."""
    return pytest.mark.parametrize(
        ("release", "name", "released"),
        [
            pytest.param(release, name, value, id=f"{release.name}-{name}")
            for release in RELEASES
            for name, value in stored(release, file).items()
        ],
    )


def recipe_text(release, name):
    return (release / "recipes" / f"{name}.txt").read_text()


@pytest.fixture
def present_flags(trainer, cli, capsys):
    def read(command):
        program, *words = command.split()
        with contextlib.suppress(SystemExit):
            return interface.parse_flags((cli, trainer)[program == "trainer"](*words, "--help").out)
        return interface.parse_flags(capsys.readouterr().out)

    return read


@each_entry("weights")
def test_a_recipe_keeps_its_name_its_keys_and_its_weights(release, name, released):
    text = recipe_text(release, name)
    assert registry.get_params(name).model == name
    assert interface.lost_lines(text, interface.load_params(text).ToText()) == []
    assert interface.changed_weights(released, interface.weight_shapes(text)) == []


@each_entry("losses")
def test_the_same_weights_and_seed_give_the_same_loss(release, name, released):
    recipe, overrides = interface.SMALL_MODELS[name]
    present = interface.seeded_losses(recipe_text(release, recipe), overrides)
    for mode, losses in released.items():
        assert present[mode] == pytest.approx(losses, rel=5e-5), mode


@each_entry("signatures")
def test_a_module_keeps_its_public_interface(release, name, released):
    assert interface.broken_names(released, interface.describe_module(name)) == []


@each_entry("flags")
def test_a_command_keeps_its_flags(present_flags, release, name, released):
    assert interface.broken_flags(released, present_flags(name)) == []


def test_the_flags_that_help_leaves_out_are_taken(trainer, cli, tmp_path):
    flags = tmp_path / "flags"
    flags.write_text("--undefok=unheard_of\n--unheard_of=1\n")
    assert "demo.Conformer" in cli(f"--flagfile={flags}", "models").out
    shown = trainer(f"--flagfile={flags}", "--model=demo.Conformer", "--mode=inspect_params")
    assert "model : 'demo.Conformer'" in shown.out


def test_a_users_op_finds_its_headers():
    (library,) = ops.setup_arguments("mine._ops", ["mine.cc"])["ext_modules"]
    for header in ("kernel.h", "tf_c_api.h"):
        assert any(Path(folder, header).is_file() for folder in library.include_dirs), header


def test_a_renamed_weight_is_reported():
    released = stored(RELEASES[0], "weights")["demo.Conformer"]
    released["heads.ctc.output.offset"] = released.pop("heads.ctc.output.bias")
    present = interface.weight_shapes(recipe_text(RELEASES[0], "demo.Conformer"))
    assert interface.changed_weights(released, present) == [
        "heads.ctc.output.bias",
        "heads.ctc.output.offset",
    ]


def test_a_renamed_key_is_reported():
    text = recipe_text(RELEASES[0], "demo.Conformer")
    with pytest.raises(UserError, match=re.escape("train.warm_steps")):
        interface.load_params(text.replace("train.warmup_steps", "train.warm_steps"))
    released = stored(RELEASES[0], "signatures")["asrkit.core"]
    released["TrainParams"]["keys"].append("warm_steps : 100")
    (complaint,) = interface.broken_names(released, interface.describe_module("asrkit.core"))
    assert "warm_steps" in complaint


def test_a_renamed_flag_or_choice_is_reported(present_flags):
    released = stored(RELEASES[0], "flags")["trainer"]
    released["--log_folder"] = released.pop("--logdir")
    released["--mode"]["choices"].append("lockstep")
    assert interface.broken_flags(released, present_flags("trainer")) == [
        "--mode=lockstep is gone",
        "--log_folder is gone",
    ]


@pytest.mark.parametrize(
    ("function", "is_compatible"),
    [
        (lambda a, b=1, _c=2: None, True),
        (lambda a=0, b=1, *, d=3: None, True),
        (lambda a, renamed=1: None, False),
        (lambda a, d=3, b=1: None, False),
        (lambda a, b=2: None, False),
        (lambda a, *, b=1: None, False),
        (lambda a, b=1, *, d: None, False),
    ],
)
def test_only_a_signature_that_breaks_a_call_is_reported(function, is_compatible):
    released = {"f": interface.describe(lambda a, b=1, _c=2: None)}
    broken = interface.broken_names(released, {"f": interface.describe(function)})
    assert (broken == []) == is_compatible


def test_a_lost_name_a_lost_method_and_a_new_abstract_method_are_reported():
    released = stored(RELEASES[0], "signatures")["asrkit.core"]
    present = copy.deepcopy(released)
    present["Layer"]["abstract"].append("step")
    del present["Seed"]["members"]["fold"], present["weight"]
    assert interface.broken_names(released, present) == [
        "Layer has a new abstract method",
        "Seed.fold is gone",
        "weight is gone",
    ]
