"""`asrkit serve`."""

import argparse
import contextlib
import importlib.util
import ipaddress
import logging
import os
import resource
import signal
import socket
from collections.abc import Callable

from asrkit._base.errors import UserError, missing_extra
from asrkit._base.log import outlive_log_reader
from asrkit._pretrained.names import DEFAULT, HUB_NAME
from asrkit.cli import _process, _transcribe
from asrkit.serving._limits import Limits

_log = logging.getLogger(__name__)

_KEY_VARIABLE = "ASRKIT_API_KEY"
_MODULES = ("prometheus_client", "python_multipart", "starlette", "uvicorn", "websockets")
_LIMITS = {
    "max_upload_mb": "the largest upload",
    "max_audio_seconds": "the longest audio in an upload",
    "max_requests": "the most uploads that may wait for an answer",
    "max_streams": "the most live streams",
    "idle_seconds": "how long to wait for a client that sends nothing",
}


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--host", default="127.0.0.1", help="the address to listen on (default: %(default)s)"
    )
    parser.add_argument(
        "--port",
        type=_whole_number(0, 65535),
        default=8000,
        metavar="N",
        help="0 takes any that is free (default: %(default)s)",
    )
    limits = parser.add_argument_group("limits", f"${_KEY_VARIABLE} sets a key for clients.")
    for name, summary in _LIMITS.items():
        is_count = Limits.__annotations__[name] is int
        limits.add_argument(
            f"--{name}",
            type=_whole_number(1, 10**5) if is_count else _process.positive,
            default=getattr(Limits(), name),
            metavar="N",
            help=f"{summary} (default: %(default)s)",
        )


def run(flags: argparse.Namespace) -> None:
    if not all(map(importlib.util.find_spec, _MODULES)):
        packages = (each.replace("_", "-") for each in _MODULES)
        raise missing_extra("the server", "serve", "av", *packages)
    api_key = os.environ.get(_KEY_VARIABLE, "").strip()
    with _bound(flags.host, flags.port) as listener:  # First, since a model is slow to load.
        if not (api_key or ipaddress.ip_address(listener.getsockname()[0]).is_loopback):
            _log.warning("anyone who can reach this host may use it. Set %s.", _KEY_VARIABLE)
        decoder = _transcribe.load(flags).decoder
        from asrkit.serving._server import Server  # Late, because they import the extra.
        from asrkit.serving._service import Service

        _allow_all_descriptors()
        outlive_log_reader()
        limits = Limits(**{name: getattr(flags, name) for name in _LIMITS})
        with contextlib.closing(Service(decoder, _name(flags.model), limits, api_key)) as service:
            server = Server(service)
            # uvicorn raises the signal again once it has finished, which would be a failure here.
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, server.handle_exit)
            server.run([listener])


def _whole_number(least: int, most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (text.isdecimal() and least <= int(text) <= most):
            raise argparse.ArgumentTypeError(
                f"{text!r} is not a whole number from {least} to {most}"
            )
        return int(text)

    return parse


def _bound(host: str, port: int) -> socket.socket:
    """Returns a socket that holds the port. It refuses clients until the server listens."""
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, kind, protocol, _, address = min(found, key=lambda each: each[0])  # IPv4 first.
        with contextlib.ExitStack() as on_failure:
            listener = on_failure.enter_context(socket.socket(family, kind, protocol))
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind(address)
            on_failure.pop_all()
        return listener
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", error)
        raise UserError(f"cannot listen on {host!r}, port {port}: {cause}") from None


def _allow_all_descriptors() -> None:
    """Each upload holds a socket and a file, and the usual limit is only 1,024."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def _name(model: str | None) -> str:
    """Returns what clients are told of the model: a Hugging Face name, or the end of a path."""
    model = model or DEFAULT
    if HUB_NAME.fullmatch(model) and not os.path.exists(model):
        return model.partition("@")[0]
    return os.path.basename(os.path.abspath(model))
