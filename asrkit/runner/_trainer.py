"""The trainer job: sets a run up or resumes it, then takes steps and saves checkpoints."""

import contextlib
import json
import logging
from collections.abc import Callable

import tensorflow as tf

from asrkit import _files
from asrkit._errors import RunError, UserError
from asrkit.core._input import Assets
from asrkit.core._recipe import RunParams
from asrkit.corpus._index import Index
from asrkit.runner import _controller, _skipped
from asrkit.runner._logdir import Logdir, Scores, read_values, record_digest
from asrkit.runner._model import Means, Model, count_parameters, model_analysis
from asrkit.runner._optimizer import Optimizer, learning_rate
from asrkit.runner._summaries import Progress
from asrkit.runner._warm_start import warm_start

_log = logging.getLogger(__name__)


def fit_assets(p: RunParams, corpus: Index) -> Assets:
    return p.input.cls._fit(p.input, corpus.take(corpus.rows_except(corpus.known_problems())))


class Trainer:
    def __init__(self, p: RunParams, logdir: Logdir, corpus: Index) -> None:
        """The caller holds the lock on `logdir.train`, and has compared the Params."""
        self._p, self._logdir = p, logdir
        self._step = max(logdir.checkpoints.steps(), default=0)
        self._model = Model.of(logdir, p) if self._step else self._new_run(corpus)
        if record_digest(logdir.control / "corpus.txt", corpus.digest()) and self._step:
            _log.warning("the training set has changed, so the batches differ from here on")
        self._whole, self._skipped = corpus, self._screen(corpus)
        self._bad_at_start = len(corpus.bad_rows())
        self._usable = corpus.rows_except(self._skipped.reasons)
        _files.write_text(logdir.params_file, p.ToText())
        self._optimizer = Optimizer(p.train, self._model)
        self._window = Means()  # The metrics since the last multiple of the summary interval.
        if self._step:
            saved = logdir.checkpoints.read(self._step)
            logdir.checkpoints.restore(self._step, self._optimizer.variables(), saved)
            self._window = Means(json.loads(saved["metrics"]))

    def run(self, after_checkpoint: Callable[[], None]) -> None:
        p = self._p.train
        if self._step:  # The last process may have died before it got this far.
            after_checkpoint()
            self._delete_old_checkpoints()
        if self._is_over():
            _log.info("Step %d is saved already. %s", self._step, self._how_to_go_on())
            return
        if self._step:
            _log.info("Resuming from step %d", self._step)
        if p.decay == "cosine" and p.max_steps > p.cosine_steps:
            _log.info("From step %d (train.cosine_steps), the learning rate is low", p.cosine_steps)

        corpus, numbers = self._whole.take(self._usable), range(self._step, p.max_steps)
        with (
            contextlib.closing(
                self._model.input._training_steps(corpus, p.seed, numbers, self._lose)
            ) as steps,
            contextlib.closing(Progress(self._logdir.train, numbers)) as progress,
        ):
            for step in steps:
                self._step += 1
                if step.batches:
                    self._window.add(self._optimizer.step(step.batches, self._step))
                progress.advance(step.audio_seconds)
                last, due = self._is_over(), self._step % p.summary_interval_steps == 0
                if last or due:
                    schedule = {
                        "learning_rate": learning_rate(p, self._step),
                        "epochs": step.epochs,
                    }
                    progress.summarise(self._step, self._window.values() | schedule)
                if due:
                    self._window = Means()
                if last or self._step % p.save_interval_steps == 0:
                    with progress.paused():
                        self._save()
                        after_checkpoint()
                        self._delete_old_checkpoints()
                    if last or self._is_over():
                        break
        if self._step < p.max_steps:
            _log.info("Stopped early, at step %d. %s", self._step, self._how_to_go_on())

    def _new_run(self, corpus: Index) -> Model:
        """Until there is a checkpoint nothing can be lost, so the Params may still change."""
        p, logdir = self._p, self._logdir
        if _files.matches(logdir.path, "*/score-*.txt"):
            raise UserError(
                f"{logdir.path} has the scores of a run whose checkpoints are gone. Delete it, or "
                "choose another --logdir."
            )
        assets = fit_assets(p, corpus)
        tf.random.set_seed(p.train.seed)
        model = Model(p, assets)
        if p.train.init_from is not None:
            warm_start(model, p.train.init_from)
        logdir.replace_assets(assets)
        _files.write_text(logdir.control / "model_analysis.txt", model_analysis(model.weights))
        parameters, tokens = count_parameters(model.weights), len(model.input.vocabulary)
        _log.info("%s: %s parameters, %d tokens", p.model, f"{parameters:,}", tokens)
        return model

    def _screen(self, corpus: Index) -> _skipped.Skipped:
        reasons = self._model.input._unusable(corpus, self._model.task, training=True)
        _skipped.require_some(corpus, reasons, "for training")
        file = self._logdir.train / "skipped.txt"
        return _skipped.Skipped(corpus, reasons, "are not trained on", file)

    def _lose(self, row: int, reason: str) -> None:
        self._skipped.add(int(self._usable[row]), reason)
        bad, most = self._bad_at_start + self._skipped.lost, self._p.train.max_skipped
        if bad > most * len(self._whole):
            raise RunError(
                f"{bad:,} of {len(self._whole):,} utterances are bad by now, which is more than "
                f"train.max_skipped ({most:g}). The last: {reason}. Mend them, or raise "
                "train.max_skipped, and run the command again."
            )

    def _is_over(self) -> bool:
        p = self._p.train
        return self._step >= p.max_steps or self._logdir.stop_requested(p.early_stop_steps)

    def _how_to_go_on(self) -> str:
        if self._step >= self._p.train.max_steps:
            return "To train on, raise train.max_steps."
        return "Dev stopped improving. To train on, raise train.early_stop_steps."

    def _save(self) -> None:
        state = {**self._optimizer.variables(), "metrics": json.dumps(self._window.sums)}
        self._logdir.checkpoints.save(self._step, state)

    def _delete_old_checkpoints(self) -> None:
        logdir = self._logdir
        # Claims are read before scores: a claim only moves on once its score is written.
        named = [
            Scores(folder).claim_file
            for folder in _files.matches(logdir.path, "*")
            if folder.is_dir()
        ]
        keep = {int(read_values(file).get("step", 0)) for file in [*named, logdir.best_file]}
        keep |= {_controller.best_step(logdir, self._p) or 0}
        keep |= set(logdir.checkpoints.steps()[-self._p.train.keep_checkpoints :])
        logdir.checkpoints.keep_only(keep)
