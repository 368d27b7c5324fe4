"""Stops a statement on a database server at its deadline, if the server's own time limit does not."""

import contextlib
import socket
import threading
import time
from collections.abc import Callable, Iterator

from executor.core.deadline import Deadline

_GRACE_SECONDS = 0.5


@contextlib.contextmanager
def watching(
    deadline: Deadline, cancel: Callable[[], None], duplicate_socket: Callable[[], socket.socket]
) -> Iterator[None]:
    """Calls `cancel` once the deadline has passed, and shuts the session's socket if that does not help.

    This covers a changed timeout, a frozen server and a lost client.
    """
    finished = threading.Event()

    def watch() -> None:
        while not finished.wait(0.2):
            if deadline.cancelled or time.monotonic() > deadline.expires_at + _GRACE_SECONDS:
                cancel()
                if not finished.wait(_GRACE_SECONDS):
                    with contextlib.suppress(OSError), duplicate_socket() as raw:
                        raw.shutdown(socket.SHUT_RDWR)
                return

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        finished.set()
        watcher.join()
