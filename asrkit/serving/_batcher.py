"""A thread that does the jobs of many other threads, a batch at a time."""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Generic, NamedTuple, TypeVar

_Job = TypeVar("_Job")
_Result = TypeVar("_Result")


class _Entry(NamedTuple, Generic[_Job, _Result]):
    due: float
    job: _Job
    future: Future[_Result]


class Batcher(Generic[_Job, _Result]):
    """Never waits for a batch to fill: the jobs that come during one batch make the next."""

    def __init__(
        self,
        work: Callable[[list[_Job]], Sequence[_Result | Exception]],
        choose: Callable[[list[_Job]], Sequence[int]] = lambda jobs: range(len(jobs)),
    ) -> None:
        """`choose` gets the waiting jobs, most urgent first, and gives the places of a batch."""
        self._work, self._choose = work, choose
        self._waiting: list[_Entry[_Job, _Result]] = []
        self._changed, self._is_closed = threading.Condition(), False
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def submit(self, jobs: Sequence[_Job], patience: float = 0) -> list[Future[_Result]]:
        """Queues jobs. Those that come within `patience` seconds may go before them."""
        due = time.monotonic() + patience
        entries = [_Entry(due, job, Future[_Result]()) for job in jobs]
        for each in entries:
            each.future.set_running_or_notify_cancel()  # So that nobody can cancel it.
        with self._changed:
            if self._is_closed:
                raise RuntimeError("the server has stopped")
            self._waiting += entries
            self._changed.notify()
        return [each.future for each in entries]

    def close(self) -> None:
        """Finishes the jobs that are waiting, and ends the thread."""
        with self._changed:
            self._is_closed = True
            self._changed.notify()
        self._thread.join()

    def _run(self) -> None:
        while self._do_next_batch():
            pass

    def _do_next_batch(self) -> bool:
        """Returns False once there will be no more."""
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._is_closed)
            if not (waiting := sorted(self._waiting, key=lambda each: each.due)):
                return False
            chosen = set(self._choose([each.job for each in waiting]))
            self._waiting = [each for at, each in enumerate(waiting) if at not in chosen]
        batch = [waiting[at] for at in sorted(chosen)]
        try:
            answers = list(zip(batch, self._work([each.job for each in batch]), strict=True))
        except Exception as error:
            answers = [(each, error) for each in batch]
        for each, result in answers:
            if isinstance(result, Exception):
                each.future.set_exception(result)
            else:
                each.future.set_result(result)
        return True
