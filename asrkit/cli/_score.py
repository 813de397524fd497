"""`asrkit score`."""

import argparse
import json
import logging
from collections.abc import Collection
from pathlib import Path

from asrkit import _files
from asrkit._errors import UserError
from asrkit._scoring import error_rates
from asrkit.corpus._detect import open_corpus
from asrkit.corpus._indexing import clean_text

_log = logging.getLogger(__name__)


def run(flags: argparse.Namespace) -> None:
    if (corpus := open_corpus(flags.ref)) is None:
        references = _read_transcripts(flags.ref)
    else:
        references = dict(zip(corpus.ids, corpus.texts, strict=True))
    hypotheses = _read_transcripts(flags.hyp)
    if not references:
        raise UserError(f"{flags.ref} has no `id text` lines")
    if hypotheses and not references.keys() & hypotheses.keys():
        raise UserError(
            f"{flags.ref} and {flags.hyp} have no id in common: they start with "
            f"{next(iter(references))} and {next(iter(hypotheses))}. Lines must be `id text`, as "
            "from `asrkit transcribe --format=kaldi`."
        )
    missing = [id for id in references if id not in hypotheses]
    extra = [id for id in hypotheses if id not in references]
    _warn(missing, f"are not in {flags.hyp}, and count as deletions")
    _warn(extra, f"are not in {flags.ref}, and are not scored")

    score = error_rates(list(references.values()), [hypotheses.get(id, "") for id in references])
    if flags.json:
        counts = {"utterances": len(references), "missing": len(missing), "extra": len(extra)}
        print(json.dumps(score | counts))
    else:
        print(
            "WER {wer:.2%} ({substitutions} substitutions, {deletions} deletions and "
            "{insertions} insertions in {words} words)\nCER {cer:.2%}".format(**score)
        )


def _read_transcripts(path: Path) -> dict[str, str]:
    transcripts = {}
    for where, line in _files.read_lines(path):
        id, _, text = clean_text(line).partition(" ")
        if id in transcripts:
            raise UserError(f"{where}: the id {id} is used twice. Lines must be `id text`.")
        transcripts[id] = text
    return transcripts


def _warn(ids: Collection[str], fate: str) -> None:
    if ids:
        some = ", ".join(list(ids)[:5]) + (", ..." if len(ids) > 5 else "")
        _log.warning("%d utterances %s: %s", len(ids), fate, some)
