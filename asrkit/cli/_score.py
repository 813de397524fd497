"""`asrkit score`."""

import argparse
import json
import logging
from collections.abc import Collection

from asrkit import _text_files
from asrkit._errors import UserError
from asrkit._files import AnyPath, as_path
from asrkit._scoring import error_rates
from asrkit._writing_systems import clean, is_unspaced, normalize
from asrkit.cli._inspect import warn_of
from asrkit.corpus._detect import is_corpus, open_corpus
from asrkit.corpus._index import NO_TRANSCRIPT, Index

_log = logging.getLogger(__name__)


def run(flags: argparse.Namespace) -> None:
    if is_corpus(flags.ref):
        references = _transcripts_of(open_corpus(flags.ref, flags.allow_shell_commands))
    else:
        references = _read_transcripts(as_path(flags.ref))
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

    said, heard = list(references.values()), [hypotheses.get(id, "") for id in references]
    if flags.normalize:
        said, heard = (list(map(normalize, texts)) for texts in (said, heard))
    elif any(heard) and _is_plain(heard) and not _is_plain(said):
        _log.warning("only the references have capitals or punctuation: --normalize ignores them")
    score = error_rates(said, heard)
    if flags.json:
        counts = {"utterances": len(references), "missing": len(missing), "extra": len(extra)}
        print(json.dumps(score | counts))
    else:
        lines = [
            "WER {wer:.2%} ({substitutions} substitutions, {deletions} deletions and "
            "{insertions} insertions in {words} words)",
            "CER {cer:.2%}",
        ]
        print("\n".join(reversed(lines) if is_unspaced(said) else lines).format(**score))


def _is_plain(texts: list[str]) -> bool:
    return all(normalize(text) == text for text in texts)


def _transcripts_of(corpus: Index) -> dict[str, str]:
    """The audio does not matter here, so a row counts as long as it has a transcript."""
    transcripts: dict[str, str] = {}
    unscored = {}
    for row, (id, text) in enumerate(zip(corpus.ids, corpus.texts, strict=True)):
        problem = corpus.problems[row]
        if problem == NO_TRANSCRIPT or (problem and not text) or id in transcripts:
            unscored[row] = problem or "its id is used twice"
        else:
            transcripts[id] = text
    warn_of(corpus, unscored, "are not scored")
    return transcripts


def _read_transcripts(path: AnyPath) -> dict[str, str]:
    transcripts = {}
    for where, line in _text_files.read_lines(path):
        id, _, text = clean(line).partition(" ")
        if id in transcripts:
            raise UserError(f"{where}: the id {id} is used twice. Lines must be `id text`.")
        transcripts[id] = text
    return transcripts


def _warn(ids: Collection[str], fate: str) -> None:
    if ids:
        some = ", ".join(list(ids)[:5]) + (", ..." if len(ids) > 5 else "")
        _log.warning("%d utterances %s: %s", len(ids), fate, some)
