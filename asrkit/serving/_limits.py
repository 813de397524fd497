"""What a server refuses, and the error that tells a client so."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple


class Limits(NamedTuple):
    """The most that a server takes. Each is a flag of `asrkit serve`."""

    max_upload_mb: float = 1000
    max_audio_seconds: float = 4 * 3600
    max_requests: int = 256
    max_streams: int = 256
    idle_seconds: float = 60


class ApiError(Exception):
    """A refusal, with its HTTP status. `param` names the field that is at fault."""

    def __init__(
        self, status: int, message: str, param: str | None = None, code: str | None = None
    ) -> None:
        super().__init__(message)
        self.status, self.param, self.code = status, param, code

    def body(self) -> dict[str, Any]:
        """Returns the error in OpenAI's form."""
        kind = "rate_limit_error" if self.status == 429 else "invalid_request_error"
        kind = "server_error" if self.status >= 500 else kind
        fields = {"message": str(self), "type": kind, "param": self.param, "code": self.code}
        return {"error": fields}


class Slots:
    """Counts the requests or streams that are open. Only the event loop's thread may take one."""

    def __init__(self, most: int, what: str) -> None:
        self.taken, self._most, self._what = 0, most, what

    def require_room(self) -> None:
        if self.taken >= self._most:
            message = f"the server is at its limit of {self._most} {self._what}. Try again soon."
            raise ApiError(429, message, code="rate_limit_exceeded")

    @contextlib.contextmanager
    def holding_one(self) -> Iterator[None]:
        self.require_room()
        self.taken += 1
        try:
            yield
        finally:
            self.taken -= 1
