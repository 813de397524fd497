"""asrkit's modules as syntax trees, and what each one imports."""

import ast

from support.corpora import ROOT


def _module_name(file):
    name = ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    return name if name.startswith("asrkit") else f"asrkit.{name}"


TREES = {
    _module_name(file): ast.parse(file.read_text())
    for folder in ("asrkit", "params")
    for file in sorted((ROOT / folder).rglob("*.py"))
}
PUBLIC_MODULES = {
    name: ast.literal_eval(node.value)
    for name, tree in TREES.items()
    for node in tree.body
    if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__"
}
"""Each module that has an `__all__`, with the names in it."""


def package_of(module):
    """`asrkit.runner.train._loop` is in `runner`."""
    return [*module.split("."), "__init__"][1]


def imports_of(tree):
    """Yields (module, name) for each import from asrkit, late ones and those for typing too.

    The name is None where the module itself is imported.
    """
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((x.name, None) for x in node.names if x.name.split(".")[0] == "asrkit")
        elif isinstance(node, ast.ImportFrom):
            module = "asrkit.params" if node.level else node.module  # Only recipes use `from .`.
            for each in node.names if module.split(".")[0] == "asrkit" else ():
                is_module = f"{module}.{each.name}" in TREES or each.name in NATIVE
                yield (f"{module}.{each.name}", None) if is_module else (module, each.name)


NATIVE = {"_native", "_levenshtein", "_preload", "_search"}
