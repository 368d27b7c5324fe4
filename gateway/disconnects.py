"""Notices that a client has left while it waits for a JSON reply.

Only a write reveals that. So once a reply is overdue, its headers are sent from another thread, followed by
spaces, which JSON ignores, until the body is ready. A quick call never pays for a thread.
"""

import queue
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from executor.core.deadline import Deadline

# Under this key the WSGI environment has a function that sends a status, headers and a streamed body.
SEND_EARLY = "toolcrib.send_early"
INTERVAL_SECONDS = 0.5

_SendEarly = Callable[[int, list[tuple[str, str]], Iterator[bytes]], None]
_waiting: dict["DisconnectWatch", float] = {}  # Each watch that has sent nothing yet, and when it began.


class DisconnectWatch:
    """Watches the client of one request."""

    __slots__ = ("_body", "_environ", "_headers", "deadline")

    def __init__(self, environ: dict[str, Any], headers: dict[str, str]) -> None:
        self._environ = environ
        self._headers = headers
        self._body: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self.deadline: Deadline | None = None

    def start(self) -> Deadline:
        """Returns a deadline that is cancelled if the client leaves. From now on the reply must be JSON, and
        its status may be sent as 200.
        """
        if self.deadline is None:
            self.deadline = Deadline(float("inf"))
            if SEND_EARLY in self._environ:
                _waiting[self] = time.monotonic()
        return self.deadline

    def finish(self, body: bytes) -> None:
        """The request's thread returns the same body as usual. The server sends whichever began first."""
        _waiting.pop(self, None)
        self._body.put(body)

    def send_early(self) -> None:
        send: _SendEarly = self._environ[SEND_EARLY]
        headers = {"Content-Type": "application/json", "X-Content-Type-Options": "nosniff"} | self._headers
        send(200, list(headers.items()), self._spaces_and_body())

    def _spaces_and_body(self) -> Iterator[bytes]:
        assert self.deadline
        try:
            while True:
                yield b" "
                try:
                    yield self._body.get(timeout=INTERVAL_SECONDS)
                    return
                except queue.Empty:
                    pass
        except GeneratorExit:  # The server closes the body when it cannot write it.
            self.deadline.cancel()


def probe_waiting_clients() -> None:
    """Begins the replies that are overdue."""
    overdue = time.monotonic() - INTERVAL_SECONDS
    for watch, began in _waiting.copy().items():
        if began <= overdue and _waiting.pop(watch, None) is not None:
            threading.Thread(target=watch.send_early, name="early reply", daemon=True).start()
