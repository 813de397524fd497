"""Runs `trainer` and `asrkit transcribe` in processes of their own, and makes long recordings."""

import json
import os
import tempfile
import time

import soundfile

from support import speech
from support.corpora import BIN, finish, start

# A process starts with its parent's peak, so a small one must stand between pytest and the command.
MEASURE = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)"
)


def timed_run(logdir, *flags, **options):
    """Trains, unless an earlier check has. Returns the logdir, its minutes and its gigabytes."""
    if not (record := logdir.with_suffix(".json")).exists():
        assert not logdir.exists(), "a run that is resumed cannot be timed"
        began = time.monotonic()
        with logdir.with_suffix(".log").open("w") as log:
            options |= {"stdout": log, "stderr": log}
            process = start("trainer", f"--logdir={logdir}", *flags, **options)
            _, status, usage = os.wait4(process.pid, 0)
        assert status == 0
        record.write_text(json.dumps([(time.monotonic() - began) / 60, usage.ru_maxrss * 1024e-9]))
    return logdir, *json.loads(record.read_text())


def transcribed(model, *arguments):
    """Runs `asrkit transcribe`, and returns its lines and its peak memory in bytes."""
    command = [BIN / "asrkit", "transcribe", f"--model={model}", *arguments]
    *lines, peak = finish(start("python", "-c", MEASURE, *command), timeout=3600)[0].splitlines()
    return lines, int(peak)


_by_default = {}


def keep_test_ten(model, texts):
    """Notes a model's transcripts of test-ten with its defaults, which several checks need."""
    _by_default[model] = list(texts)


def clips_of_test_ten(model):
    """Returns those transcripts, and makes them unless an earlier check of this process has."""
    if model not in _by_default:
        keep_test_ten(model, transcribed(model, *speech.librispeech("test-ten"))[0])
    return _by_default[model]


def write_down(name, texts):
    """Leaves transcripts in $ASRKIT_RUNS, for whoever has to explain a figure."""
    folder = speech.kept_folder("transcripts", tempfile.gettempdir())
    (folder / f"{name.replace('/', '--')}.json").write_text(json.dumps(texts, indent=0))


def joined(files, path):
    """Writes 16 kHz clips end to end as one file, of the type that its suffix says."""
    with soundfile.SoundFile(path, "w", 16000, 1) as file:
        for each in files:
            file.write(soundfile.read(each, dtype="int16")[0])
    return path
