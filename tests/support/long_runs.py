"""Runs `asrkit transcribe` in a process of its own, and makes long recordings for it."""

import soundfile

from support.corpora import BIN, finish, start

# A process starts with its parent's peak, so a small one must stand between pytest and the command.
MEASURE = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)"
)


def transcribed(model, *arguments):
    """Runs `asrkit transcribe`, and returns its lines and its peak memory in bytes."""
    command = [BIN / "asrkit", "transcribe", f"--model={model}", *arguments]
    *lines, peak = finish(start("python", "-c", MEASURE, *command), timeout=3600)[0].splitlines()
    return lines, int(peak)


def joined(files, path):
    """Writes 16 kHz clips end to end as one file, of the type that its suffix says."""
    with soundfile.SoundFile(path, "w", 16000, 1) as file:
        for each in files:
            file.write(soundfile.read(each, dtype="int16")[0])
    return path
