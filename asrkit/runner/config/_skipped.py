"""Counts the utterances that a job cannot use, names a few in the log, and lists them all."""

import logging
from collections.abc import Mapping

from asrkit._base import file_io
from asrkit._base.errors import UserError
from asrkit._base.file_io import AnyPath
from asrkit.corpus import Index

_log = logging.getLogger(__name__)

_NAMED_IN_LOG = 3


class Skipped:
    """The utterances that a job leaves out. `fate` says in a message what becomes of them."""

    def __init__(self, corpus: Index, reasons: Mapping[int, str], fate: str, file: AnyPath) -> None:
        self._corpus, self._fate, self._file = corpus, fate, file
        self.reasons = dict(reasons)
        self.lost = 0  # Of them, those that went bad after they were indexed.
        if not reasons:
            file.unlink(missing_ok=True)
            return
        file_io.write_text(file, "".join(corpus.describe(*each) + "\n" for each in reasons.items()))
        _log.warning(
            "%s %s. They are listed in %s:\n%s",
            *(_count(reasons, corpus), fate, file, _examples(reasons, corpus)),
        )

    def add(self, row: int, reason: str) -> None:
        """Lists an utterance that was indexed, and can no longer be read."""
        if row in self.reasons:
            return
        self.reasons[row] = reason
        self.lost += 1
        line = self._corpus.describe(row, reason)
        file_io.append_text(self._file, line + "\n")
        if self.lost <= _NAMED_IN_LOG:
            _log.warning(
                "%s. Such utterances %s, and are listed in %s", line, self._fate, self._file
            )


def _count(reasons: Mapping[int, str], corpus: Index) -> str:
    return f"{len(reasons):,} of {len(corpus):,} utterances ({len(reasons) / len(corpus):.1%})"


def _examples(reasons: Mapping[int, str], corpus: Index) -> str:
    return "\n".join(
        f"  {corpus.describe(row, reasons[row])}" for row in list(reasons)[:_NAMED_IN_LOG]
    )


def require_some(corpus: Index, reasons: Mapping[int, str], purpose: str) -> None:
    """Raises UserError if every utterance is unusable."""
    if len(reasons) == len(corpus):
        raise UserError(
            f"none of the {len(corpus):,} utterances can be used {purpose}:\n"
            + _examples(reasons, corpus)
        )


def require_few_bad_rows(corpus: Index, most: float) -> None:
    """Raises UserError if over the share `most` of a training set is unusable."""
    bad = corpus.bad_rows()
    require_some(corpus, bad, "for training")
    if len(bad) > most * len(corpus):
        raise UserError(
            f"{_count(bad, corpus)} of the training set cannot be used, which is more than "
            f"train.max_skipped ({most:g}):\n{_examples(bad, corpus)}\n"
            "`asrkit inspect` lists them. Mend them, or raise train.max_skipped."
        )
