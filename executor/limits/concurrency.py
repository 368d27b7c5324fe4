"""Many calls at once, within one server process."""

import contextlib
import threading
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from executor.core.config import config
from executor.core.errors import Failure
from executor.telemetry import metrics

_lock = threading.Lock()
_in_progress: Counter[str] = Counter()


requests: list[None] = []  # One item for each that is in progress; a list changes without a lock.
draining = threading.Event()  # This process has been told to stop.


def overloaded(what: str) -> Failure:
    metrics.count("limit_refusals", "overload")
    return Failure("unavailable", f"{what} Try again shortly.", retry_after=1)


@contextlib.contextmanager
def share_of_threads(tool: str) -> Iterator[None]:
    """A slow tool may hold three quarters of the threads, so that the others still get one."""
    with _lock:
        if _in_progress[tool] >= max(1, config.threads * 3 // 4):
            raise overloaded(f"Too many calls to {tool} are in progress.")
        _in_progress[tool] += 1
    try:
        yield
    finally:
        with _lock:
            _in_progress[tool] -= 1


@dataclass
class Flight:
    """One run of a cached tool, which identical calls wait for."""

    landed: threading.Event = field(default_factory=threading.Event)
    outcome: str | Failure | None = None  # The result's text. None if the others must run for themselves.


_flights: dict[str, Flight] = {}


@contextlib.contextmanager
def flight_for(key: str) -> Iterator[tuple[Flight, bool]]:
    """The flight, and whether this call is the one to make it."""
    mine = Flight()
    flight = _flights.setdefault(key, mine)
    try:
        yield flight, flight is mine
    finally:
        if flight is mine:
            del _flights[key]
            mine.landed.set()
