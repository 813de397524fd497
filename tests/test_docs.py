"""The manual covers what is public, and its links lead somewhere."""

import importlib
import re
import runpy

import pytest

from asrkit import registry
from asrkit.cli import _asrkit, _trainer
from asrkit.core import RunParams, TrainParams
from asrkit.hyperparams._params import _CLASSES
from support.corpora import ROOT
from support.sources import PUBLIC_MODULES

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
DOCS = "\n".join(page.read_text() for page in PAGES)


def test_every_public_name_is_in_the_docs():
    for module in map(importlib.import_module, PUBLIC_MODULES):
        for name in module.__all__:
            assert hasattr(module, name)
            assert re.search(rf"`[\w.@]*\b{name}\b", DOCS), f"{module.__name__}.{name}"


def test_the_page_of_keys_is_current_and_has_every_key():
    """After a deliberate change, run `make reference`."""
    page = (ROOT / "docs/keys.md").read_text()
    assert page == runpy.run_path(ROOT / "scripts/write_reference.py")["keys_page"]()
    ours = [cls.Params for cls in _CLASSES.values() if cls.__module__.startswith("asrkit.")]
    for params in [RunParams, TrainParams, *ours]:
        assert [key for key in params._fields if f"`{key}`" not in page] == []


def test_every_flag_and_recipe_is_in_the_docs():
    commands = _asrkit._parser()._subparsers._group_actions[0].choices
    for parser in [_trainer._parser(), *commands.values()]:
        flags = [
            flag for flag in parser._option_string_actions if not flag.startswith(("-h", "--help"))
        ]
        assert [flag for flag in flags if flag not in DOCS] == []
    assert [name for name in registry.built_in_recipes() if f"`{name}`" not in DOCS] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text()):
        text = (page.parent / target if target else page).read_text()
        headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
        anchors = [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
        assert not anchor or anchor in anchors
