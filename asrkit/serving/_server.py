"""Puts the routes on a socket with uvicorn, and ends them in good order."""

import asyncio
import functools
import logging
import socket
from typing import Any

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.routing import Route, WebSocketRoute
from uvicorn.protocols.http.h11_impl import H11Protocol

from asrkit.serving import _http, _websocket
from asrkit.serving._limits import ApiError
from asrkit.serving._service import Service

_log = logging.getLogger(__name__)


def make_app(service: Service) -> Starlette:
    def served(handler: Any, *arguments: Any) -> Any:
        return functools.partial(handler, service, *arguments)

    uploads = [
        Route(f"/v1/audio/{route}", served(_http.upload, route), methods=["POST"])
        for route in ("transcriptions", "translations")
    ]
    routes = [
        *uploads,
        WebSocketRoute("/v1/audio/stream", served(_websocket.stream)),
        Route("/v1/models", served(_http.models)),
        Route("/v1/models/{name:path}", served(_http.models)),
        Route("/health", _http.health),
        Route("/metrics", served(_http.metrics)),
    ]
    handlers: Any = dict.fromkeys((ApiError, HTTPException), _http.refusal)
    return Starlette(routes=routes, exception_handlers=handlers)


class Server(uvicorn.Server):
    """Serves until SIGTERM or Ctrl-C, and then finishes what it has accepted."""

    def __init__(self, service: Service) -> None:
        config = uvicorn.Config(
            make_app(service),
            http=_ClosingWhenIdle,
            ws="websockets-sansio",
            ws_max_size=_websocket.LONGEST_MESSAGE,
            ws_ping_interval=None,  # Its answer would wait behind a fast client's audio.
            ws_per_message_deflate=False,
            timeout_keep_alive=service.limits.idle_seconds,  # type: ignore[arg-type]
            lifespan="off",
            log_config=None,
            log_level="error",
            access_log=False,
            server_header=False,
        )
        super().__init__(config)
        self._service = service

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        for each in sockets or ():
            host, port = each.getsockname()[:2]
            host = f"[{host}]" if ":" in host else host
            _log.info("Serving %s at http://%s:%d/v1", self._service.name, host, port)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        _log.info("Finishing what has been accepted")
        for each in self.servers:
            each.close()
        self._service.stopping.set()
        while self._service.streams.taken and not self.force_exit:  # uvicorn would cut them off.
            await asyncio.sleep(0.05)
        await super().shutdown(sockets)


class _ClosingWhenIdle(H11Protocol):
    """Drops a connection with no request under way.

    uvicorn's own timer ends with the next byte, so it would wait for ever for the rest of a header.
    """

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._check(was_idle=False, last_cycle=None)

    def connection_lost(self, exc: Exception | None) -> None:
        self._idle_timer.cancel()
        super().connection_lost(exc)

    def _check(self, was_idle: bool, last_cycle: object) -> None:
        if self.transport.get_protocol() is not self:  # It has become a WebSocket.
            return
        is_idle = self.cycle is None or self.cycle.response_complete
        if was_idle and self.cycle is last_cycle:
            self.transport.abort()
            return
        again = functools.partial(self._check, is_idle, self.cycle)
        self._idle_timer = self.loop.call_later(self.timeout_keep_alive, again)
