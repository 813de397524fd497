"""The weights that a run takes from its base model and leaves out of its checkpoints.

They are in memory once: while a checkpoint is scored, the trainer does without its own copy.
"""

import contextvars
from collections.abc import Callable, Mapping

import tensorflow as tf

from asrkit._pretrained.find import find_source
from asrkit._store.base_pin import BasePin
from asrkit._store.checkpoints import BASE
from asrkit._store.restoring import release, restore
from asrkit._store.source import base_weights

_lender = contextvars.ContextVar["BaseWeights | None"]("lender", default=None)


class BaseWeights:
    """The variables of the trainer's model that a pin covers. Without a pin, there are none."""

    def __init__(self, weights: Mapping[str, tf.Variable], pin: BasePin | None = None) -> None:
        self._pin, pinned = pin, pin.checksums if pin else {}
        self._variables = {name: each for name, each in weights.items() if name in pinned}
        # What checkpoints hold: the other weights, and a mark that ties them to this base.
        self.others = {name: each for name, each in weights.items() if name not in pinned}
        self.mark = {BASE: tf.Variable(pin.checksum(), False, dtype=tf.int64)} if pin else {}
        self._take_back: Callable[[], None] | None = None

    def load(self) -> None:
        """Reads the variables from the base, or raises a UserError if that is gone or changed."""
        if self._pin:
            restore(self._variables, base_weights(self._pin, find_source), self._pin.location)

    def release(self) -> None:
        """Frees their memory."""
        release(self._variables.values())

    def lending_to(self, action: Callable[[], None]) -> Callable[[], None]:
        """Returns `action`, in which `borrow` may free the variables. They are read again after."""

        def with_loan() -> None:
            token = _lender.set(self)
            try:
                action()
            finally:
                _lender.reset(token)
            if self._take_back:
                self._take_back()
                self._take_back = None
                self.load()

        return with_loan


def borrow(give_back: Callable[[], None]) -> None:
    """Takes the memory of a waiting trainer's base, until it calls `give_back` to have it again."""
    if (lender := _lender.get()) and lender._pin and not lender._take_back:
        lender.release()
        lender._take_back = give_back
