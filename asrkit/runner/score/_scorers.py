"""The evaler and decoder jobs: a checkpoint's loss, or its transcripts and their score."""

import abc
from collections.abc import Mapping, Sequence

from asrkit._base import file_io
from asrkit._base.file_io import AnyPath
from asrkit._decoding.audio_decoder import AudioDecoder
from asrkit._scoring.comparable import ScoringRules
from asrkit._scoring.detection import LEAST_CONFIDENCE, detection_figures
from asrkit._scoring.rates import RATES, error_rate
from asrkit._store.about import About
from asrkit._store.model import Model
from asrkit._store.scores import Scores, write_values
from asrkit._text.writing_systems import without_optional_spaces
from asrkit.core import SpottingTranscriber
from asrkit.corpus import Index
from asrkit.runner.config._skipped import Skipped
from asrkit.runner.monitor._summaries import Events


class Scorer(abc.ABC):
    """Scores whichever weights a model holds on one dataset."""

    def __init__(self, model: Model, corpus: Index, scores: Scores) -> None:
        self._model, self._corpus, self._scores = model, corpus, scores
        scores.folder.mkdir(parents=True, exist_ok=True)
        self._skipped = Skipped(corpus, *self._unusable_rows(), scores.folder / "skipped.txt")
        self._unusable = dict(self._skipped.reasons)
        self._lost: set[int] = set()  # In this pass. The next one tries them again.
        self._events = Events(scores.folder)

    def score(self, model: Model, step: int) -> dict[str, float]:
        """Measures the model, and writes the result as that of `step`."""
        self._model = model
        self._lost.clear()
        values = self._measure(step)
        unusable = len(self._unusable) + len(self._lost)
        values |= {"total_samples": len(self._corpus), "unusable_samples": unusable}
        self._events.write(step, values)
        self._events.flush()
        write_values(self._scores.file(step), values)  # Last: it marks the step as done.
        return values

    def _on_lost(self, row: int, reason: str) -> None:
        self._lost.add(row)
        self._skipped.add(row, reason)

    @abc.abstractmethod
    def _unusable_rows(self) -> tuple[Mapping[int, str], str]:
        """Returns the rows that cannot be measured, and words for what becomes of them."""

    @abc.abstractmethod
    def _measure(self, step: int) -> dict[str, float]: ...


class Evaler(Scorer):
    """Computes the loss."""

    def _unusable_rows(self) -> tuple[Mapping[int, str], str]:
        reasons = self._model.input.unusable_rows(self._corpus, self._model.task)
        return reasons, "are left out of the loss"

    def _measure(self, step: int) -> dict[str, float]:
        return self._model.losses(self._corpus, self._unusable, self._on_lost)


class Decoder(Scorer):
    """Writes the transcripts as they are, and has the task score them under the run's rules."""

    def __init__(self, model: Model, corpus: Index, scores: Scores, about: About) -> None:
        super().__init__(model, corpus, scores)
        self._rules = ScoringRules.of(about.is_normalized, about.language)
        self._leading = about.measure

    def _unusable_rows(self) -> tuple[Mapping[int, str], str]:
        reasons = self._model.input.unusable_rows(self._corpus, None)
        return reasons, "are scored as empty transcripts"

    def _measure(self, step: int) -> dict[str, float]:
        references = self._model.input.reference_texts(self._corpus)
        if isinstance(transcriber := self._model.audio_decoder.transcriber, SpottingTranscriber):
            return self._measure_hits(step, references, transcriber)
        found = self._model.audio_decoder.transcribe_rows(
            self._corpus, self._unusable, self._on_lost, False
        )
        hypotheses = [found[row].text if row in found else "" for row in range(len(references))]
        return self._measure_texts(step, references, hypotheses)

    def _measure_hits(
        self, step: int, references: list[str], spotter: SpottingTranscriber
    ) -> dict[str, float]:
        """Scores the keywords alone, and adds the misses and false accepts at every threshold."""
        model, least = self._model, min(LEAST_CONFIDENCE, spotter.threshold)
        decoder = AudioDecoder(model.extractor, spotter.at_threshold(least), model.input)
        found = decoder.transcribe_rows(self._corpus, self._unusable, self._on_lost, True)
        hits = [found[row].words if row in found else () for row in range(len(references))]
        expected = list(map(spotter.keywords_in, references))
        sure = ([x.word for x in each if x.confidence >= spotter.threshold] for each in hits)
        values = self._measure_texts(step, *(list(map(" ".join, x)) for x in (expected, sure)))
        hours = float(self._corpus.seconds[list(found)].sum()) / 3600
        return values | detection_figures(expected, hits, hours, spotter.threshold)

    def _measure_texts(
        self, step: int, references: list[str], hypotheses: list[str]
    ) -> dict[str, float]:
        self._write(self._scores.references_file, references)
        self._write(self._scores.hypotheses_file(step), hypotheses)
        references, hypotheses = self._rules.apply_to_set(references, hypotheses)
        values = self._figures(references, hypotheses)
        subsets = list(self._corpus.subsets)
        for subset in sorted(set(subsets)) if len(set(subsets)) > 1 else ():
            rows = [row for row, each in enumerate(subsets) if each == subset]
            part = self._figures([references[x] for x in rows], [hypotheses[x] for x in rows])
            values[f"{self._leading}/{subset}"] = part[self._leading]
        return values

    def _figures(self, references: Sequence[str], hypotheses: Sequence[str]) -> dict[str, float]:
        values = self._model.task.score(references, hypotheses)
        if self._rules.normalizes and "cer" in values:
            tight = [list(map(without_optional_spaces, x)) for x in (references, hypotheses)]
            if tight != [references, hypotheses]:
                values["cer"] = self._model.task.score(*tight)["cer"]
        if self._leading in RATES and self._leading not in values:  # A guard's, for its script.
            values[self._leading] = error_rate(references, hypotheses, self._leading)
        return values

    def _write(self, path: AnyPath, texts: Sequence[str]) -> None:
        lines = (f"{id} {text}".rstrip() for id, text in zip(self._corpus.ids, texts, strict=True))
        file_io.write_text(path, "".join(line + "\n" for line in lines))
