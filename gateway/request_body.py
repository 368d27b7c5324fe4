"""Tracks the reading of a request's body, to notice one that is cut short or left unread."""

import io
from collections.abc import Callable
from typing import Any

from django.core.exceptions import BadRequest

from executor.core.config import config

StartResponse = Callable[..., Any]

_DRAIN_CHUNK_BYTES = 2**20
_MAX_DRAINED_CHUNKS = 64


class IncompleteBody(BadRequest):
    """The body ended early. This is not an OSError, after which Django would go on as if the form were empty."""


class RequestBody:
    """Replaces `wsgi.input`, to make up for two things that granian does silently.

    It returns a short read when a body is cut off, and it closes a connection whose body was not read.
    """

    __slots__ = ("_connection", "_source", "_start_response", "_unread_bytes")

    def __init__(self, environ: dict[str, Any], start_response: StartResponse) -> None:
        self._connection = environ["wsgi.input"]
        self._source = self._connection
        self._start_response = start_response
        # Leading zeros are dropped, because int() refuses a string with too many digits.
        length = environ.get("CONTENT_LENGTH", "").lstrip("0") or "0"
        # A chunked body's length is not known yet, so any number above zero marks it as unread.
        self._unread_bytes = 1 if "HTTP_TRANSFER_ENCODING" in environ else int(length)
        environ["wsgi.input"] = self
        environ["CONTENT_LENGTH"] = length

    def buffer_chunked_body(self) -> int:
        """Reads a chunked body into memory and returns its length, which Django needs before it reads."""
        body = self._connection.read(config.max_request_bytes + 1)
        self._source = io.BytesIO(body)
        self._unread_bytes = len(body)
        if not body.strip():
            # This looks the same as a client that died before its first chunk, whose call must not run with
            # default arguments. Claiming one more byte makes `read` raise IncompleteBody.
            self._unread_bytes += 1
        return self._unread_bytes

    def read(self, size: int) -> bytes:
        data: bytes = self._source.read(size)
        if len(data) < size:
            raise IncompleteBody("The body ended before it was complete.")
        self._unread_bytes -= size
        return data

    def readline(self, size: int) -> bytes:
        line: bytes = self._source.readline(size)
        self._unread_bytes -= len(line)
        return line

    def drain(self) -> None:
        """Discards the rest of the body, or a client that is still sending would see a reset and no reply."""
        for _ in range(_MAX_DRAINED_CHUNKS):
            if not self._connection.read(_DRAIN_CHUNK_BYTES):
                return

    def start_response(self, status: str, headers: list[tuple[str, str]], *exc_info: Any) -> Any:
        if self._unread_bytes:
            # granian will close this connection. A client that is not told would lose its next request.
            headers = [*headers, ("Connection", "close")]
        return self._start_response(status, headers, *exc_info)
