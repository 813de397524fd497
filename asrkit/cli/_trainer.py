"""The `trainer` command."""

import argparse
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from asrkit import _files, registry
from asrkit._errors import UserError
from asrkit.cli import _process
from asrkit.runner._jobs import parse_jobs

if TYPE_CHECKING:
    from asrkit.core._recipe import RunParams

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
        choices=["sync", "inspect_params", "inspect_model"],
        default="sync",
        help="sync runs the jobs (default); the others print the Params or the variables",
    )
    _process.add_data_dir(parser, "the corpus, or a folder that holds it; never written to")
    parser.add_argument(
        "--logdir", type=_process.path, metavar="DIR", help="the run (default: runs/<model>)"
    )
    parser.add_argument(
        "--job",
        metavar="LIST",
        help="any of controller, trainer, evaler_<ds>, decoder_<ds>, evaler_once_<ds>[@step] and "
        "decoder_once_<ds>[@step], where <ds> is train, dev or test (default: train, score Dev "
        "along the way, then score Test once)",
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
        "--run_locally", choices=["cpu", "gpu"], help="the device (default: a GPU, else the CPU)"
    )
    return parser


def _run(flags: argparse.Namespace) -> None:
    if not flags.model:
        raise UserError("--model is required. `asrkit models` lists the recipes.")
    jobs = parse_jobs(flags.job)
    texts = [(str(file), _files.read_text(file)) for file in flags.model_params_file_override]
    texts += [("--model_params_override", text) for text in flags.model_params_override]

    _process.import_tensorflow_quietly()
    from asrkit.runner._logdir import Logdir
    from asrkit.runner._run import Run
    from asrkit.runner._settings import Override, overridden

    device = _choose_device(flags.run_locally)
    recipe = registry.get_params(flags.model)
    registry._import_built_in_recipes()
    overrides = [Override(*each) for each in texts]
    if flags.mode == "inspect_params":
        print(overridden(recipe, overrides).ToText(), end="")
    elif flags.mode == "inspect_model":
        print(_inspect_model(overridden(recipe, overrides), flags.data_dir), end="")
    else:
        logdir = Logdir(flags.logdir or Path("runs", flags.model))
        run = Run(recipe, overrides, jobs, logdir, flags.data_dir)
        _log.info("Running %s on %s", flags.model, device)
        run.run()


def _choose_device(wanted: str | None) -> str:
    import tensorflow as tf

    gpus = tf.config.list_physical_devices("GPU")
    if wanted == "gpu" and not gpus:
        raise UserError("--run_locally=gpu, but TensorFlow sees no GPU")
    if not gpus:
        return "the CPU"
    tf.config.set_visible_devices([] if wanted == "cpu" else gpus[:1], "GPU")
    return "the CPU" if wanted == "cpu" else f"GPU 0 of {len(gpus)}"


def _inspect_model(p: "RunParams", data_dir: Path) -> str:
    from asrkit.core._layer import named_weights
    from asrkit.runner._datasets import Datasets
    from asrkit.runner._model import Model, model_analysis
    from asrkit.runner._trainer import fit_assets

    if sizes := p.input.cls._planned_sizes(p.input):
        return model_analysis(named_weights(p.task.Instantiate(*sizes)))
    return model_analysis(Model(p, fit_assets(p, Datasets(p, data_dir).get("train"))).weights)
