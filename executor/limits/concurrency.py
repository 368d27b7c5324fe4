"""Limits and coordinates the calls that run at the same time in one server process."""

import contextlib
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from executor.core.config import config
from executor.core.errors import Failure
from executor.limits.fair_slots import FairSlots
from executor.telemetry import metrics

_BUSY_REQUESTS = 4
_GATHER_SECONDS = 0.00001  # The length hardly matters: any sleep lets the threads that are ready run first.

_thread_slots = FairSlots(config.threads)

# A counter, as a list with one item for each request: append and pop are atomic, so it needs no lock.
requests_in_progress: list[None] = []
draining = threading.Event()  # Set once this process has been told to stop.


def let_other_calls_join() -> None:
    """Pause before a batch on a busy server. Quick work would otherwise end before the next call could share it."""
    if len(requests_in_progress) >= _BUSY_REQUESTS:
        time.sleep(_GATHER_SECONDS)


class Overloaded(Failure):
    """A refusal because too much is running or waiting. Auditors see these counted by caller."""


def overloaded(reason: str, retry_after: int = 1) -> Overloaded:
    """Count a refusal for overload in the metrics, and return the failure to raise."""
    metrics.count("limit_refusals", "overload")
    return Overloaded("unavailable", f"{reason} Try again shortly.", retry_after=retry_after)


class ThreadSlot:
    """While it is entered, counts one thread against the shares of its caller and its tool."""

    __slots__ = ("caller", "tool")

    def __init__(self, caller: str, tool: str) -> None:
        self.caller = caller
        self.tool = tool

    def __enter__(self) -> None:
        if not _thread_slots.try_acquire(self.caller, self.tool):
            raise overloaded(f"Too many of your calls, or too many calls to {self.tool}, are in progress.")

    def __exit__(self, *error: object) -> None:
        _thread_slots.release(self.caller, self.tool)


@contextlib.contextmanager
def nested_thread_slot(caller: str, tool: str, parents_slot: threading.Lock) -> Iterator[None]:
    """A parent only waits for its calls, so it lends its slot to one at a time, and is not stopped halfway."""
    if parents_slot.acquire(blocking=False):
        try:
            yield
        finally:
            parents_slot.release()
    else:
        with ThreadSlot(caller, tool):
            yield


@dataclass
class SharedRun:
    """One run of a cached tool, which identical calls wait for."""

    done: threading.Event = field(default_factory=threading.Event)
    # The result as JSON text, or the failure. None means that each waiting call must run the tool itself.
    outcome: str | Failure | None = None


_shared_runs: dict[str, SharedRun] = {}


@contextlib.contextmanager
def single_flight(key: str) -> Iterator[tuple[SharedRun, bool]]:
    """Yield the run that calls with this cache key share, and whether this call is the one to perform it."""
    own_run = SharedRun()
    shared_run = _shared_runs.setdefault(key, own_run)
    try:
        yield shared_run, shared_run is own_run
    finally:
        if shared_run is own_run:
            del _shared_runs[key]
            own_run.done.set()
