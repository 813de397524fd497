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
_WRONG_SIGNATURE = re.compile(r"[\w.<>]+\.\w+\(\) (takes|missing|got) ")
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
        frames = user_frames(error)
        if not frames and not _is_fault_of_users_class(error):
            raise
        raise UserError(
            f"your code failed while {doing}:\n{''.join(traceback.format_list(frames))}"
            f"{type(error).__name__}: {_cause(error)}"
        ) from None


def refuse_uncalled(part: object, **public_names: str) -> None:
    """Raises a UserError if a class has a private method that nothing calls, not its successor.

    Each keyword is the name of such a method, and its value is the public one to override.
    """
    for cls in type(part).__mro__:
        for private, public in public_names.items():
            if private in vars(cls) and public not in vars(cls):
                raise UserError(f"asrkit never calls {cls.__name__}.{private}: override {public}")


def _is_fault_of_users_class(error: Exception) -> bool:
    """Returns whether a user's method has the wrong signature, or their part lacks an attribute."""
    if isinstance(error, AttributeError) and (part := error.obj) is not None:
        is_ours = [cls.__module__.startswith("asrkit.") for cls in type(part).__mro__]
        return any(is_ours) and not is_ours[0]
    return isinstance(error, TypeError) and _WRONG_SIGNATURE.match(str(error)) is not None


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
