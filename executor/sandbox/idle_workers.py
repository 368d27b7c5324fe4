"""The workers that wait for another call like their last one, and the choice of which to keep."""

import itertools
import mmap
import threading
import time
from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass
from pathlib import Path

from executor.sandbox.launcher import Worker

# With many tools and users most workers are never called again, so few are kept after a first call.
_MAX_AFTER_FIRST_CALL = 8
_REMEMBERED_KEYS = 1024
_EVICTION_CANDIDATES = 8  # Of this many that have waited longest, the least used goes first.
_FEW_IDLE_WORKERS = 16
_KEEP_FEW_SECONDS = 60
_KEEP_MANY_SECONDS = 5


@dataclass(slots=True)
class _Idle:
    key: Hashable
    size: int
    is_measured: bool = False


class IdleWorkers:
    """Its methods return the workers that are no longer kept, which the caller must stop."""

    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self.lock = threading.Lock()
        self.by_key: dict[Hashable, list[Worker]] = {}
        self.by_age: dict[Worker, _Idle] = {}
        self.after_first_call: dict[Worker, None] = {}
        self.calls_by_key: OrderedDict[Hashable, int] = OrderedDict()
        self.bytes = 0

    def __len__(self) -> int:
        return len(self.by_age)

    def take(self, key: Hashable) -> Worker | None:
        """Count a call with this key, and return the worker that served one last."""
        with self.lock:
            self.calls_by_key[key] = self.calls_by_key.pop(key, 0) + 1
            if len(self.calls_by_key) > _REMEMBERED_KEYS:
                self.calls_by_key.popitem(last=False)
            warm = self.by_key.get(key)
            return self._remove(warm[-1]) if warm else None

    def keep(self, key: Hashable, worker: Worker) -> list[Worker]:
        evicted = []
        with self.lock:
            worker.used_at = time.monotonic()
            self.by_key.setdefault(key, []).append(worker)
            self.by_age[worker] = _Idle(key, worker.size)
            self.bytes += worker.size
            if self.calls_by_key.get(key, 0) < 2:
                self.after_first_call[worker] = None
                if len(self.after_first_call) > _MAX_AFTER_FIRST_CALL:
                    evicted.append(self._remove(next(iter(self.after_first_call))))
            while self.bytes > self.max_bytes:
                evicted.append(self._remove_least_used())
        return evicted

    def reduce_to(self, count: int) -> list[Worker]:
        with self.lock:
            return [self._remove_least_used() for _ in range(len(self.by_age) - max(count, 0))]

    def expire(self) -> list[Worker]:
        """Give up the workers that have waited too long, and those whose memory has outgrown the limit."""
        self._measure()
        expired = []
        with self.lock:
            for worker in list(self.by_age):
                seconds = _KEEP_MANY_SECONDS if len(self.by_age) > _FEW_IDLE_WORKERS else _KEEP_FEW_SECONDS
                if worker.size > self.max_bytes or worker.used_at < time.monotonic() - seconds:
                    expired.append(self._remove(worker))
            while self.bytes > self.max_bytes:
                expired.append(self._remove_least_used())
        return expired

    def _measure(self) -> None:
        """Reading the sizes is left to the background, so that no call waits for it."""
        with self.lock:
            unmeasured = [(worker, idle) for worker, idle in self.by_age.items() if not idle.is_measured]
        for worker, idle in unmeasured:
            worker.size = max(worker.size, _own_bytes(worker.process_id))
            with self.lock:
                if self.by_age.get(worker) is idle:
                    self.bytes += worker.size - idle.size
                    idle.size, idle.is_measured = worker.size, True

    def _remove_least_used(self) -> Worker:
        oldest = itertools.islice(self.by_age, _EVICTION_CANDIDATES)
        return self._remove(min(oldest, key=lambda worker: self.calls_by_key.get(self.by_age[worker].key, 0)))

    def _remove(self, worker: Worker) -> Worker:
        idle = self.by_age.pop(worker)
        self.bytes -= idle.size
        self.after_first_call.pop(worker, None)
        self.by_key[idle.key].remove(worker)
        if not self.by_key[idle.key]:
            del self.by_key[idle.key]
        return worker


def _own_bytes(process_id: int) -> int:
    """Estimate the memory that a worker does not share with its template, or return 0 without /proc.

    The exact figure is closed to other processes. Each page of its own has cost the worker a page fault, unless it is
    part of a huge page, and then the worker is that much larger than its template.
    """
    try:
        parent_id, faults, resident = _statistics(process_id)
        growth = resident - _statistics(parent_id)[2]
    except OSError:
        return 0
    return max(min(faults, resident), growth) * mmap.PAGESIZE


def _statistics(process_id: int) -> tuple[int, int, int]:
    """Return a process's parent, its minor page faults and its resident pages."""
    fields = Path(f"/proc/{process_id}/stat").read_bytes().rpartition(b")")[2].split()
    return int(fields[1]), int(fields[7]), int(fields[21])
