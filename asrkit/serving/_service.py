"""What all the routes of a server share: the model, the limits, the key and the counters."""

import asyncio
import hmac
import logging
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from starlette.requests import HTTPConnection

from asrkit._base.errors import RunError, UserError
from asrkit._decoding.audio_decoder import AudioDecoder
from asrkit.serving._engine import Engine
from asrkit.serving._limits import ApiError, Limits, Slots
from asrkit.serving._live import LiveStreams
from asrkit.serving._metrics import Metrics

_log = logging.getLogger(__name__)

_Result = TypeVar("_Result")

_UPLOADS_PER_REQUEST = 4  # Slow uploads must not take the places of those that have arrived.


class Service:
    """A loaded model, ready for clients."""

    def __init__(self, decoder: AudioDecoder, name: str, limits: Limits, api_key: str) -> None:
        """An empty `api_key` lets anyone in."""
        self.name, self.limits, self._api_key = name, limits, api_key
        self.created, self.stopping = int(time.time()), asyncio.Event()
        self.uploads = Slots(_UPLOADS_PER_REQUEST * limits.max_requests, "unfinished uploads")
        self.requests = Slots(limits.max_requests, "waiting requests")
        self.streams = Slots(limits.max_streams, "open streams")
        self.metrics = Metrics(self.requests, self.streams)
        self._threads = ThreadPoolExecutor(limits.max_requests + limits.max_streams)
        self.engine = Engine(decoder, self.metrics.batch_rows.observe)
        self.live = LiveStreams(self.engine, self._threads)
        self.engine.warm_up()
        self.live.warm_up()

    def close(self) -> None:
        self.live.close()
        self.engine.close()
        self._threads.shutdown()

    def in_thread(self, work: Callable[..., _Result], *arguments: Any) -> asyncio.Future[_Result]:
        return asyncio.wrap_future(self._threads.submit(work, *arguments))

    def authorize(self, connection: HTTPConnection, key: str = "") -> None:
        """Refuses a client unless `key`, or else its bearer token, is the server's."""
        scheme, _, token = connection.headers.get("authorization", "").partition(" ")
        given = key.encode(errors="replace")
        if not key and scheme.lower() == "bearer":
            given = token.strip().encode("latin-1")  # As it was sent.
        own = self._api_key.encode(errors="surrogateescape")
        if own and not hmac.compare_digest(given, own):
            raise ApiError(401, "the API key is missing or wrong", code="invalid_api_key")


def as_api_error(error: Exception) -> ApiError:
    """Returns what to tell a client. A fault of the server's is logged, with no client's text."""
    if isinstance(error, ApiError):
        return error
    if isinstance(error, UserError):
        return ApiError(400, str(error))
    cause = f": {error}" if isinstance(error, RunError | OSError) else ""
    frames = "".join(traceback.format_tb(error.__traceback__)).rstrip()
    _log.warning("a request failed with %s%s\n%s", type(error).__name__, cause, frames)
    return ApiError(500, "the server failed. Its log says where.")
