import subprocess
import sys
import textwrap

import pytest

from asrkit import UserError, registry
from asrkit.core import OtherTask, RunParams
from asrkit.params import demo
from support.corpora import ROOT
from support.sources import PUBLIC_MODULES

RECIPES = list(registry.built_in_recipes())


def test_the_listing_is_what_the_modules_register():
    registry.import_built_in_recipes()
    shipped = {n for n, c in registry._RECIPES.items() if c.__module__.startswith("asrkit.")}
    assert set(RECIPES) == shipped
    assert all(registry.built_in_recipes().values())


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_is_its_golden_file(name):
    """After a deliberate change: run `make reference`."""
    golden = (ROOT / "tests/golden" / f"{name}.txt").read_text()
    p = registry.get_params(name)
    assert p.ToText() == golden
    assert RunParams().FromText(golden) == p


@pytest.mark.parametrize(
    ("command", "arguments", "expected"),
    [
        ("_trainer", ["--help"], "--model_params_override"),
        ("_asrkit", ["--help"], "transcribe"),
        ("_asrkit", ["transcribe", "--help"], "--format"),
        ("_asrkit", ["models"], "librispeech.ConformerL "),
    ],
)
def test_help_and_the_listing_do_without_tensorflow(command, arguments, expected):
    program = (
        "import sys; sys.modules['tensorflow'] = None\n"
        f"from asrkit.cli.{command} import main; sys.exit(main({arguments}))"
    )
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert expected in result.stdout


@pytest.fixture
def user_module(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    registry.import_built_in_recipes()
    monkeypatch.setattr(registry, "_RECIPES", registry._RECIPES | {})

    def write(name, body):
        head = "from asrkit import registry\nfrom asrkit.params import demo\n"
        (tmp_path / f"{name}.py").write_text(head + textwrap.dedent(body))
        monkeypatch.delitem(sys.modules, name, raising=False)

    return write


@pytest.mark.parametrize("module", ["mine", "an4"])
def test_a_recipe_in_the_working_folder_is_found(user_module, module):
    user_module(
        module,
        """
        @registry.RegisterSingleTaskModel
        class Wide(demo.Conformer):
            def Task(self):
                p = super().Task()
                p.encoder.Set(dim=512)
                return p
        """,
    )
    assert registry.get_params(f"{module}.Wide").task.encoder.dim == 512


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("class A(demo.Conformer): pass", "not registered"),
        ("import absent_package", r"mine\.py:3: ModuleNotFoundError.*absent_package"),
        ("class A(", r"SyntaxError.*mine\.py, line 3"),
        ("@registry.RegisterSingleTaskModel\nclass A: pass", "subclass of asrkit.core.Recipe"),
        (
            "@registry.RegisterSingleTaskModel\nclass A(demo.Conformer):\n"
            "  def Train(self): return super().Train().Set(max_step=1)",
            r"mine\.py:5: unknown key max_step. Did you mean max_steps",
        ),
        (
            "@registry.RegisterSingleTaskModel\nclass A(demo.Conformer):\n  def Task(self): pass",
            r"Task\(\) must return",
        ),
    ],
)
def test_a_mistake_in_a_recipe_is_one_message(user_module, body, message):
    user_module("mine", body)
    with pytest.raises(UserError, match=message):
        registry.get_params("mine.A")


@pytest.mark.parametrize("name", ["librispeech.conformer", "librispech.Conformer", "librispeech"])
def test_a_misspelt_recipe_gets_a_suggestion(name):
    with pytest.raises(UserError, match=r"librispeech\.Conformer\b"):
        registry.get_params(name)


def test_stored_params_can_name_any_public_class_in_a_new_process():
    program = (
        "import sys; from asrkit import registry; from asrkit.hyperparams._params import _CLASSES\n"
        "registry.import_built_in_recipes(); before = set(_CLASSES)\n"
        f"list(map(__import__, {list(PUBLIC_MODULES)})); print(set(_CLASSES) - before)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


def test_other_tasks_count_whatever_the_bases_and_a_misspelt_method_is_refused():
    class Two(demo.Conformer):
        def OtherTasks(self):
            return {"second": OtherTask.Params()}

    assert list(registry.params_of(Two, "Two").other_tasks) == ["second"]
    with pytest.raises(UserError, match="has no OtherTasks"):
        registry.RegisterMultiTaskModel(type("Misspelt", (demo.Conformer,), {}))
