"""How a check fails, and how it takes one row out of a batch to compare it."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asrkit._base.errors import UserError
from asrkit.core import Padded


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise AssertionError(complaint)


@contextlib.contextmanager
def as_assertion(*also: type[Exception]) -> Iterator[None]:
    """Turns what the trainer would refuse, and these errors too, into an AssertionError."""
    caught: tuple[type[Exception], ...] = (UserError, *also)
    try:
        yield
    except caught as error:
        raise AssertionError(str(error)) from None


def row_alone(x: Padded, row: int) -> Padded:
    """Returns one row as a batch, without padding."""
    return Padded(x.values[row : row + 1, : x.lengths[row]], x.lengths[row : row + 1])


def valid_frames(x: Padded, row: int) -> NDArray[Any]:
    """Returns one row's values, without padding."""
    return np.asarray(x.values)[row, : np.asarray(x.lengths)[row]]
