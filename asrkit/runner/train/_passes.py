"""The base of the starting model's passes over the training set, whose results the logdir keeps."""

import abc
import hashlib
import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from asrkit._store.first_pass import FirstPassFiles
from asrkit._store.logdir import Logdir
from asrkit._store.model import Model
from asrkit.core import RunParams
from asrkit.corpus import Index
from asrkit.corpus._strings import Rows
from asrkit.hyperparams._tree import key_texts, keys_with_role

_log = logging.getLogger(__name__)

_PART_SECONDS, _MOST_PARTS = 600, 1000  # A kill loses the work on one part.
_SECONDS_BETWEEN_LINES = 60


class Part(NamedTuple):
    """Some rows of the training set, and the kinds of result that are wanted of them."""

    rows: Rows
    digest: str  # Of all that the results depend on.
    kinds: tuple[str, ...]


class Pass(abc.ABC):
    """Work on a corpus in parts. A run computes only the results that its logdir lacks."""

    purpose: str  # For the log.
    parts: Sequence[Part]

    def __init__(self, p: RunParams, logdir: Logdir, model: Model, corpus: Index) -> None:
        self.model, self.corpus, self.files = model, corpus, FirstPassFiles(logdir.first_pass)
        # Until there is a checkpoint, any of these may change.
        free = tuple(f"{key}." for key in keys_with_role(p, "runtime", "local"))
        own = ("task", "input", "train.init_from", "train.freeze", "train.lora")
        texts = key_texts(p).items()
        self._settings = [
            x for x in texts if x[0].startswith(own) and not f"{x[0]}.".startswith(free)
        ]

    @abc.abstractmethod
    def compute(self, corpus: Index, kinds: Sequence[str]) -> Mapping[str, Mapping[int, Any]]:
        """Returns each kind of result for a part, by row."""

    def divided(self, rows: Rows, *kinds: str) -> Iterator[Part]:
        """Yields parts that hold these rows, the shortest first."""
        seconds = self.corpus.seconds
        rows = rows[np.argsort(seconds[rows], kind="stable")]
        numbers = np.cumsum(seconds[rows]) // max(_PART_SECONDS, seconds[rows].sum() / _MOST_PARTS)
        for own in np.split(rows, np.flatnonzero(np.diff(numbers)) + 1) if len(rows) else ():
            digest = hashlib.sha256(f"{self._settings} {self.corpus.take(own).digest()}".encode())
            yield Part(own, digest.hexdigest()[:16], kinds)

    def run(self, host: int, hosts: int, load_start: Callable[[], None]) -> None:
        """Computes this host's share of what is missing, after calling `load_start` if any is."""
        stored = self.files.stored() if self.parts else set()
        missing = (
            part._replace(kinds=tuple(x for x in part.kinds if (x, part.digest) not in stored))
            for part in self.parts[host::hosts]
        )
        if not (parts := [each for each in missing if each.kinds]):
            return
        load_start()
        *_, total = sums = np.cumsum([self.corpus.seconds[x.rows].sum() for x in parts]).tolist()
        _log.info("The starting model hears %.2f hours once, %s", total / 3600, self.purpose)
        began = last_line = time.monotonic()
        for part, done in zip(parts, sums, strict=True):
            for kind, results in self.compute(self.corpus.take(part.rows), part.kinds).items():
                self.files.write(kind, part.digest, results)
            if (now := time.monotonic()) - last_line > _SECONDS_BETWEEN_LINES and done < total:
                left = tqdm.format_interval((now - began) * (total / done - 1))
                _log.info("Heard %.0f%%, %s left", 100 * done / total, left)
                last_line = now

    def results(self, kind: str) -> dict[int, Any]:
        """Returns all the results of one kind, by row."""
        return {
            int(part.rows[place]): value
            for part in self.parts
            if kind in part.kinds
            for place, value in self.files.read(kind, part.digest).items()
        }
