"""Keeps the sockets and database sessions of one connection open for the next call."""

import contextlib
import threading
import time
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

from executor.core.deadline import Deadline

_MAX_IDLE_SECONDS = 60
_pools: "weakref.WeakSet[ConnectionPool]" = weakref.WeakSet()


class _Idle(NamedTuple):
    since: float
    client: Any


class ConnectionPool:
    """Holds idle clients, oldest first. A client is anything with a `close` method."""

    def __init__(self, size: int) -> None:
        self._slots = threading.Semaphore(size)
        self._lock = threading.Lock()
        self._idle: list[_Idle] = []
        _pools.add(self)
        weakref.finalize(self, _close_all, self._idle)

    @contextlib.contextmanager
    def slot(self, deadline: Deadline) -> Iterator[None]:
        """Waits until fewer than `size` threads hold a slot, and holds one for the block."""
        while not self._slots.acquire(timeout=deadline.next_wait()):
            pass
        try:
            yield
        finally:
            self._slots.release()

    def take(self) -> Any:
        """Removes and returns the client that was used last, or None if none is idle."""
        with self._lock:
            return self._idle.pop().client if self._idle else None

    def put_back(self, client: Any) -> None:
        with self._lock:
            self._idle.append(_Idle(time.monotonic(), client))

    def close_unused(self) -> None:
        with self._lock:
            cutoff = time.monotonic() - _MAX_IDLE_SECONDS
            unused = [idle for idle in self._idle if idle.since < cutoff]
            del self._idle[: len(unused)]  # In place, because the finalizer holds this list.
        _close_all(unused)


def _close_all(idle_clients: list[_Idle]) -> None:
    for idle in idle_clients:
        idle.client.close()


def close_unused_connections() -> None:
    for pool in list(_pools):
        pool.close_unused()
