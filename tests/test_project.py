"""The shape of the source: which way imports run, and who may touch what is private."""

import ast
import collections
import graphlib
import tomllib

import pytest

from support.corpora import ROOT
from support.sources import PUBLIC_MODULES, TREES, imports_of, package_of

# A package imports only from the rows below its own.
LAYOUT = [
    ["__init__"],
    ["cli"],
    ["serving"],
    ["runner"],
    ["inference"],
    ["_pretrained"],
    ["_store"],
    ["params"],
    ["testing"],  # It checks the contracts of all the rows below.
    ["tasks"],
    ["_searching"],
    ["_decoding"],
    ["layers", "inputs", "optimizers", "_scoring"],
    ["_tokens"],
    ["ops"],
    ["registry"],
    ["core"],
    ["corpus"],
    ["hyperparams"],
    ["_text"],
    ["_base"],
]
ROWS = {package: number for number, row in enumerate(LAYOUT) for package in row}

PUBLIC_IN_PYTHON = {"_asdict", "_exit", "_fields", "_make", "_replace"}  # Of NamedTuple and os.
PRIVATE_BY_NECESSITY = {
    "_option_string_actions": "argparse has no other list of a parser's flags",
    "_enable_check_health": "TensorFlow has no public switch for its check of a cluster's health",
    "_initialize_local_devices": "nor a way to give a worker several logical CPUs",
    "_functions": "TensorFlow has no other way to the bodies of a graph's loops",
}

# Parts of the kinds that users write, which must get by with the names that users have.
BUILT_IN_PARTS = [
    "asrkit.params",
    "asrkit.optimizers._",
    "asrkit.layers._e_branchformer",
    "asrkit.layers._lstm",
    "asrkit.inputs._reverberation",
    "asrkit.tasks.asr._logit_filters",
    "asrkit.tasks.asr._speller",
    "asrkit.tasks.asr._transformer",
    "asrkit.tasks.pretrain",
]


def test_imports_run_down_the_layout():
    wrong = [
        (module, imported)
        for module, tree in TREES.items()
        for imported, _ in imports_of(tree)
        if package_of(imported) != package_of(module)
        and ROWS[package_of(imported)] <= ROWS[package_of(module)]
        and (module, imported) != ("asrkit.cli._asrkit", "asrkit")  # For its version.
    ]
    assert wrong == []
    assert ROWS["inference"] > ROWS["runner"]


def import_circle(trees):
    graph = {name: {each for each, _ in imports_of(tree)} for name, tree in trees.items()}
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return None


def test_there_is_no_import_circle():
    assert import_circle(TREES) is None


def is_private(name):
    return name.startswith("_") and not name.startswith("__")


def defined_in(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            yield from [node.attr] * (ast.unparse(node.value) in ("self", "cls"))


def foreign_private_members(trees):
    """The underscore names that a package uses and does not define, with the modules that do."""
    own = collections.defaultdict(set)
    for module, tree in trees.items():
        own[package_of(module)].update(defined_in(tree))
    found = collections.defaultdict(set)
    for module, tree in trees.items():
        package = package_of(module)
        used = {node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
        used -= own[package] | PUBLIC_IN_PYTHON
        used |= {name for at, name in imports_of(tree) if name and package_of(at) != package}
        for name in filter(is_private, used):
            found[name].add(module)
    return dict(found)


def test_no_package_uses_the_private_members_of_another():
    found = foreign_private_members(TREES)
    assert {name: found[name] for name in found.keys() - PRIVATE_BY_NECESSITY.keys()} == {}
    assert found.keys() == PRIVATE_BY_NECESSITY.keys()


def private_imports(tree, from_any_module=False):
    """What a module imports that no user could. asrkit's own may take a name from its own file."""
    everywhere = [name for names in PUBLIC_MODULES.values() for name in names]
    return [
        f"{module}.{name}" if name else module
        for module, name in imports_of(tree)
        if not module.startswith("asrkit.params")
        and (module not in PUBLIC_MODULES or name not in [None, *PUBLIC_MODULES[module]])
        and not (from_any_module and name in everywhere)
    ]


@pytest.mark.parametrize("prefix", BUILT_IN_PARTS)
def test_built_in_parts_import_only_public_names(prefix):
    modules = [module for module in TREES if module.startswith(prefix)]
    assert modules
    for module in modules:
        assert private_imports(TREES[module], from_any_module=True) == [], module


@pytest.mark.parametrize("file", sorted(ROOT.glob("examples/**/*.py")), ids=lambda file: file.name)
def test_an_example_touches_no_private_name(file):
    tree = ast.parse(file.read_text())
    assert private_imports(tree) == []
    assert foreign_private_members({"asrkit.example": tree}) == {}


def test_these_checks_can_fail():
    trees = {
        "asrkit.core._seed": ast.parse("def f():\n from asrkit.core._task import Task\n_x = 1"),
        "asrkit.core._task": ast.parse("from asrkit.core import _seed"),
        "asrkit.layers._basic": ast.parse("from asrkit.core._seed import _x\nseed._key"),
    }
    assert import_circle(trees)
    assert foreign_private_members(trees).keys() == {"_x", "_key"}
    assert private_imports(trees["asrkit.layers._basic"]) == ["asrkit.core._seed._x"]


def test_the_light_runtime_lists_all_that_the_package_needs_but_tensorflow_and_the_hub():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    wanted = {*project["dependencies"], *extras["serve"]}
    left_out = "tensorflow", "huggingface", "tokenizers"  # The last is installed with --no-deps.
    wanted = {each for each in wanted if not each.startswith(left_out)}
    wanted |= {each for each in extras["export"] if each.startswith("onnxruntime")}
    lines = (ROOT / "docker/runtime.txt").read_text().splitlines()
    listed = {each.split()[0] for each in lines if not each.startswith("#")}
    assert {each.removesuffix(",<18") for each in listed} == wanted
