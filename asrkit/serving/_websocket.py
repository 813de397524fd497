"""The WebSocket for live audio. docs/serving.md has its protocol."""

import asyncio
import contextlib
import json
from typing import Any

import numpy as np
from starlette.websockets import WebSocket, WebSocketDisconnect

from asrkit._text.transcripts import Transcript
from asrkit.inference._samples import checked_rate
from asrkit.serving._limits import ApiError
from asrkit.serving._live import LiveStream
from asrkit.serving._options import Fields, read_guidance
from asrkit.serving._responses import word_fields
from asrkit.serving._service import Service, as_api_error

LONGEST_MESSAGE = 4 << 20
_STEP_SECONDS = 1  # The most audio of one stream in a step, so that a backlog holds up no other.
_BACKLOG_SECONDS = 10  # Beyond this, the client must wait before it sends more.
_CLOSE_CODES = {200: 1000, 429: 1013, 500: 1011, 503: 1001}  # By status. Any other is 1008.
_FILE_STARTS = (b"RIFF", b"fLaC", b"OggS", b"ID3", b"\x1a\x45\xdf\xa3")
_START = 'the first message must be a JSON object, such as {"sample_rate": 16000}'
_CLIENT_LEFT = 499


async def stream(service: Service, socket: WebSocket) -> None:
    """Serves one live stream, from its handshake to its end."""
    connection, status = _Connection(socket, service.limits.idle_seconds), 200
    try:
        await socket.accept()
        try:
            await _transcribe(service, connection)
        except WebSocketDisconnect:
            raise
        except Exception as fault:
            status = (error := as_api_error(fault)).status
            await connection.send("error", status=status, **error.body())
        await socket.close(_CLOSE_CODES.get(status, 1008))
    except WebSocketDisconnect:
        status = _CLIENT_LEFT
    service.metrics.answers.labels("stream", status).inc()


class _Connection:
    """A socket on which neither side may keep the other waiting."""

    def __init__(self, socket: WebSocket, idle_seconds: float) -> None:
        self.socket, self._idle_seconds = socket, idle_seconds

    async def send(self, type: str, **fields: Any) -> None:
        try:
            async with asyncio.timeout(self._idle_seconds):
                await self.socket.send_json({"type": type, **fields})
        except TimeoutError:
            raise WebSocketDisconnect from None

    async def receive(self) -> Any:
        """Returns the bytes of a binary message, or the value of a JSON one, or None."""
        try:
            async with asyncio.timeout(self._idle_seconds):
                message = await self.socket.receive()
        except TimeoutError:
            raise ApiError(408, f"nothing has come for {self._idle_seconds:g} s") from None
        if message["type"] == "websocket.disconnect":
            raise WebSocketDisconnect
        if (data := message.get("bytes")) is not None:
            return data
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(message["text"])
        return None


async def _transcribe(service: Service, connection: _Connection) -> None:
    if not isinstance(start := await connection.receive(), dict):
        raise ApiError(400, _START)
    given_rate = start.pop("sample_rate", None)
    fields = Fields(_text_fields(start))
    service.authorize(connection.socket, fields.take("api_key"))
    rate = checked_rate(given_rate, service.engine.decoder.extractor.sample_rate)
    guidance = read_guidance(fields, False, service.engine.takes_prompt)
    with service.streams.holding_one():
        live = await service.in_thread(service.live.open, rate, guidance)
        partials = service.live.has_partials
        await connection.send("ready", sample_rate=rate, partials=partials, ignored=fields.unread())
        inbox = _Inbox(rate)
        reading = asyncio.create_task(inbox.fill(connection, service.stopping))
        try:
            seconds = await _answer(service, connection, live, inbox)
            await reading  # Raises whatever ended the audio, unless that was the client's `end`.
        finally:
            reading.cancel()
            await asyncio.gather(reading, return_exceptions=True)
        await connection.send("end", seconds=seconds)


def _text_fields(start: dict[str, Any]) -> list[tuple[str, str]]:
    """Returns the first message as a form would have it. JSON can escape what is no character."""

    def valid(text: str) -> str:
        return text.encode(errors="replace").decode()

    pairs = []
    for name, value in start.items():
        for each in value if isinstance(value, list) else [] if value is None else [value]:
            if not isinstance(each, str):
                raise ApiError(400, f"{name[:40]!a} must be text, or a list of texts")
            pairs.append((valid(name), valid(each)))
    return pairs


class _Inbox:
    """The audio that has come from a client, and has yet to be transcribed."""

    def __init__(self, rate: int) -> None:
        self.rate, self._data, self._is_ended = rate, bytearray(), False
        self._has_news, self._has_room = asyncio.Event(), asyncio.Event()

    async def fill(self, connection: _Connection, stopping: asyncio.Event) -> None:
        """Receives until the client's `end`, a fault, or the server's own end."""
        reading, stop = map(asyncio.ensure_future, (self._receive(connection), stopping.wait()))
        try:
            await asyncio.wait([reading, stop], return_when=asyncio.FIRST_COMPLETED)
            if not reading.done():
                raise ApiError(503, "the server is shutting down")
            if isinstance(reading.exception(), WebSocketDisconnect):
                self._data.clear()
            reading.result()
        finally:
            reading.cancel()
            stop.cancel()
            self._is_ended = True
            self._has_news.set()

    async def _receive(self, connection: _Connection) -> None:
        is_first = True
        while (message := await connection.receive()) != {"type": "end"}:
            if not isinstance(message, bytes):
                raise ApiError(400, 'send audio as binary messages, and then {"type": "end"}')
            if is_first and message.startswith(_FILE_STARTS):
                raise ApiError(400, "this is an audio file. Send raw 16-bit mono samples.")
            self._data, is_first = self._data + message, False
            self._has_news.set()
            while len(self._data) > 2 * _BACKLOG_SECONDS * self.rate:
                self._has_room.clear()
                await self._has_room.wait()

    async def take(self) -> tuple[Any, bool]:
        """Waits for some samples, and returns them and whether they are the last."""
        while len(self._data) < 2 and not self._is_ended:
            self._has_news.clear()
            await self._has_news.wait()
        size = 2 * min(len(self._data) // 2, _STEP_SECONDS * self.rate)
        samples = np.frombuffer(self._data[:size], "<i2") / np.float32(32768)
        del self._data[:size]
        self._has_room.set()
        return samples, self._is_ended and len(self._data) < 2


async def _answer(
    service: Service, connection: _Connection, live: LiveStream, inbox: _Inbox
) -> float:
    """Sends the results of all the audio that comes, and returns its length in seconds."""
    count, shown, is_last = 0, "", False
    while not is_last:
        samples, is_last = await inbox.take()
        finals, partial = await asyncio.wrap_future(live(samples, is_last))
        count += len(samples)
        seconds = round(count / inbox.rate, 3)
        service.metrics.audio_seconds.inc(len(samples) / inbox.rate)
        for each in finals:
            await connection.send("final", seconds=seconds, **_final_fields(each))
        if partial != ("" if finals else shown):
            await connection.send("partial", seconds=seconds, text=partial)
        shown = partial
    return seconds


def _final_fields(found: Transcript) -> dict[str, Any]:
    language = {"language": found.language} if found.language else {}
    return {"text": found.text, "words": word_fields(found.words), **language}
