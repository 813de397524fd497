"""The `trainer` command."""

import argparse
import re
from collections.abc import Callable, Sequence

from asrkit._base import text_files
from asrkit._base.errors import UserError
from asrkit.cli import _loopback, _process
from asrkit.corpus import DataOptions
from asrkit.runner._launch import DeviceChoice, default_data_dir, run_jobs
from asrkit.runner.config._jobs import jobs_and_cluster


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
        default=default_data_dir(),
        help="the corpus (a folder or a manifest), or a folder that holds it; never written to "
        "(default: $ASRKIT_DATA, else data/)",
    )
    _process.add_allow_shell_commands(parser)
    parser.add_argument(
        "--logdir",
        type=_process.path,
        metavar="DIR",
        help="the run's folder (default: runs/<model>)",
    )
    parser.add_argument(
        "--allow_new_corpus",
        action="store_true",
        help="resume even if the corpus is not the run's; its best checkpoint so far is then kept",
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
        help="keys to change, such as 'train.max_steps:100;input.batch_seconds:60'",
    )
    parser.add_argument(
        "--model_params_file_override",
        action="append",
        default=[],
        type=_process.path,
        metavar="FILE",
        help="a file of `key : value` lines, applied before --model_params_override",
    )
    _process.add_model_options(
        parser, "of a model with several tasks, the only one to score, inspect or export"
    )
    parser.add_argument(
        "--profile_steps",
        type=_steps,
        default=range(0),
        metavar="FIRST-LAST",
        help="record a profile of these training steps for TensorBoard, such as 10-12",
    )
    devices = parser.add_argument_group("devices (default: every visible GPU, else the CPU)")
    devices.add_argument("--run_locally", choices=["cpu", "gpu"], help="the kind of device to use")
    devices.add_argument(
        "--worker_gpus", type=_count(0), metavar="N", help="train on the first N GPUs"
    )
    devices.add_argument(
        "--worker_cpus", type=_count(1), metavar="N", help="train N replicas on the CPU"
    )
    devices.add_argument("--tpu", metavar="NAME", help="`local`, on a TPU VM of one host")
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


def _run(flags: argparse.Namespace) -> None:
    if not flags.model:
        raise UserError("--model is required. `asrkit models` lists the recipes.")
    jobs, cluster = jobs_and_cluster(flags.job, flags.cluster_spec, flags.task, flags.mode)
    trains = jobs.trainer and flags.mode in ("sync", "async")
    if flags.profile_steps and not trains:
        raise UserError("--profile_steps is for a job that trains")
    if flags.model_task_name and trains:
        raise UserError(
            "--model_task_name is for a job that does not train: all tasks train together"
        )
    if cluster and cluster.listens and cluster.is_local:
        _loopback.confine(cluster.address)
    texts = [(str(file), text_files.read_text(file)) for file in flags.model_params_file_override]
    texts += [("--model_params_override", text) for text in flags.model_params_override]

    _process.import_modules(flags)
    from asrkit.cli import _trainer_modes
    from asrkit.runner.config._overrides import Override

    overrides = [Override(*each) for each in texts]
    data = DataOptions(flags.data_dir, flags.allow_shell_commands)
    devices = DeviceChoice(flags.run_locally, flags.worker_gpus, flags.worker_cpus, flags.tpu)
    if flags.mode in ("sync", "async"):
        where, task_name = (jobs, cluster, devices, data, flags.logdir), flags.model_task_name
        run_jobs(
            flags.model, overrides, *where, flags.profile_steps, task_name, flags.allow_new_corpus
        )
    else:
        print(_trainer_modes.run(flags, overrides, devices, data), end="")
