"""Downloads a model's files to Hugging Face's cache, and shows that on standard error.

It prints and does not log, so that a program that calls `asrkit.load` is told too.
"""

import errno
import sys
from pathlib import Path
from typing import Any

from tqdm import tqdm

from asrkit._base.errors import UserError
from asrkit._base.resources import require_disk, size_text

_WORTH_SHOWING = 1e6  # Bytes.
_MAKE_ROOM = "Make room, or set HF_HOME to another folder."


def say(line: str) -> None:
    """Prints a line on standard error, above any progress bar."""
    tqdm.write(line, file=sys.stderr)


def announce(repository: str, revision: str | None, names: list[str]) -> None:
    """Says how large these files are together, or raises a RunError if the cache lacks the room."""
    import huggingface_hub as hub  # Late, because most runs have no use for it.

    try:
        urls = (hub.hf_hub_url(repository, name, revision=revision) for name in names)
        size = sum(hub.get_hf_file_metadata(url).size or 0 for url in urls)
    except Exception:  # The download meets it again, and then it is explained.
        return
    if size:
        cache = Path(hub.constants.HF_HUB_CACHE)
        require_disk(cache, size, repository, _MAKE_ROOM)
        say(f"Downloading {repository} ({size_text(size)}) to {cache}")


def fetch(repository: str, revision: str | None, name: str) -> str:
    """Downloads one file, and returns its path in the cache."""
    import huggingface_hub as hub

    bars: list[_Progress] = []  # There is one as soon as the file's bytes begin to come.

    class Progress(_Progress):
        def __init__(self, **settings: Any) -> None:
            settings["desc"] = name
            super().__init__(**settings)
            bars.append(self)

    try:
        return hub.hf_hub_download(repository, name, revision=revision, tqdm_class=Progress)
    except Exception as error:  # Its HTTP library's errors come through too.
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            cache = hub.constants.HF_HUB_CACHE
            raise UserError(
                f"not enough disk space in {cache} for {name} of {repository}. {_MAKE_ROOM}"
            ) from None
        if not bars or getattr(error, "filename", None):
            raise
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise UserError(
            f"the download of {name} from {repository} broke off ({cause}). Try again."
        ) from None


class _Progress(tqdm):  # type: ignore[misc, type-arg, unused-ignore]
    """A bar on a terminal, and anywhere else a line for each tenth of the file."""

    def __init__(self, *, total: int | None = None, initial: int = 0, desc: str = "", **_: Any):
        from huggingface_hub.utils import are_progress_bars_disabled

        is_shown = (total or 0) >= _WORTH_SHOWING and not are_progress_bars_disabled()
        self._name, self._done, self._size = desc, initial, total if is_shown else None
        hidden = None if is_shown else True  # None hides it unless there is a terminal.
        super().__init__(
            None, desc, total, False, initial=initial, unit="B", unit_scale=True, disable=hidden
        )

    def update(self, n: Any = 1) -> None:
        before, self._done = self._done, self._done + n
        if not self.disable:
            super().update(n)
        elif self._size and 10 * self._done // self._size > 10 * before // self._size:
            say(f"{self._name}: {self._done / self._size:.0%} of {size_text(self._size)}")

    def update_transfer(self, *_: Any, **__: Any) -> None:
        """Ignores the bytes on the network, for which a Xet download would open a second bar."""

    set_transfer_postfix_str = update_transfer
