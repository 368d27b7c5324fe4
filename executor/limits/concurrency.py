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


requests_in_progress: list[None] = []  # One item for each that is in progress; a list changes without a lock.
draining = threading.Event()  # This process has been told to stop.


def overloaded(what: str) -> Failure:
    metrics.count("limit_refusals", "overload")
    return Failure("unavailable", f"{what} Try again shortly.", retry_after=1)


@contextlib.contextmanager
def limit_tool_concurrency(tool: str) -> Iterator[None]:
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
class SharedRun:
    """One run of a cached tool, which identical calls wait for."""

    done: threading.Event = field(default_factory=threading.Event)
    outcome: str | Failure | None = None  # The result's text. None if the others must run for themselves.


_shared_runs: dict[str, SharedRun] = {}


@contextlib.contextmanager
def single_flight(key: str) -> Iterator[tuple[SharedRun, bool]]:
    """The flight, and whether this call is the one to make it."""
    mine = SharedRun()
    shared_run = _shared_runs.setdefault(key, mine)
    try:
        yield shared_run, shared_run is mine
    finally:
        if shared_run is mine:
            del _shared_runs[key]
            mine.done.set()
