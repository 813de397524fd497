"""Recognises a corpus by what it holds."""

from pathlib import Path

from asrkit._errors import UserError
from asrkit.corpus import _librispeech, _sphinx
from asrkit.corpus._index import Index


def open_corpus(path: Path) -> Index | None:
    """The whole corpus at `path`. None for a file that is not a corpus's list of utterances."""
    if lists := _sphinx.find_lists(path):
        return _sphinx.index_lists(lists)
    if not path.is_dir():
        return None
    if folders := _librispeech.find_folders(path):
        return _librispeech.index_folders(folders)
    raise UserError(
        f"{path} is not a corpus: it has neither LibriSpeech's *.trans.txt nor Sphinx's "
        "etc/*.fileids."
    )
