"""The trainer's loop: counts steps, writes summaries and checkpoints, and decides when to stop."""

import contextlib
import dataclasses
import json
import logging
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from asrkit._base import file_io
from asrkit._base.errors import Interrupted, RunError
from asrkit._store.checkpoints import restore
from asrkit._store.logdir import Logdir, Scores, read_values
from asrkit._store.model import Means
from asrkit.core._recipe import RunParams
from asrkit.runner.cluster._devices import Replicas
from asrkit.runner.monitor._summaries import Progress
from asrkit.runner.score import _controller
from asrkit.runner.train._learner import Learner, Outcome, Skips
from asrkit.runner.train._optimizer import learning_rate
from asrkit.runner.train._signals import StopSignals

_log = logging.getLogger(__name__)

_SKIPS_IN_LOG = 10
_DIVERGED = "Try a lower train.learning_rate or more train.warmup_steps"


class Trainer:
    """It runs on every host of a synchronous cluster, but only the first one writes."""

    def __init__(
        self, p: RunParams, logdir: Logdir, step: int, learner: Learner, replicas: Replicas
    ) -> None:
        self._p, self._logdir, self._learner, self._replicas = p, logdir, learner, replicas
        self._leads, self._signals = replicas.host == 0, StopSignals()
        self._step = self._saved_step = step
        self._window = Means()  # The metrics since the last multiple of the summary interval.
        self._skips = Skips()
        if step:
            saved = logdir.checkpoints.read(step)
            restore(learner.variables, saved.items(), logdir.checkpoints.prefix(step))
            self._window = Means(json.loads(saved["metrics"]))
            self._skips = Skips(**json.loads(saved.get("skips", "{}")))

    def run(self, after_checkpoint: Callable[[], None]) -> None:
        p = self._p.train
        with self._signals.installed():
            if self._step:  # The last process may have died before it got this far.
                self._tidy_up(after_checkpoint)
            if self._ends_here():
                _log.info("Step %d is saved already. %s", self._step, self._how_to_go_on())
                return
            if self._step:
                _log.info("Resuming from step %d", self._step)
            if p.decay == "cosine" and p.max_steps > p.cosine_steps:
                _log.info(
                    "From step %d (train.cosine_steps), the learning rate is low", p.cosine_steps
                )
            try:
                self._train(after_checkpoint)
            except (RunError, OSError) as error:
                if not self._saved_step:
                    raise
                saved = f"The checkpoint of step {self._saved_step} is whole, and can be resumed."
                raise RunError(f"{str(error).rstrip('.')}. {saved}") from None
        if self._step < p.max_steps:
            _log.info("Stopped early, at step %d. %s", self._step, self._how_to_go_on())

    def _train(self, after_checkpoint: Callable[[], None]) -> None:
        p, numbers = self._p.train, range(self._step, self._p.train.max_steps)
        with (
            contextlib.closing(self._learner.steps(numbers, self._skips)) as outcomes,
            contextlib.closing(
                Progress(self._logdir if self._leads else None, numbers)
            ) as progress,
        ):
            for outcome in outcomes:
                if outcome:
                    self._count(outcome)
                    progress.advance(outcome.audio_seconds, outcome.timing)
                last, signal = self._agree()
                due = self._step % p.summary_interval_steps == 0
                if outcome and (last or due):
                    progress.summarise(self._step, self._summary(outcome))
                if due:
                    self._window = Means()
                if last or signal or (outcome and self._step % p.save_interval_steps == 0):
                    with progress.paused():
                        self._save()
                        self._tidy_up(after_checkpoint)
                        if self._ends_here():
                            return

    def _count(self, outcome: Outcome) -> None:
        self._step += 1
        self._window.add(outcome.metrics)
        self._skips.count(outcome.is_finite)
        if not outcome.is_finite and self._skips.total <= _SKIPS_IN_LOG:
            _log.warning(
                "step %d is skipped, since its loss or gradient is not finite. metrics.jsonl "
                "counts such steps.",
                self._step,
            )
        if self._skips.in_a_row >= self._p.train.max_nonfinite_steps and not outcome.is_finite:
            raise RunError(
                f"the loss or its gradient was not finite in {self._skips.in_a_row} steps in a row "
                f"(train.max_nonfinite_steps), up to step {self._step}. {_DIVERGED}."
            )

    def _summary(self, outcome: Outcome) -> dict[str, float]:
        values = self._window.values() | {
            "learning_rate": learning_rate(self._p.train, self._step),
            "epochs": outcome.epochs,
            "skipped_steps": self._skips.total,
        }
        if self._p.train.precision == "float16":
            values["loss_scale"] = self._skips.loss_scale
        return values

    def _agree(self) -> tuple[bool, int]:
        """Whether the run is over, and any signal that any host has had. All get one answer."""
        p = self._p.train
        stop = self._leads and self._logdir.stop_requested(p.early_stop_steps)
        signal = self._signals.received or self._learner.signal
        stop, signal = self._replicas.gather([stop, signal]).max(axis=0)
        self._signals.note(int(signal))
        return self._step >= p.max_steps or bool(stop), int(signal)

    def _ends_here(self) -> bool:
        """At a saved step. The other hosts wait here for the first."""
        is_over, signal = self._agree()
        if signal:
            raise Interrupted(signal, f"Step {self._step} is saved." if self._step else "")
        return is_over

    def _how_to_go_on(self) -> str:
        if self._step >= self._p.train.max_steps:
            return "To train on, raise train.max_steps."
        return "Dev stopped improving. To train on, raise train.early_stop_steps."

    def _save(self) -> None:
        if self._leads and self._step > self._saved_step:
            state = self._learner.state()
            for name, value in state.items():
                if not np.isfinite(tf.convert_to_tensor(value)).all():
                    fault = f"{name} is not finite at step {self._step}, which is not saved"
                    raise RunError(f"{fault}. {_DIVERGED}.")
            counts = {"metrics": self._window.sums, "skips": dataclasses.asdict(self._skips)}
            texts = {name: json.dumps(each) for name, each in counts.items()}
            self._logdir.checkpoints.save(self._step, {**state, **texts})
        self._saved_step = self._step

    def _tidy_up(self, after_checkpoint: Callable[[], None]) -> None:
        if not self._leads:
            return
        with self._signals.cutting_short():
            if not self._signals.received:
                after_checkpoint()
        logdir = self._logdir
        # Claims are read before scores: a claim only moves on once its score is written.
        named = [
            Scores(folder).claim_file
            for folder in file_io.matches(logdir.path, "*")
            if folder.is_dir()
        ]
        keep = {int(read_values(file).get("step", 0)) for file in [*named, logdir.best_file]}
        keep |= {_controller.best_step(logdir, self._p) or 0}
        keep |= set(logdir.checkpoints.steps()[-self._p.train.keep_checkpoints :])
        logdir.checkpoints.keep_only(keep)
