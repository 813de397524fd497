"""Keeps the scoring of Dev to a small part of a run on an accelerator."""

import time
from collections.abc import Callable, Collection

from asrkit._store.device_choices import DeviceChoices
from asrkit._store.logdir import Logdir
from asrkit._store.multi_task import input_key, task_names
from asrkit.core import RunParams
from asrkit.runner.cluster._devices import Devices


def with_fitted_batches(
    p: RunParams, logdir: Logdir, devices: Devices, given_keys: Collection[str]
) -> RunParams:
    """Returns Params with the trainer's micro-batches, if it chose them on this kind of device."""
    choices = DeviceChoices.read(logdir.device_file())
    if not choices or devices.description.split(", ")[0] not in choices.devices:
        return p
    p = p.Copy()
    for name in task_names(p):
        key = f"{input_key(name)}.micro_batch_seconds"
        if name in choices.micro_batch_seconds and key not in given_keys and devices.kind != "TPU":
            p.Set(**{key: choices.micro_batch_seconds[name]})
    return p


def at_most_a_share(action: Callable[[], None], share: float) -> Callable[[], None]:
    """Returns `action`, which does nothing until its last call has become `share` of the time."""
    due = 0.0

    def paced() -> None:
        nonlocal due
        if (began := time.monotonic()) >= due:
            action()
            due = began + (time.monotonic() - began) / share

    return paced
