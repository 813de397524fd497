"""A run's Train, Dev, Test and guard sets, indexed when they are first needed."""

import contextlib
import functools
import logging
import os

import numpy as np

from asrkit._base.errors import UserError
from asrkit._store.logdir import Logdir
from asrkit._store.multi_task import params_of_task
from asrkit.core import RunParams, UnlabelledTask
from asrkit.core._multi_task import MAIN
from asrkit.corpus import Corpus, Dataset, Index, _roster
from asrkit.corpus._dataset import DataOptions, NotPresent, index_of
from asrkit.hyperparams._tree import key_texts
from asrkit.runner.config import _skipped
from asrkit.runner.config._run_corpus import RunCorpus
from asrkit.runner.config._scoring import scoring_of

_log = logging.getLogger(__name__)


class Datasets:
    """The datasets of one task of a run."""

    def __init__(
        self, p: RunParams, data: DataOptions, task_name: str = MAIN, logdir: Logdir | None = None
    ) -> None:
        """A run that has begun in `logdir` keeps the Dev set that it held out."""
        self._p, self._data = params_of_task(p, task_name), data
        self._task_name, self._logdir = task_name, logdir
        self.of_task = "" if task_name == MAIN else f" of {task_name}"
        self._scoring = scoring_of(p)
        self._announced: set[str] = set()

    def get(self, name: str) -> Index:
        """Returns "train", "dev", "test" or "guard", or raises NotPresent if there is none."""
        index = getattr(self, f"_{name}")
        if name not in self._announced:
            self._announced.add(name)
            title = name.title() + self.of_task
            _skipped.require_some(index, index.known_problems(), f"in {title}")
            _log.info("%s: %s", title, index.summary())
        return index

    def name_of(self, name: str) -> str:
        """Returns a short name for a set: that of its folder or class, and those of its subsets."""
        given = {"dev": self._p.dev, "test": self._p.test}.get(name) or self._p.train.data
        if name == "dev" and (self._own_dev is None or self.corpus.split):
            return "held out of Train"
        origin = given.cls.__name__
        if name == "guard":
            origin = _last_name(self._scoring.guard_corpus or "")
        elif isinstance(given, Corpus.Params):
            origin = _last_name(given.path or self._data.location)
        subsets = sorted(set(self.get(name).subsets.coded()[0]) - {origin, name})
        listed = ", ".join(map(_last_name, subsets[:4])) + ", ..." * (len(subsets) > 4)
        return f"{origin} ({listed})" if listed else origin

    @functools.cached_property
    def corpus(self) -> RunCorpus:
        """How the training and Dev sets stand to those that the run has had."""
        where = (self._p, self._task_name, self._logdir)
        return RunCorpus(*where, lambda: self.all_training, self._own_dev)

    @property
    def _train(self) -> Index:
        return self._held_out[0] if self.corpus.split else self.all_training

    @functools.cached_property
    def _dev(self) -> Index:
        if self._own_dev is None or self.corpus.split:
            return self._sampled(self._held_out[1], "Dev")
        return self._sampled(self._own_dev, "Dev")

    @functools.cached_property
    def _guard(self) -> Index:
        """The corpus's Dev set or, failing that, its Test set or its training set."""
        faults = []
        for split in ("dev", "test", "train"):
            try:
                corpus = self._index(
                    Corpus.Params(path=self._scoring.guard_corpus).Set(split=split)
                )
                break
            except UserError as error:
                faults.append(error)
        else:
            raise UserError(f"train.guard_corpus: {faults[-1]}")
        with contextlib.suppress(NotPresent):
            if corpus.digest() == self._test.digest():
                raise UserError(
                    "train.guard_corpus is the run's Test set, which must have no say in the "
                    "choice of a checkpoint. Name other speech."
                )
        return self._sampled(corpus, "the guard")

    def _sampled(self, corpus: Index, title: str) -> Index:
        """Returns a random `train.score_seconds` of a set, whatever the order of its rows."""
        most = self._scoring.score_seconds
        if most is None or corpus.seconds.sum() <= most:
            return corpus
        order = np.argsort(_roster.mixed(corpus.hashes), kind="stable")
        count = max(int(np.searchsorted(np.cumsum(corpus.seconds[order]), most, "right")), 1)
        _log.info(
            "Scoring %s of the %s utterances of %s%s (train.score_seconds)",
            *(f"{count:,}", f"{len(corpus):,}", title, self.of_task),
        )
        return corpus.take(np.sort(order[:count]))

    @functools.cached_property
    def _test(self) -> Index:
        if self._p.test is None:
            raise NotPresent(f"{self._p.model} has no Test set", "Give its recipe a Test method.")
        return self._index(self._p.test)

    @functools.cached_property
    def all_training(self) -> Index:
        """The training set, before any of it is held out as Dev."""
        corpus = self._index(self._p.train.data)
        _skipped.require_few_bad_rows(corpus, self._p.train.max_skipped)
        return corpus

    @functools.cached_property
    def _own_dev(self) -> Index | None:
        if self._p.dev is None:
            return None
        try:
            return self._index(self._p.dev)
        except NotPresent:
            return None

    @functools.cached_property
    def _held_out(self) -> tuple[Index, Index]:
        p = self._p.train
        train, dev = self.corpus.sets()
        speakers = sorted(dev.speakers.coded()[0])
        others = train.take(train.rows_except(train.bad_rows())).speakers.coded()[0]
        if p.hold_out == "utterances" or not set(speakers).isdisjoint(others):
            held = f"{len(dev):,} utterances"
            _log.warning(
                "Dev%s is not held out by speaker, so its score may flatter the model on new "
                "voices. Name the speakers and set train.hold_out:speakers, or give a Dev set.",
                self.of_task,
            )
        elif len(speakers) <= 10:
            held = f"the speaker{'s' * (len(speakers) > 1)} {', '.join(speakers)}"
        else:
            held = f"{len(speakers):,} speakers"
        _log.info(
            "Holding out %s as Dev%s; %.2f hours remain for training.",
            *(held, self.of_task, train.seconds.sum() / 3600),
        )
        return train, dev

    def _index(self, dataset: Dataset.Params) -> Index:
        corpus = index_of(dataset, self._data)
        needs_no_text = issubclass(self._p.task.cls, UnlabelledTask)
        needs_no_text |= key_texts(self._p.input).get("tokenizer") == "None"
        return corpus.without_transcripts() if needs_no_text else corpus


def _last_name(location: str) -> str:
    """Returns the end of a path or URL, without the options or signature after a `?`."""
    path = location.partition("?")[0]
    return os.path.basename(os.path.abspath(path) if path.endswith(".") else path.rstrip("/"))
