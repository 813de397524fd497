"""`asrkit export`."""

import argparse

from asrkit.cli import _transcribe

FORMATS = ("bundle", "saved_model", "tflite", "onnx")


def run(flags: argparse.Namespace) -> None:
    corpora = list(_transcribe.corpora_of(flags.check, flags.allow_shell_commands))
    search = _transcribe.prepare(flags)
    from asrkit.inference._export import export
    from asrkit.inference._recognizer import with_search
    from asrkit.runner._find import find_source

    source = find_source(flags.model)
    p = with_search(source.params(), search)
    print(export(source, p, flags.format, flags.out, flags.int8, corpora))
