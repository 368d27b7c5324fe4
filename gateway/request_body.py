"""The body of a request, as it arrives."""

import io
from collections.abc import Callable
from typing import Any

from django.core.exceptions import BadRequest

from executor.core.config import config

StartResponse = Callable[..., Any]

_MOST_DRAINED_BYTES = 64 * 2**20


class IncompleteBody(BadRequest):
    """Not an OSError, after which Django would go on as if the form were empty."""


class RequestBody:
    """granian tells nobody when a body breaks off, or when it drops a connection whose body went unread."""

    __slots__ = ("_connection", "_source", "_start_response", "_unread")

    def __init__(self, environ: dict[str, Any], start_response: StartResponse) -> None:
        self._source = self._connection = environ["wsgi.input"]
        self._start_response = start_response
        length = environ.get("CONTENT_LENGTH", "").lstrip("0") or "0"  # Python limits an integer's digits.
        self._unread = 1 if "HTTP_TRANSFER_ENCODING" in environ else int(length)
        environ["wsgi.input"], environ["CONTENT_LENGTH"] = self, length

    def buffer_chunked_body(self) -> int:
        """Returns the length, which Django needs to know before it reads."""
        body = self._connection.read(config.max_request_bytes + 1)
        # No chunks at all looks the same as a client that died first, whose call must not run on defaults.
        self._source, self._unread = io.BytesIO(body), len(body) if body.strip() else len(body) + 1
        return self._unread

    def read(self, size: int) -> bytes:
        piece: bytes = self._source.read(size)
        if len(piece) < size:
            raise IncompleteBody("The body ended before it was complete.")
        self._unread -= size
        return piece

    def readline(self, size: int) -> bytes:
        line: bytes = self._source.readline(size)
        self._unread -= len(line)
        return line

    def drain(self) -> None:
        """A client that is still sending when the connection closes sees a reset instead of the refusal."""
        for _ in range(_MOST_DRAINED_BYTES // 2**20):
            if not self._connection.read(2**20):
                return

    def start_response(self, status: str, headers: list[tuple[str, str]], *more: Any) -> Any:
        if self._unread:  # Untold, the client would lose its next request.
            headers = [*headers, ("Connection", "close")]
        return self._start_response(status, headers, *more)
