"""The `trainer` command."""

import argparse
import logging
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from asrkit import registry
from asrkit._base import text_files, tf_import
from asrkit._base.errors import UserError
from asrkit.cli import _loopback, _process
from asrkit.corpus._dataset import Data
from asrkit.runner.cluster._spec import Cluster, find_cluster
from asrkit.runner.config._jobs import Jobs, default_jobs, parse_jobs

if TYPE_CHECKING:
    from asrkit._store.logdir import Logdir
    from asrkit.core._recipe import RunParams
    from asrkit.runner.config._overrides import Override

_log = logging.getLogger(__name__)


def main(arguments: Sequence[str] | None = None) -> int:
    return _process.exit_status(
        lambda: _run(_parser().parse_args(arguments)),
        after_interrupt="The same command resumes from the last checkpoint.",
    )


def _parser() -> argparse.ArgumentParser:
    parser = _process.Parser(
        prog="trainer",
        description="Trains and scores a recipe. Running the same command again resumes.",
        epilog="example: trainer --model=demo.Conformer --model_params_override=train.seed:2",
    )
    parser.add_argument(
        "--model",
        metavar="NAME",
        help="a recipe from `asrkit models`, or your own module.Class on the Python path or in "
        "the working folder",
    )
    parser.add_argument(
        "--mode",
        choices=["sync", "async", "inspect_params", "inspect_model", "write_inference_graph"],
        default="sync",
        help="sync (default) runs the jobs, and async does so with parameter servers; the others "
        "print the Params or the variables, or export the best checkpoint as a saved_model",
    )
    parser.add_argument(
        "--data_dir",
        type=_process.location,
        metavar="PATH",
        default=_process.default_data_dir(),
        help="the corpus (a folder or a manifest), or a folder that holds it; never written to "
        "(default: $ASRKIT_DATA, else data/)",
    )
    _process.add_allow_shell_commands(parser)
    parser.add_argument(
        "--logdir", type=_process.path, metavar="DIR", help="the run (default: runs/<model>)"
    )
    parser.add_argument(
        "--job",
        metavar="LIST",
        help="any of controller, trainer (or worker), ps, evaler_<ds>, decoder_<ds>, "
        "evaler_once_<ds>[@step] and decoder_once_<ds>[@step], where <ds> is train, dev or test "
        "(default: train, score Dev along the way, then score Test once)",
    )
    parser.add_argument(
        "--model_params_override",
        action="append",
        default=[],
        metavar="TEXT",
        help="such as 'train.max_steps:100;input.batch_seconds:60'",
    )
    parser.add_argument(
        "--model_params_file_override",
        action="append",
        default=[],
        type=_process.path,
        metavar="FILE",
        help="`key : value` lines, applied before --model_params_override",
    )
    parser.add_argument(
        "--profile_steps",
        type=_steps,
        default=range(0),
        metavar="FIRST-LAST",
        help="record a profile of these training steps for TensorBoard, such as 10-12",
    )
    devices = parser.add_argument_group("devices (default: every visible GPU, else the CPU)")
    devices.add_argument("--run_locally", choices=["cpu", "gpu"], help="the kind of device")
    devices.add_argument("--worker_gpus", type=_count(0), metavar="N", help="the first N GPUs")
    devices.add_argument("--worker_cpus", type=_count(1), metavar="N", help="N logical CPUs")
    devices.add_argument("--tpu", metavar="NAME", help="`local` on a TPU VM, or a pod's name")
    cluster = parser.add_argument_group("cluster (default: from TF_CONFIG or SLURM, else none)")
    cluster.add_argument(
        "--cluster_spec", metavar="SPEC", help="worker=host:port,host:port[@ps=host:port]"
    )
    cluster.add_argument(
        "--task", type=_count(0), metavar="N", help="which worker or ps this is (default: 0)"
    )
    return parser


def _count(least: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (text.isdecimal() and least <= int(text) < 100_000):
            raise argparse.ArgumentTypeError(f"{text!r} is not a count of {least} or more")
        return int(text)

    return parse


def _steps(text: str) -> range:
    found = re.fullmatch(r"([1-9][0-9]{0,11})(?:-([0-9]{1,12}))?", text)
    if not (steps := found and range(int(found[1]), int(found[2] or found[1]) + 1)):
        raise argparse.ArgumentTypeError(f"{text!r} is neither a step nor steps such as 10-12")
    return steps


def _jobs_and_cluster(flags: argparse.Namespace) -> tuple[Jobs, Cluster | None]:
    """A job that does not train may be given the cluster's flags, and has no use for them."""
    jobs = None if flags.job is None else parse_jobs(flags.job)
    cluster = None
    if flags.mode in ("sync", "async") and (jobs is None or jobs.trainer):
        is_server = jobs is not None and jobs.server
        cluster = find_cluster(flags.cluster_spec, flags.task, is_server, flags.mode, os.environ)
    jobs = jobs or default_jobs(cluster)
    if jobs.trainer and cluster and cluster.role == "evaluator":
        raise UserError(f"TF_CONFIG makes this process an evaluator, but --job is {flags.job}")
    if flags.profile_steps and not (jobs.trainer and flags.mode in ("sync", "async")):
        raise UserError("--profile_steps is for a job that trains")
    return jobs, cluster if jobs.trainer else None


def _run(flags: argparse.Namespace) -> None:
    if not flags.model:
        raise UserError("--model is required. `asrkit models` lists the recipes.")
    jobs, cluster = _jobs_and_cluster(flags)
    if cluster and cluster.listens and cluster.is_local:
        _loopback.confine(cluster.address)
    texts = [(str(file), text_files.read_text(file)) for file in flags.model_params_file_override]
    texts += [("--model_params_override", text) for text in flags.model_params_override]

    tf_import.import_quietly()
    from asrkit._store.logdir import Logdir
    from asrkit.runner._run import Run
    from asrkit.runner.cluster._devices import choose_devices
    from asrkit.runner.config._overrides import Override
    from asrkit.runner.train._warm_start import inherited

    if cluster and cluster.role == "ps":
        devices = choose_devices("cpu", None, None, None)
    elif jobs.trainer:
        devices = choose_devices(flags.run_locally, flags.worker_gpus, flags.worker_cpus, flags.tpu)
    else:  # Scoring uses one device, and never a TPU.
        devices = choose_devices(
            flags.run_locally, flags.worker_gpus, flags.worker_cpus and 1, None
        )
    recipe = registry.get_params(flags.model)
    registry.import_built_in_recipes()
    overrides = [Override(*each) for each in texts]
    data = Data(flags.data_dir, flags.allow_shell_commands)
    logdir = Logdir(flags.logdir or Path("runs", flags.model))
    if flags.mode == "inspect_params":
        print(_params_to_inspect(recipe, overrides, data).ToText(), end="")
    elif flags.mode == "inspect_model":
        print(_inspect_model(_params_to_inspect(recipe, overrides, data), data), end="")
    elif flags.mode == "write_inference_graph":
        print(_write_inference_graph(recipe, overrides, logdir))
    else:
        overrides.insert(0, inherited(recipe, overrides, logdir))
        role = f", as {cluster.describe()}" if cluster else ""
        _log.info("Running %s on %s%s", flags.model, devices.description, role)
        Run(recipe, overrides, jobs, logdir, data).run(devices, cluster, flags.profile_steps)


def _params_to_inspect(
    recipe: "RunParams", overrides: Sequence["Override"], data: Data
) -> "RunParams":
    from asrkit.runner.config import _choices, _overrides
    from asrkit.runner.train import _warm_start

    try:
        overrides = [_warm_start.inherited(recipe, overrides, None), *overrides]
    except UserError as error:
        _log.warning("the keys that follow from the starting point are left None: %s", error)
    if _choices.chosen_keys(recipe.model):
        try:
            facts = _choices.measure(recipe, overrides, data)
        except UserError as error:
            p = _overrides.overridden(recipe, overrides)
            _log.warning("these are the choices for 100 hours, since %s", error)
            return p
        return _choices.fitted(recipe, overrides, facts)
    return _overrides.overridden(recipe, overrides)


def _write_inference_graph(
    recipe: "RunParams", overrides: Sequence["Override"], logdir: "Logdir"
) -> str:
    from asrkit._store.source import BestCheckpoint
    from asrkit.inference.export._export import export
    from asrkit.runner.config import _overrides

    if not isinstance(out := logdir.path / f"inference_graph-{logdir.best_step():08d}", Path):
        raise UserError("this logdir is not local: use `asrkit export`, whose --out can be")
    if out.exists():
        return f"{out} is there already"
    p = _overrides.for_scoring(logdir, recipe, overrides)
    return export(BestCheckpoint(logdir), p, "saved_model", out, int8=False, corpora=[])


def _inspect_model(p: "RunParams", data: Data) -> str:
    from asrkit._store.model import Model, model_analysis
    from asrkit.core import named_weights
    from asrkit.runner.config._datasets import Datasets
    from asrkit.runner.train._set_up import fit_assets

    if sizes := p.input.cls.planned_sizes(p.input):
        return model_analysis(named_weights(p.task.Instantiate(*sizes)))
    return model_analysis(Model(p, fit_assets(p, Datasets(p, data).get("train"))).weights)
