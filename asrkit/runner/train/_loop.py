"""The trainer's loop: counts steps, writes summaries and checkpoints, and decides when to stop."""

import contextlib
import dataclasses
import json
import logging
from collections.abc import Callable, Mapping
from typing import Any

from asrkit._base.errors import Interrupted, RunError
from asrkit._store.logdir import Logdir
from asrkit._store.model import Means
from asrkit._store.restoring import restore
from asrkit._store.scores import read_values
from asrkit.core import RunParams
from asrkit.core._optimization_contract import is_finite
from asrkit.runner.cluster._devices import Replicas
from asrkit.runner.config._scoring import scoring_of
from asrkit.runner.monitor._summaries import Progress
from asrkit.runner.score._choice import choose
from asrkit.runner.train._learner import Learner, Outcome, Skips
from asrkit.runner.train._signals import StopSignals
from asrkit.runner.train._stop_requests import StopRequests

_log = logging.getLogger(__name__)

_MAX_SKIP_WARNINGS = 10


class Trainer:
    """The loop around a learner. Every host of a synchronous cluster runs it; the first writes."""

    def __init__(
        self, p: RunParams, logdir: Logdir, step: int, learner: Learner, replicas: Replicas
    ) -> None:
        """Restores the checkpoint of `step`. Only some runs have one of step 0."""
        self._p, self._logdir, self._learner, self._replicas = p, logdir, learner, replicas
        self._leads, self._signals = replicas.host == 0, StopSignals()
        self._step = self._saved_step = step
        self._window = Means()  # The metrics since the last multiple of the summary interval.
        self._skips = Skips()
        self._stops = StopRequests(logdir, p.train.early_stop_steps)
        if step:
            saved = logdir.checkpoints.read(step)
            restore(learner.variables, saved.items(), logdir.checkpoints.prefix(step))
            self._window = Means(json.loads(saved["metrics"]))
            self._skips = Skips(**json.loads(saved.get("skips", "{}")))
        elif 0 in logdir.checkpoints.steps():
            saved = logdir.checkpoints.read(0)
            restore(_without_slots(learner.variables), saved.items(), logdir.checkpoints.prefix(0))

    def run(self, after_checkpoint: Callable[[], None]) -> None:
        """Trains to the last step or an early stop. A signal raises Interrupted, once saved."""
        p = self._p.train
        with self._signals.installed():
            if scores_start := not self._step and scoring_of(self._p).score_start:
                self._save_start()
            if self._step or scores_start:  # The last process may have died before it scored.
                self._score_and_prune(after_checkpoint)
            if self._should_stop():
                _log.info("Step %d is saved already. %s", self._step, self._how_to_continue())
                return
            if self._step:
                _log.info("Resuming from step %d", self._step)
            self._learner.groups.log()
            if p.schedule is None and p.decay == "cosine" and p.max_steps > p.cosine_steps:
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
            _log.info("Stopped early, at step %d. %s", self._step, self._how_to_continue())

    def _train(self, after_checkpoint: Callable[[], None]) -> None:
        p, numbers = self._p.train, range(self._step, self._p.train.max_steps)
        with (
            contextlib.closing(self._learner.steps(numbers, self._skips)) as outcomes,
            contextlib.closing(
                Progress(self._logdir if self._leads else None, numbers)
            ) as progress,
            self._stops.watched(progress.flush) if self._leads else contextlib.nullcontext(),
        ):
            for outcome in outcomes:
                if outcome:
                    self._count(outcome)
                    progress.advance(outcome.audio_seconds, outcome.timing)
                last, signal = self._agree_on_stopping()
                due = self._step % p.summary_interval_steps == 0
                if outcome and (last or due):
                    progress.summarise(self._step, self._summary(outcome))
                if due:
                    self._window = Means()
                if last or signal or (outcome and self._step % p.save_interval_steps == 0):
                    with progress.paused():
                        progress.flush()
                        self._save()
                        self._score_and_prune(after_checkpoint)
                        if self._should_stop():
                            return

    def _count(self, outcome: Outcome) -> None:
        """Records a finished step, and ends the run after too many skipped ones in a row."""
        self._step += 1
        self._window.add(outcome.metrics)
        self._skips.count(outcome.is_finite)
        if not outcome.is_finite and self._skips.total <= _MAX_SKIP_WARNINGS:
            _log.warning(
                "step %d is skipped, since its loss or gradient is not finite. metrics.jsonl "
                "counts such steps.",
                self._step,
            )
        if self._skips.in_a_row >= self._p.train.max_nonfinite_steps and not outcome.is_finite:
            raise RunError(
                f"the loss or its gradient was not finite in {self._skips.in_a_row} steps in a row "
                f"(train.max_nonfinite_steps), up to step {self._step}. "
                f"{self._divergence_advice()}."
            )

    def _summary(self, outcome: Outcome) -> dict[str, float]:
        """Returns the numbers for this step's line of metrics.jsonl."""
        values = self._window.values() | {
            **self._learner.groups.rates(self._step),
            "epochs": outcome.epochs,
            "skipped_steps": self._skips.total,
        }
        if self._p.train.precision == "float16":
            values["loss_scale"] = self._skips.loss_scale
        return values

    def _agree_on_stopping(self) -> tuple[bool, int]:
        """Returns whether the run is over, and any host's signal or 0: the same on every host."""
        p = self._p.train
        stop = self._leads and self._stops.is_requested()
        signal = self._signals.received or self._learner.signal
        stop, signal = self._replicas.gather([stop, signal]).max(axis=0)
        self._signals.note(int(signal))
        return self._step >= p.max_steps or bool(stop), int(signal)

    def _should_stop(self) -> bool:
        """Returns whether the run is over at this saved step, or raises Interrupted for a signal.

        The other hosts wait here for the first.
        """
        if self._leads:
            self._stops.look()
        is_over, signal = self._agree_on_stopping()
        if signal:
            raise Interrupted(signal, f"Step {self._step} is saved." if self._step else "")
        return is_over

    def _how_to_continue(self) -> str:
        if self._step >= self._p.train.max_steps:
            return "To train on, raise train.max_steps."
        return "Dev stopped improving. To train on, raise train.early_stop_steps."

    def _divergence_advice(self) -> str:
        if self._p.train.schedule or self._p.train.groups:
            return "Try lower learning rates or a longer warm-up"
        return "Try a lower train.learning_rate or more train.warmup_steps"

    def _save_start(self) -> None:
        if self._leads and 0 not in self._logdir.checkpoints.steps():
            state = _without_slots(self._learner.variables)
            if self._p.train.average_decay is not None:  # Another host may hold a weight's.
                weights = (x for x in state.items() if x[0].startswith("weights/"))
                state = {k.replace("weights", "average", 1): x for k, x in weights} | state
            self._logdir.checkpoints.save(0, state)

    def _save(self) -> None:
        """Writes this step's checkpoint, unless a value in it is not finite."""
        state = self._learner.state() if self._step > self._saved_step else None
        if self._leads and state is not None:
            for name, value in state.items():
                if not is_finite(value):
                    fault = f"{name} is not finite at step {self._step}, which is not saved"
                    raise RunError(f"{fault}. {self._divergence_advice()}.")
            counts = {"metrics": self._window.sums, "skips": dataclasses.asdict(self._skips)}
            texts = {name: json.dumps(each) for name, each in counts.items()}
            self._logdir.checkpoints.save(self._step, {**state, **texts})
        self._saved_step = self._step

    def _score_and_prune(self, after_checkpoint: Callable[[], None]) -> None:
        """Lets this process's other jobs act, then deletes the checkpoints that no job needs."""
        if not self._leads:
            return
        with self._signals.interruptible():
            if not self._signals.received:
                after_checkpoint()
        logdir = self._logdir
        # Claims are read before scores: a claim only moves on once its score is written.
        claims = [each.claim_file for each in logdir.all_scores()]
        keep = {int(read_values(file).get("step", 0)) for file in [*claims, logdir.best_file]}
        keep |= {0, *choose(self._p, logdir).steps_to_keep()}
        keep |= logdir.kept_steps()  # After the scores: a step is kept before they are moved.
        steps = logdir.checkpoints.steps()
        if self._saved_step in steps:  # A listing without it is not to be trusted.
            logdir.checkpoints.keep_only({*keep, *steps[-self._p.train.keep_checkpoints :]})


def _without_slots(state: Mapping[str, Any]) -> dict[str, Any]:
    """Leaves out the update rules' slots, which at step 0 are still as they were made."""
    kept = ("weights/", "average/")
    return {name: x for name, x in state.items() if name.startswith(kept) or "/" not in name}
