"""Receives an upload within the limits, and opens it as audio and as nothing else."""

import asyncio
import math
import time
from typing import IO

from starlette.datastructures import FormData
from starlette.requests import Request
from starlette.types import Message

from asrkit._decoding.audio_decoder import recording_of
from asrkit._decoding.windowing import Recording
from asrkit.corpus import _audio
from asrkit.serving._limits import ApiError, Limits

_LEAST_BYTES_PER_SECOND = 1000  # On average, beyond `idle_seconds`. A trickle would never end.
_MOST_FIELDS, _LONGEST_FIELD = 1100, 32 << 10


async def receive_form(request: Request, limits: Limits) -> FormData:
    """Returns the form. Its file is in memory, or in a temporary file that has no name."""
    began, received = time.monotonic(), 0

    def require_size(size: int) -> None:
        if size > limits.max_upload_mb * 1e6:
            message = f"the upload is over the server's limit of {limits.max_upload_mb:g} MB"
            raise ApiError(413, message, "file")

    async def receive() -> Message:
        nonlocal received
        lateness = time.monotonic() - began - received / _LEAST_BYTES_PER_SECOND
        try:
            async with asyncio.timeout(limits.idle_seconds - max(lateness, 0)):
                message = await request.receive()
        except TimeoutError:
            raise ApiError(408, "the upload has stalled, or is too slow") from None
        require_size(received := received + len(message.get("body", b"")))
        return message

    require_size(int(request.headers.get("content-length", 0)))
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        raise ApiError(400, "send multipart/form-data, with the audio in the field `file`", "file")
    return await Request(request.scope, receive).form(
        max_files=1, max_fields=_MOST_FIELDS, max_part_size=_LONGEST_FIELD
    )


def open_audio(file: IO[bytes], limits: Limits) -> tuple[Recording, str]:
    """Returns an upload as a recording, with a warning if only its start can be read."""
    path, most = f"/dev/fd/{file.fileno()}", limits.max_audio_seconds
    file.flush()
    # A small file can hold days of silence, and measuring decodes all of it.
    found = None if _audio.lasts_over(path, most) else _audio.measure(path)
    if not found or found.num_samples > math.ceil(most * found.sample_rate):
        raise ApiError(413, f"the audio is longer than the server's limit of {most:g} s", "file")
    is_cut = bool(found.num_samples and "cut short" in found.damage)
    if found.damage and not is_cut:
        raise unreadable(found.damage)
    start = 0 if is_cut else -1
    recording = recording_of(
        _audio.Clip(path, found.kind, -1, start, found.num_samples, -1, found.sample_rate)
    )
    warning = f"the file is damaged or cut short, so only {recording.seconds:.2f} s are transcribed"
    return recording, warning * is_cut


def unreadable(cause: object) -> ApiError:
    return ApiError(400, f"cannot read the file as audio: {cause}", "file", "invalid_audio")
