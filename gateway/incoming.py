"""The body of a request, as it arrives."""

from collections.abc import Callable
from typing import Any

StartResponse = Callable[..., Any]

_MOST_DRAINED_BYTES = 64 * 2**20


class Incoming:
    """granian may drop a connection whose body went unread. Untold, the client would lose its next request."""

    __slots__ = ("_source", "_start_response", "unread")

    def __init__(self, environ: dict[str, Any], start_response: StartResponse) -> None:
        self._source, self._start_response = environ["wsgi.input"], start_response
        chunked = "HTTP_TRANSFER_ENCODING" in environ
        self.unread = float("inf") if chunked else int(environ.get("CONTENT_LENGTH") or 0)
        environ["wsgi.input"] = self

    def read(self, size: int) -> bytes:
        piece: bytes = self._source.read(size)
        self.unread = self.unread - size if len(piece) == size else 0
        return piece

    def readline(self, size: int) -> bytes:
        line: bytes = self._source.readline(size)
        self.unread -= len(line)
        return line

    def drain(self) -> None:
        """A client that is still sending when the connection closes sees a reset instead of the refusal."""
        for _ in range(_MOST_DRAINED_BYTES // 2**20):
            if not self.read(2**20):
                return

    def start_response(self, status: str, headers: list[tuple[str, str]], *more: Any) -> Any:
        if self.unread:
            headers = [*headers, ("Connection", "close")]
        return self._start_response(status, headers, *more)
