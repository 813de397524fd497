"""The `trainer` command."""

import argparse
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from asrkit import _tensorflow, _text_files, registry
from asrkit._errors import UserError
from asrkit.cli import _process
from asrkit.corpus._dataset import Data
from asrkit.runner._jobs import parse_jobs

if TYPE_CHECKING:
    from asrkit.core._recipe import RunParams
    from asrkit.runner._settings import Override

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
    texts = [(str(file), _text_files.read_text(file)) for file in flags.model_params_file_override]
    texts += [("--model_params_override", text) for text in flags.model_params_override]

    _tensorflow.import_quietly()
    from asrkit.runner._logdir import Logdir
    from asrkit.runner._run import Run
    from asrkit.runner._settings import Override

    device = _choose_device(flags.run_locally)
    recipe = registry.get_params(flags.model)
    registry._import_built_in_recipes()
    overrides = [Override(*each) for each in texts]
    data = Data(flags.data_dir, flags.allow_shell_commands)
    if flags.mode == "inspect_params":
        print(_params_to_inspect(recipe, overrides, data).ToText(), end="")
    elif flags.mode == "inspect_model":
        print(_inspect_model(_params_to_inspect(recipe, overrides, data), data), end="")
    else:
        logdir = Logdir(flags.logdir or Path("runs", flags.model))
        _log.info("Running %s on %s", flags.model, device)
        Run(recipe, overrides, jobs, logdir, data).run()


def _params_to_inspect(
    recipe: "RunParams", overrides: Sequence["Override"], data: Data
) -> "RunParams":
    from asrkit.runner import _choices, _settings

    if _choices.chosen_keys(recipe.model):
        try:
            facts = _choices.measure(recipe, overrides, data)
        except UserError as error:
            p = _settings.overridden(recipe, overrides)
            _log.warning("these are the choices for 100 hours, since %s", error)
            return p
        return _choices.fitted(recipe, overrides, facts)
    return _settings.overridden(recipe, overrides)


def _choose_device(wanted: str | None) -> str:
    import tensorflow as tf

    gpus = tf.config.list_physical_devices("GPU")
    if wanted == "gpu" and not gpus:
        raise UserError("--run_locally=gpu, but TensorFlow sees no GPU")
    if not gpus:
        return "the CPU"
    tf.config.set_visible_devices([] if wanted == "cpu" else gpus[:1], "GPU")
    return "the CPU" if wanted == "cpu" else f"GPU 0 of {len(gpus)}"


def _inspect_model(p: "RunParams", data: Data) -> str:
    from asrkit.core._layer import named_weights
    from asrkit.runner._datasets import Datasets
    from asrkit.runner._model import Model, model_analysis
    from asrkit.runner._trainer import fit_assets

    if sizes := p.input.cls._planned_sizes(p.input):
        return model_analysis(named_weights(p.task.Instantiate(*sizes)))
    return model_analysis(Model(p, fit_assets(p, Datasets(p, data).get("train"))).weights)
