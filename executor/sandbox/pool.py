"""Warm workers, each kept for one tool version, caller and user."""

import math
import threading
import time
from collections import OrderedDict
from collections.abc import Hashable
from typing import NamedTuple

from executor.core.deadline import Deadline
from executor.sandbox.launcher import Launcher, Worker
from executor.telemetry import metrics

# The CPU limit counts over a worker's whole life, so it retires before a call could run short.
_RETIRE_AFTER_SECONDS = 60
# A new worker costs about 4 ms and a warm one 2 MB, so only a few are worth keeping for long.
_FEW, _KEEP_FEW_SECONDS, _KEEP_MANY_SECONDS = 16, 60, 5
_WAIT_SECONDS = 2


class WorkerKey(NamedTuple):
    """What a worker is reserved for."""

    tool: str
    holder: Hashable
    timeout_seconds: float


class PoolBusy(Exception):
    pass


class Pool:
    def __init__(self, launcher: Launcher, size: int) -> None:
        self.launcher = launcher
        self.size, self.most_alive = size, size * 3
        self.share = max(1, size * 3 // 4)  # One slow tool leaves room for the others.
        self.lock = threading.Lock()
        self.changed = threading.Condition(self.lock)
        self.idle: dict[WorkerKey, list[Worker]] = {}
        self.by_age: OrderedDict[Worker, WorkerKey] = OrderedDict()
        self.busy: dict[str, int] = {}
        self.busy_total = self.waiting = 0
        self.refusing_until = 0.0

    def take(
        self, worker_key: WorkerKey, deadline: Deadline, *, nested: bool, waits_for_worker: bool
    ) -> Worker:
        """A nested call never waits, since its parent holds a worker. The limit on depth bounds the excess."""
        with self.lock:
            if not nested and self._is_full_for(worker_key.tool):
                self._wait_for_room(worker_key.tool, deadline, waits_for_worker)
            self.busy[worker_key.tool] = self.busy.get(worker_key.tool, 0) + 1
            self.busy_total += 1
            if warm := self.idle.get(worker_key):
                return self._remove(warm[-1])
            crowded = self.by_age and self.busy_total + len(self.by_age) > self.most_alive
            oldest = self._remove(next(iter(self.by_age))) if crowded else None
        try:
            if oldest:
                self.launcher.stop(oldest)
            metrics.count("sandbox_starts")
            return self.launcher.start(math.ceil(worker_key.timeout_seconds) + _RETIRE_AFTER_SECONDS + 1)
        except BaseException:
            self._vacate(worker_key)
            raise

    def _is_full_for(self, tool: str) -> bool:
        return self.busy_total >= self.size or self.busy.get(tool, 0) >= self.share

    def _wait_for_room(self, tool: str, deadline: Deadline, waits_for_worker: bool) -> None:
        """Once a call has waited in vain, those that follow are refused at once for a while, so no queue builds up."""
        now = time.monotonic()
        if now < self.refusing_until and not waits_for_worker:
            raise PoolBusy
        self.waiting += 1
        try:
            while self._is_full_for(tool):
                if not waits_for_worker and time.monotonic() > now + _WAIT_SECONDS:
                    self.refusing_until = time.monotonic() + _WAIT_SECONDS
                    raise PoolBusy
                self.changed.wait(deadline.next_wait())
        except TimeoutError:
            if deadline.cancelled:
                raise
            raise PoolBusy from None
        finally:
            self.waiting -= 1

    def stop_the_unused(self) -> None:
        while True:
            with self.lock:
                oldest = next(iter(self.by_age), None)
                seconds = _KEEP_MANY_SECONDS if len(self.by_age) > _FEW else _KEEP_FEW_SECONDS
                if oldest is None or oldest.used_at > time.monotonic() - seconds:
                    return
                self._remove(oldest)
            self.launcher.stop(oldest)

    def give_back(self, worker_key: WorkerKey, worker: Worker) -> None:
        if (
            worker.busy_seconds > _RETIRE_AFTER_SECONDS
            or self.busy_total + len(self.by_age) > self.most_alive
        ):
            self.discard(worker_key, worker)
        else:
            self._vacate(worker_key, worker)

    def discard(self, worker_key: WorkerKey, worker: Worker) -> int | None:
        try:
            return self.launcher.stop(worker)
        finally:
            self._vacate(worker_key)

    def _vacate(self, worker_key: WorkerKey, keep: Worker | None = None) -> None:
        with self.lock:
            if keep:
                self.idle.setdefault(worker_key, []).append(keep)
                self.by_age[keep], keep.used_at = worker_key, time.monotonic()
            self.busy_total -= 1
            self.busy[worker_key.tool] -= 1
            if not self.busy[worker_key.tool]:
                del self.busy[worker_key.tool]
            if self.waiting:
                self.changed.notify_all()

    def _remove(self, worker: Worker) -> Worker:
        worker_key = self.by_age.pop(worker)
        self.idle[worker_key].remove(worker)
        if not self.idle[worker_key]:
            del self.idle[worker_key]
        return worker
