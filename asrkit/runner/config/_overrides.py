"""A job's Params: the recipe, the overrides, and what an existing run allows to change."""

import inspect
import re
from collections.abc import Sequence
from typing import NamedTuple

from asrkit._base.errors import UserError
from asrkit._store.logdir import Logdir
from asrkit.core._recipe import RunParams
from asrkit.hyperparams import _syntax
from asrkit.hyperparams._params import keys_with_role, subtrees


class Override(NamedTuple):
    source: str
    text: str

    def only(self, keys: str) -> "Override":
        """The entries whose key matches a pattern. A fault in the text stays in."""
        try:
            entries = [each for each in _syntax.entries(self.text) if re.match(keys, each.key)]
        except UserError:
            return self
        text = ""
        for key, value, line in entries:  # Each keeps its line, for the messages.
            text += "\n" * (line - 1 - text.count("\n")) + f"{key} : {value};"
        return Override(self.source, text + "\n" * ("\n" in self.text))


def overridden(p: RunParams, overrides: Sequence[Override]) -> RunParams:
    model, p = p.model, p.Copy()
    for override in overrides:
        p.FromText(override.text, override.source)
    if p.model != model:
        raise UserError(f"the overrides are for the model {p.model}, but --model is {model}")
    for key, node in subtrees(p).items():
        if inspect.isabstract(node.cls):
            raise UserError(f"{key} is a bare {node.cls.__name__}: set it to one of its subclasses")
    return p


def for_scoring(logdir: Logdir, recipe: RunParams, overrides: Sequence[Override]) -> RunParams:
    """Jobs that do not train start from the run's own Params, so its overrides can be left out."""
    if not logdir.params_file.exists():
        return overridden(recipe, overrides)
    stored = logdir.params()
    p = overridden(stored, overrides).Set(model=recipe.model)
    if logdir.checkpoints.steps():
        refuse_changes(
            logdir, p, [*free_on_resume(p), "input.batch_seconds", "test", *_search_keys(p)]
        )
    return p


def other_search(logdir: Logdir, recipe: RunParams, p: RunParams) -> str:
    """The lines of `p` that make its search differ from the run's, or until then the recipe's."""
    usual = logdir.params() if logdir.params_file.exists() else recipe
    searching, diff = _lines_of(_search_keys(p)), usual.TextDiff(p).splitlines()
    return "".join(f"{line[2:]}\n" for line in diff if line[0] == "+" and searching.match(line))


def _search_keys(p: RunParams) -> list[str]:
    return keys_with_role(p, "search", "file")


def free_on_resume(p: RunParams) -> list[str]:
    return keys_with_role(p, "runtime", "local")


def _lines_of(keys: Sequence[str]) -> re.Pattern[str]:
    """In a diff."""
    return re.compile(rf"[-+] ({'|'.join(map(re.escape, keys)) or '(?!)'})[ .[]")


def refuse_changes(logdir: Logdir, p: RunParams, free: Sequence[str]) -> None:
    allowed = _lines_of(free)
    diff = [line for line in logdir.params().TextDiff(p).splitlines() if not allowed.match(line)]
    if diff:
        raise UserError(
            f"the Params (+) differ from those of the run in {logdir.path} (-):\n"
            + "".join(f"  {line}\n" for line in diff)
            + "Use the run's own Params, or another --logdir (train.init_from keeps the weights)."
        )
