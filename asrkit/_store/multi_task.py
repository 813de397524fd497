"""A run with several tasks, seen as one single-task run for each of them."""

import json

from asrkit._base.errors import UserError, suggest
from asrkit.core import Assets, RunParams
from asrkit.core._assets import STATISTICS
from asrkit.core._multi_task import MAIN, SharedEncoder
from asrkit.hyperparams._tree import key_texts

_FEATURE_KEYS = ("frontend", "normalization")


def input_key(task_name: str) -> str:
    """Returns the key of a task's input."""
    return "input" if task_name == MAIN else f"other_tasks.{task_name}.input"


def task_names(p: RunParams) -> list[str]:
    return [MAIN, *sorted(p.other_tasks)]


def deciding_task(p: RunParams) -> str:
    """Returns the name of the task whose Dev score picks the best checkpoint."""
    return next((name for name, other in p.other_tasks.items() if other.picks_best), MAIN)


def params_of_task(p: RunParams, name: str) -> RunParams:
    """Returns the Params of a run that has only this task, with the shared encoder as its own."""
    if name not in task_names(p):
        raise UserError(f"{p.model} has no task {name}. {suggest(name, task_names(p))}")
    single = p.Copy().Set(other_tasks={})
    if name != MAIN:
        other = p.other_tasks[name].Copy()
        other.task.Set(encoder=single.task.Get("encoder"))
        single.Set(task=other.task, input=other.input, dev=other.dev, test=other.test)
        single.train.data = other.data
    return single


def assets_of_task(assets: Assets, name: str) -> Assets:
    """Returns one task's assets from those of a run, under the names that its input gave them."""
    if name == MAIN:
        return assets
    prefix = _prefix(name)
    return {key.removeprefix(prefix): assets[key] for key in assets if key.startswith(prefix)}


def with_assets_of_task(assets: Assets, name: str, own: Assets) -> Assets:
    """Adds a further task's assets to a run's. The encoder must see one normalisation for all."""
    own = dict(own)
    if STATISTICS in own and STATISTICS in assets:
        shared = {key: json.loads(assets[STATISTICS])[key] for key in ("mean", "stddev")}
        own[STATISTICS] = json.dumps(json.loads(own[STATISTICS]) | shared, indent=1).encode()
    return {**assets, **{_prefix(name) + key: content for key, content in own.items()}}


def _prefix(name: str) -> str:
    return f"task-{name}."


def check_tasks(p: RunParams) -> None:
    """Raises UserError unless the further tasks can share the main task's encoder."""
    if MAIN in p.other_tasks:
        raise UserError(f"other_tasks cannot have one called {MAIN}, which is the name of `task`")
    if len(names := [name for name, other in p.other_tasks.items() if other.picks_best]) > 1:
        raise UserError(f"only one task can have picks_best, but {' and '.join(names)} do")
    for name, other in p.other_tasks.items():
        key = f"other_tasks.{name}"
        if not all("encoder" in key_texts(task) for task in (p.task, other.task)):
            raise UserError(f"task and {key}.task each need a key `encoder`, for what they share")
        if not isinstance(other.task.Get("encoder"), SharedEncoder.Params):
            raise UserError(f"{key}.task.encoder must be SharedEncoder: task.encoder serves both")
        main, own = key_texts(p.input), key_texts(other.input)
        for each in sorted(main | own):
            if each.startswith(_FEATURE_KEYS) and main.get(each) != own.get(each):
                raise UserError(
                    f"{key}.input.{each} is {own.get(each)}, but input.{each} is {main.get(each)}. "
                    "The tasks share an encoder, so they need the same features."
                )
