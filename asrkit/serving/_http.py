"""The HTTP routes: OpenAI's transcriptions, translations and models, /health and /metrics."""

import asyncio
import threading
import time
import urllib.parse
from typing import IO

import prometheus_client
from starlette.datastructures import FormData, UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response

from asrkit.corpus._native import Unreadable
from asrkit.serving._engine import Abandoned
from asrkit.serving._limits import ApiError
from asrkit.serving._options import Fields, Options, read_options
from asrkit.serving._responses import response_for
from asrkit.serving._service import Service, as_api_error
from asrkit.serving._uploads import open_audio, receive_form, unreadable

_CLIENT_LEFT = 499  # As nginx counts it.
_MOST_NAMES, _LONGEST_NAME = 10, 40  # Of the ignored fields that a warning lists.
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}


async def health(_: Request) -> Response:
    return JSONResponse({"status": "ok"})


async def metrics(service: Service, request: Request) -> Response:
    service.authorize(request)
    text = prometheus_client.generate_latest(service.metrics.registry)
    return Response(text, media_type=prometheus_client.CONTENT_TYPE_LATEST)


async def models(service: Service, request: Request) -> Response:
    """Lists the one model. Asked for by any name, it gives that model too."""
    service.authorize(request)
    model = {"id": service.name, "object": "model", "created": service.created, "owned_by": "user"}
    return JSONResponse(model if request.path_params else {"object": "list", "data": [model]})


async def upload(service: Service, route: str, request: Request) -> Response:
    """Answers the route `transcriptions` or `translations`."""
    try:
        service.authorize(request)
        service.requests.require_room()
        with service.uploads.holding_one():
            form = await receive_form(request, service.limits)
        try:
            with service.requests.holding_one():
                response = await _answer(service, request, form, route == "translations")
        finally:
            await form.close()
    except (ClientDisconnect, Abandoned):
        response = Response(status_code=_CLIENT_LEFT)
    except Exception as error:
        response = await refusal(request, error)
    service.metrics.answers.labels(route, response.status_code).inc()
    return response


async def refusal(_: Request, error: Exception) -> Response:
    """Returns any error in OpenAI's form."""
    if isinstance(error, HTTPException):
        error = ApiError(error.status_code, error.detail)
    error = as_api_error(error)
    return JSONResponse(error.body(), error.status, _HEADERS.get(error.status))


async def _answer(service: Service, request: Request, form: FormData, translate: bool) -> Response:
    began, abandoned = time.monotonic(), threading.Event()
    if not isinstance(audio := form.get("file"), UploadFile):
        raise ApiError(400, "`file` must be an uploaded file, and not a path or a URL", "file")
    fields = Fields((name, text) for name, text in form.multi_items() if isinstance(text, str))

    async def watch() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass
        abandoned.set()

    watcher = asyncio.create_task(watch())
    try:
        options = read_options(fields, translate, service.engine.takes_prompt)
        response = await service.in_thread(_transcribe, service, audio.file, options, abandoned)
    finally:
        watcher.cancel()
        abandoned.set()
    service.metrics.request_seconds.observe(time.monotonic() - began)
    return response


def _transcribe(
    service: Service, file: IO[bytes], options: Options, abandoned: threading.Event
) -> Response:
    transcriber = service.engine.transcriber_for(options.guidance)
    if options.needs_times and not transcriber.gives_words:
        raise ApiError(400, "this model gives no word times", "response_format")
    recording, damage = open_audio(file, service.limits)
    with_words = options.format not in ("json", "text")
    try:
        found = service.engine.transcribe(recording, transcriber, with_words, abandoned)
    except Unreadable as cause:
        raise unreadable(cause) from None
    service.metrics.audio_seconds.inc(recording.seconds)
    response = response_for(found, recording.seconds, options)
    names = [urllib.parse.quote(each[:_LONGEST_NAME]) for each in options.ignored[:_MOST_NAMES]]
    for warning in filter(None, [damage, names and f"ignored: {' '.join(names)}"]):
        response.headers.append("Asrkit-Warning", str(warning))
    return response
