"""`asrkit transcribe`."""

import argparse
import itertools
import json
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from asrkit import registry
from asrkit._errors import UserError
from asrkit.cli import _process
from asrkit.corpus._detect import open_corpus
from asrkit.corpus._index import Index
from asrkit.corpus._indexing import index_files

FORMATS: dict[str, Callable[[str, str], str]] = {
    "text": lambda id, text: text,
    "kaldi": lambda id, text: f"{id} {text}".rstrip(),
    "jsonl": lambda id, text: json.dumps({"id": id, "text": text}, ensure_ascii=False),
}


def run(flags: argparse.Namespace) -> int:
    """An unreadable utterance keeps its line, with no text, so that lines still match inputs."""
    for path in flags.inputs:
        if not path.exists():
            raise UserError(f"there is no file or folder {path}")
    corpora = list(_corpora(flags.inputs))

    _process.import_tensorflow_quietly()
    from asrkit.inference import Recognizer

    for module in flags.modules:
        if not registry._import_user_module(module):
            raise UserError(f"--import: there is no module {module} on the Python path or here")
    recognizer = Recognizer(flags.model, flags.batch_seconds)
    status = 0
    for corpus in corpora:
        texts, problems = recognizer._transcribe_corpus(corpus)
        for row, (id, text) in enumerate(zip(corpus.ids, texts, strict=True)):
            print(FORMATS[flags.format](id, text))
            if row in problems:
                print(f"error: {id}: {problems[row]}", file=sys.stderr)
                status = 2
    return status


def _corpora(inputs: Sequence[Path]) -> Iterator[Index]:
    """In the order given. Neighbouring files make one corpus, so that they are batched."""
    opened = [(path, open_corpus(path)) for path in inputs]
    for are_files, group in itertools.groupby(opened, key=lambda each: each[1] is None):
        paths, corpora = zip(*group, strict=True)
        yield from [index_files(paths)] if are_files else corpora
