"""Whole runs for the long checks. With $ASRKIT_RUNS they are kept there, and so trained once."""

import os
import time
from pathlib import Path

from support.corpora import finish, start


def train(model, logdir, *flags):
    if kept := os.environ.get("ASRKIT_RUNS"):
        logdir = Path(kept, logdir.name)
    process = start("trainer", f"--model={model}", f"--logdir={logdir}", *flags)
    began = time.monotonic()
    print(finish(process, timeout=7200)[0], f"{time.monotonic() - began:.0f} s")
    return logdir
