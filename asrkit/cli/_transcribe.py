"""`asrkit transcribe`."""

import argparse
import itertools
import json
import sys
from collections.abc import Callable, Iterator, Sequence

from asrkit import _tensorflow, registry
from asrkit._errors import UserError
from asrkit._files import as_path
from asrkit.corpus import _detect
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
        if not _detect.exists(path):
            raise UserError(f"there is no file or folder {path}")
    corpora = list(_corpora(flags.inputs, flags.allow_shell_commands))

    _tensorflow.import_quietly()
    from asrkit.inference import Recognizer

    for module in flags.modules:
        if not registry._import_user_module(module):
            raise UserError(f"--import: there is no module {module} on the Python path or here")
    recognizer = Recognizer(str(flags.model), flags.batch_seconds)
    status = 0
    for corpus in corpora:
        texts, problems = recognizer._transcribe_corpus(corpus)
        for row, (id, text) in enumerate(zip(corpus.ids, texts, strict=True)):
            print(FORMATS[flags.format](id, text))
            if row in problems:
                print(f"error: {id}: {problems[row]}", file=sys.stderr)
                status = 2
    return status


def _corpora(inputs: Sequence[str], allow_commands: bool) -> Iterator[Index]:
    """In the order given. Neighbouring files make one corpus, so that they are batched."""
    for are_corpora, group in itertools.groupby(inputs, _detect.is_corpus):
        if are_corpora:
            yield from (_detect.open_corpus(each, allow_commands) for each in group)
        else:
            yield index_files([as_path(each) for each in group])
