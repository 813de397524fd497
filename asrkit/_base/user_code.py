"""Reports an exception in a user's own code with that code's frames, and none of the libraries'."""

import contextlib
import os
import re
import sys
import sysconfig
import traceback
from collections.abc import Iterator

from asrkit._base.errors import RunError, UserError

_LIBRARIES = ("asrkit", "asrkit.params", "tensorflow", "keras", "numpy", "tqdm")
_GRAPH_FRAME = re.compile(r'^ *File "(.+)", line (\d+), in (.+)$', re.MULTILINE)


@contextlib.contextmanager
def user_code(doing: str) -> Iterator[None]:
    """Turns an exception that passed through a user's code into a UserError.

    `doing` completes "your code failed while ...". An exception that asrkit raised on purpose, a
    lack of memory, and a fault that involves no user's code are left as they are.
    """
    try:
        yield
    except Exception as error:
        is_memory = isinstance(error, MemoryError) or "ResourceExhausted" in type(error).__name__
        if is_memory or isinstance(error, UserError | RunError):
            raise
        if not (frames := user_frames(error)):
            raise
        raise UserError(
            f"your code failed while {doing}:\n{''.join(traceback.format_list(frames))}"
            f"{type(error).__name__}: {_cause(error)}"
        ) from None


def user_frames(error: BaseException) -> list[traceback.FrameSummary]:
    """Returns the frames of a user's code that led to an error, outermost first.

    An op that fails while a graph runs has none on the stack. TensorFlow's message then lists
    those that created the op, beginning with whatever program called asrkit.
    """
    libraries = tuple(
        os.path.dirname(file) + os.sep
        for name in _LIBRARIES
        if (file := getattr(sys.modules.get(name), "__file__", None))
    )

    def is_users(frame: traceback.FrameSummary) -> bool:
        file = frame.filename
        is_standard = file.startswith(sysconfig.get_path("stdlib")) and "-packages" not in file
        return not (is_standard or file.startswith((*libraries, "<frozen", "<string")))

    if frames := list(filter(is_users, traceback.extract_tb(error.__traceback__))):
        return frames
    listed = [
        traceback.FrameSummary(file, int(line), name)
        for file, line, name in _GRAPH_FRAME.findall(str(error).partition("\nDetected at node")[2])
    ]
    entry = next((at for at, each in enumerate(listed) if each.filename.startswith(libraries)), 0)
    # TensorFlow may print the whole stack twice.
    again = next((at for at, each in enumerate(listed) if at and each == listed[0]), len(listed))
    return list(filter(is_users, listed[entry:again]))


def _cause(error: Exception) -> str:
    """Returns an error's message, without the stack that TensorFlow writes into it."""
    text = str(error)
    if frames := list(_GRAPH_FRAME.finditer(text)):
        text = text[frames[-1].end() :]
    return re.sub(r"\s*(\[\[.*node .*\]\]|\[Op:.*\])", "", text).strip()
