"""The modes of `trainer` that run no job: they print the Params or the weights, or export."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from asrkit import registry
from asrkit._base.errors import UserError
from asrkit._pretrained.find import find_source
from asrkit._store.logdir import Logdir
from asrkit._store.model import Model, model_analysis
from asrkit._store.multi_task import params_of_task, task_names
from asrkit._store.source import BestCheckpoint, OneTask, Source
from asrkit.core import RunParams, named_weights
from asrkit.corpus import DataOptions
from asrkit.runner._launch import DeviceChoice, default_logdir
from asrkit.runner.cluster._devices import choose_devices
from asrkit.runner.config import _overrides, _run_params
from asrkit.runner.config._choices import Hardware
from asrkit.runner.config._datasets import Datasets
from asrkit.runner.config._experiment import experiment_of
from asrkit.runner.train._set_up import fit_assets


def run(
    flags: argparse.Namespace,
    overrides: Sequence[_overrides.Override],
    devices: DeviceChoice,
    data: DataOptions,
) -> str:
    """Does what --mode says, and returns the text to print."""
    chosen = choose_devices(*devices)
    hardware = Hardware(chosen.kind, len(chosen.names) or 1)
    experiment, task_name = experiment_of(flags.model), flags.model_task_name
    registry.import_built_in_recipes()
    if flags.mode == "write_inference_graph":
        logdir = Logdir(flags.logdir or default_logdir(flags.model))
        p = _overrides.for_scoring(logdir, experiment.params, overrides)
        return _write_inference_graph(p, logdir, task_name) + "\n"
    p = _run_params.for_inspection(experiment, overrides, data, lambda: hardware)
    p = params_of_task(p, task_name) if task_name else p
    return p.ToText() if flags.mode == "inspect_params" else _inspect_model(p, data)


def _write_inference_graph(p: RunParams, logdir: Logdir, task_name: str | None) -> str:
    from asrkit.inference.export._export import export  # Late: the other modes have no use for it.

    source: Source = BestCheckpoint(logdir, find_source)
    name = f"inference_graph-{logdir.best_step():08d}"
    if task_name:
        source, p, name = (
            OneTask(source, task_name),
            params_of_task(p, task_name),
            f"{name}-{task_name}",
        )
    if not isinstance(out := logdir.path / name, Path):
        raise UserError("this logdir is not local: use `asrkit export`, whose --out can be")
    if out.exists():
        return f"{out} is there already"
    return export(source, p, "saved_model", out, int8=False, corpora=[])


def _inspect_model(p: RunParams, data: DataOptions) -> str:
    if not p.other_tasks and (sizes := p.input.cls.planned_sizes(p.input)):
        return model_analysis(named_weights(p.task.Instantiate(*sizes)))
    corpora = {name: Datasets(p, data, name).get("train") for name in task_names(p)}
    return model_analysis(Model(p, fit_assets(p, corpora)).weights)
