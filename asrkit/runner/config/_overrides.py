"""Overrides of a recipe's Params, and which of them an existing run allows."""

import inspect
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from asrkit._base.errors import UserError
from asrkit._store import multi_task
from asrkit._store.logdir import Logdir
from asrkit.core import RunParams
from asrkit.hyperparams import _syntax
from asrkit.hyperparams._tree import entries_for, keys_with_role, subtrees


class Override(NamedTuple):
    """`key : value` entries, with the flag or file that gave them."""

    source: str
    text: str

    def only(self, keys: str) -> "Override":
        """Returns the entries whose key matches a pattern. Text with a fault is left whole."""
        try:
            entries = [each for each in _syntax.entries(self.text) if re.match(keys, each.key)]
        except UserError:
            return self
        text = ""
        for key, value, line in entries:  # Each keeps its line, for the messages.
            text += "\n" * (line - 1 - text.count("\n")) + f"{key} : {value};"
        return Override(self.source, text + "\n" * ("\n" in self.text))


def overrides_of(given: str | Mapping[str, Any] | None) -> list[Override]:
    """Returns the overrides for text, or for dotted keys and their values, which may be Params."""
    if given is None or isinstance(given, str):
        return [Override("overrides", given or "")]
    if not isinstance(given, Mapping):
        raise UserError(f"overrides must be text or a dict, but is a {type(given).__name__}")
    parents_first = sorted(given, key=lambda key: key.count("."))
    return [Override("overrides", entries_for(key, given[key])) for key in parents_first]


def keys_in(overrides: Sequence[Override]) -> set[str]:
    """Returns the keys that overrides set. They must have been applied without a fault."""
    return {entry.key for each in overrides for entry in _syntax.entries(each.text)}


def overridden(p: RunParams, overrides: Sequence[Override]) -> RunParams:
    """Returns a copy of `p` with the overrides applied in order, checked to be complete."""
    model, p = p.model, p.Copy()
    for override in overrides:
        p.FromText(override.text, override.source)
    if p.model != model:
        raise UserError(f"the overrides are for the model {p.model}, but --model is {model}")
    for key, node in subtrees(p).items():
        if inspect.isabstract(node.cls):
            raise UserError(f"{key} is a bare {node.cls.__name__}: set it to one of its subclasses")
    multi_task.check_tasks(p)
    return p


def for_scoring(logdir: Logdir, recipe: RunParams, overrides: Sequence[Override]) -> RunParams:
    """Returns the Params of a job that does not train: the run's own, with the overrides."""
    if not logdir.params_file.exists():
        return overridden(recipe, overrides)
    p = overridden(logdir.params(), overrides).Set(model=recipe.model)
    if logdir.checkpoints.steps():
        tasks = ["", *(f"other_tasks.{name}." for name in p.other_tasks)]
        no_say_in_dev = [task + key for task in tasks for key in ("input.batch_seconds", "test")]
        refuse_changes(logdir, p, [*no_say_in_dev, *_search_keys(p)])
    return p


def other_search(logdir: Logdir, recipe: RunParams, p: RunParams) -> str:
    """Returns the lines of `p` whose search differs from the run's, or until then the recipe's."""
    usual = logdir.params() if logdir.params_file.exists() else recipe
    searching, diff = _diff_lines_of(_search_keys(p)), usual.TextDiff(p).splitlines()
    return "".join(f"{line[2:]}\n" for line in diff if line[0] == "+" and searching.match(line))


def refuse_changes(logdir: Logdir, p: RunParams, also_free: Sequence[str] = ()) -> None:
    """Raises UserError if `p` differs from the run's Params in a key that it may not change."""
    # Any encoder's `recompute` may change, whether or not its class declares a role for it.
    free = [*keys_with_role(p, "runtime", "local"), "task.encoder.recompute", *also_free]
    allowed = _diff_lines_of(free)
    diff = [line for line in logdir.params().TextDiff(p).splitlines() if not allowed.match(line)]
    if diff:
        raise UserError(
            f"the Params (+) differ from those of the run in {logdir.path} (-):\n"
            + "".join(f"  {line}\n" for line in diff)
            + f"Use the run's own Params, which are in {logdir.params_file}, or another --logdir "
            "(train.init_from keeps the weights)."
        )


def _search_keys(p: RunParams) -> list[str]:
    return keys_with_role(p, "search", "file")


def _diff_lines_of(keys: Sequence[str]) -> re.Pattern[str]:
    """Matches the lines of a Params diff that change one of these keys, or a key below one."""
    return re.compile(rf"[-+] ({'|'.join(map(re.escape, keys)) or '(?!)'})[ .[]")
