"""`asrkit export`."""

import argparse

from asrkit._store import staging
from asrkit.cli import _process, _transcribe
from asrkit.cli._utterances import Inputs

FORMATS = ("bundle", "saved_model", "tflite", "onnx", "huggingface", "sherpa")


def run(flags: argparse.Namespace) -> None:
    staging.check_vacant(flags.out)
    corpora = list(Inputs(flags.check, flags.allow_shell_commands))
    search = _transcribe.prepare(flags)
    from asrkit._pretrained.find import find_source
    from asrkit.core._gpus import choose_for_inference
    from asrkit.inference._sources import with_search, with_tuned
    from asrkit.inference.export._export import export

    choose_for_inference("cpu", owns_process=True)  # A GPU's TF32 would fail the check.
    source = find_source(flags.model, flags.model_task_name)
    p = with_search(source.params(), with_tuned(source, flags.model_task_name, search))
    with _process.StopSignals():  # So that SIGTERM too removes what is half written.
        print(export(source, p, flags.format, flags.out, flags.int8, corpora))
