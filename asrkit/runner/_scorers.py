"""The evaler and decoder jobs: a checkpoint's loss, or its transcripts and their score."""

import abc
from collections.abc import Mapping, Sequence
from pathlib import Path

from asrkit import _files
from asrkit.corpus._index import Index
from asrkit.runner._datasets import report_unusable
from asrkit.runner._logdir import Scores, write_values
from asrkit.runner._model import Model
from asrkit.runner._summaries import Events


class Scorer(abc.ABC):
    """Scores whichever weights `model` holds on one dataset."""

    def __init__(self, model: Model, corpus: Index, scores: Scores) -> None:
        self._model, self._corpus, self._scores = model, corpus, scores
        scores.folder.mkdir(parents=True, exist_ok=True)
        self._unusable, fate = self._screen()
        report_unusable(corpus, self._unusable, fate, scores.folder / "skipped.txt")
        self._events = Events(scores.folder)

    def score(self, step: int) -> dict[str, float]:
        values = self._measure(step)
        values |= {"total_samples": len(self._corpus), "unusable_samples": len(self._unusable)}
        self._events.write(step, values)
        write_values(self._scores.file(step), values)  # Last: it marks the step as done.
        return values

    @abc.abstractmethod
    def _screen(self) -> tuple[Mapping[int, str], str]:
        """The utterances that cannot be measured, and what becomes of them."""

    @abc.abstractmethod
    def _measure(self, step: int) -> dict[str, float]: ...


class Evaler(Scorer):
    def _screen(self) -> tuple[Mapping[int, str], str]:
        reasons = self._model.input._unusable(self._corpus, self._model.task, training=False)
        return reasons, "are left out of the loss"

    def _measure(self, step: int) -> dict[str, float]:
        return self._model.losses(self._corpus, self._unusable)


class Decoder(Scorer):
    def _screen(self) -> tuple[Mapping[int, str], str]:
        reasons = self._model.input._unusable(self._corpus, None, training=False)
        return reasons, "are scored as empty transcripts"

    def _measure(self, step: int) -> dict[str, float]:
        task, references = self._model.task, list(self._corpus.texts)
        hypotheses = self._model.transcripts(self._corpus, self._unusable)
        self._write(self._scores.folder / "refs.txt", references)
        self._write(self._scores.folder / f"hyps-{step:08d}.txt", hypotheses)
        values = task.score(references, hypotheses)
        subsets = list(self._corpus.subsets)
        for subset in sorted(set(subsets)) if len(set(subsets)) > 1 else ():
            rows = [row for row, each in enumerate(subsets) if each == subset]
            part = task.score([references[row] for row in rows], [hypotheses[row] for row in rows])
            values[f"{task.headline}/{subset}"] = part[task.headline]
        return values

    def _write(self, path: Path, texts: Sequence[str]) -> None:
        lines = (f"{id} {text}".rstrip() for id, text in zip(self._corpus.ids, texts, strict=True))
        _files.write_text(path, "".join(line + "\n" for line in lines))
