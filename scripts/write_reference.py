"""Writes the files that follow from the Params: docs/keys.md, and each recipe's golden text."""

import importlib
import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from asrkit import registry
from asrkit.core import RunParams, TrainParams
from asrkit.hyperparams import Configurable
from asrkit.hyperparams._tree import declared_keys, key_texts

ROOT = Path(__file__).parents[1]
PACKAGES = (
    "core",
    "optimizers",
    "tasks.asr",
    "tasks.classify",
    "tasks.pretrain",
    "layers",
    "inputs",
    "corpus",
)
INTRODUCTION = """# Keys

Every key of every built-in class, with the class's own default. `--mode=inspect_params` prints a
recipe's values, and [Params](params.md) says how to override them. `make reference` writes this
page from the descriptions in the source.
"""


def keys_page() -> str:
    """Returns the text of docs/keys.md."""
    lines = [INTRODUCTION, "## The run\n", *_table(RunParams, set())]
    lines += ["### `TrainParams`\n", "Under `train`.\n", *_table(TrainParams, set())]
    modules = {name: importlib.import_module(f"asrkit.{name}") for name in PACKAGES}
    classes = {
        name: [getattr(module, each) for each in getattr(module, "__all__", ())]
        for name, module in modules.items()
    }
    public = [each for group in classes.values() for each in group if _has_keys(each)]
    for name, group in classes.items():
        lines.append(f"## asrkit.{name}\n")
        for cls in filter(_has_keys, group):
            lines += _section(cls, next((x for x in cls.__mro__[1:] if x in public), None))
    return "\n".join(lines)


def _has_keys(cls: Any) -> bool:
    return (
        inspect.isclass(cls) and issubclass(cls, Configurable) and bool(declared_keys(cls.Params))
    )


def _section(cls: Any, base: Any) -> Iterator[str]:
    summary = " ".join((cls.__doc__ or "").partition("\n\n")[0].split())
    more = f" It has the keys of [{base.__name__}](#{base.__name__.lower()}) too." if base else ""
    yield f"### `{cls.__name__}`\n\n{summary}{more}\n"
    yield from _table(cls.Params, set(declared_keys(base.Params)) if base else set())


def _table(params_class: Any, left_out: set[str]) -> Iterator[str]:
    defaults = key_texts(params_class())
    rows = [
        f"| `{key}` | `{defaults[key]}` | {description} |\n"
        for key, description in declared_keys(params_class).items()
        if key not in left_out
    ]
    if rows:
        yield "| Key | Default | Meaning |\n|---|---|---|\n" + "".join(rows)


if __name__ == "__main__":
    (ROOT / "docs/keys.md").write_text(keys_page())
    for recipe in registry.built_in_recipes():
        (ROOT / f"tests/golden/{recipe}.txt").write_text(registry.get_params(recipe).ToText())
