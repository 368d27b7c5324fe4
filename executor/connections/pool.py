"""Open connections to one upstream, kept for the next call."""

import contextlib
import threading
import time
import weakref
from collections.abc import Iterator
from typing import Any

from executor.core.deadline import Deadline

_KEPT_SECONDS = 60
_pools: "weakref.WeakSet[IdlePool]" = weakref.WeakSet()


class ConnectionPool:
    def __init__(self, most_at_once: int) -> None:
        self.turns = threading.Semaphore(most_at_once)
        self.lock = threading.Lock()
        self.idle: list[tuple[float, Any]] = []
        _pools.add(self)
        weakref.finalize(self, _close_all, self.idle)

    @contextlib.contextmanager
    def turn(self, deadline: Deadline) -> Iterator[None]:
        while not self.turns.acquire(timeout=deadline.next_wait()):
            pass
        try:
            yield
        finally:
            self.turns.release()

    def take(self) -> Any:
        with self.lock:
            return self.idle.pop()[1] if self.idle else None

    def keep(self, connection: Any) -> None:
        with self.lock:
            self.idle.append((time.monotonic(), connection))

    def close_unused(self) -> None:
        with self.lock:
            count = sum(since < time.monotonic() - _KEPT_SECONDS for since, _ in self.idle)
            unused, self.idle[:count] = self.idle[:count], []
        _close_all(unused)


def _close_all(idle: list[tuple[float, Any]]) -> None:
    for _, connection in idle:
        connection.close()


def close_unused_connections() -> None:
    for pool in list(_pools):
        pool.close_unused()
