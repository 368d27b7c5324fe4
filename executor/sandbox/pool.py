"""The pool of sandbox workers. An idle worker is kept for the tool version, caller and user that it served."""

import math
import threading
import time
from collections import OrderedDict
from collections.abc import Hashable
from typing import NamedTuple

from executor.core.deadline import Deadline
from executor.sandbox.launcher import Launcher, Worker
from executor.telemetry import metrics

# The CPU limit counts over a worker's whole life, so a worker retires before a call could run out of it.
_RETIRE_AFTER_SECONDS = 60
# Starting a worker takes about 4 ms and keeping one takes 2 MB, so only a few are worth keeping for long.
_FEW_IDLE_WORKERS = 16
_KEEP_FEW_SECONDS = 60
_KEEP_MANY_SECONDS = 5
_WAIT_SECONDS = 2  # How long a call waits for room in a full pool.


class WorkerKey(NamedTuple):
    """What a worker is reserved for. Two calls share a worker only if their keys are equal."""

    tool: str
    holder: Hashable  # It identifies the version, the caller and the user.
    timeout_seconds: float


class PoolBusy(Exception):
    pass


class Pool:
    """Lends out at most `size` workers at a time. Each `take` must be followed by `give_back` or `discard`."""

    def __init__(self, launcher: Launcher, size: int) -> None:
        self.launcher = launcher
        self.size = size
        self.max_alive = size * 3  # Busy and idle workers together.
        self.max_per_tool = max(1, size * 3 // 4)  # One slow tool leaves room for the others.
        self.lock = threading.Lock()
        self.room_made = threading.Condition(self.lock)
        self.idle: dict[WorkerKey, list[Worker]] = {}
        self.idle_by_age: OrderedDict[Worker, WorkerKey] = OrderedDict()
        self.busy_by_tool: dict[str, int] = {}
        self.busy_count = 0
        self.waiting = 0
        self.refusing_until = 0.0

    def take(
        self, worker_key: WorkerKey, deadline: Deadline, *, nested: bool, waits_for_worker: bool
    ) -> Worker:
        """Return an idle worker with this key, or start one. Raises PoolBusy if there is no room in time.

        A nested call never waits, since its parent holds a worker and the two could deadlock. The limit on the
        depth of calls bounds how far that exceeds `size`.
        """
        with self.lock:
            if not nested and self._is_full_for(worker_key.tool):
                self._wait_for_room(worker_key.tool, deadline, waits_for_worker)
            self.busy_by_tool[worker_key.tool] = self.busy_by_tool.get(worker_key.tool, 0) + 1
            self.busy_count += 1
            if warm := self.idle.get(worker_key):
                return self._remove_idle(warm[-1])
            must_evict = self.idle_by_age and self.busy_count + len(self.idle_by_age) > self.max_alive
            oldest = self._remove_idle(next(iter(self.idle_by_age))) if must_evict else None
        try:
            if oldest:
                self.launcher.stop(oldest)
            metrics.count("sandbox_starts")
            cpu_seconds = math.ceil(worker_key.timeout_seconds) + _RETIRE_AFTER_SECONDS + 1
            return self.launcher.start(cpu_seconds)
        except BaseException:
            self._free_slot(worker_key)
            raise

    def _is_full_for(self, tool: str) -> bool:
        return self.busy_count >= self.size or self.busy_by_tool.get(tool, 0) >= self.max_per_tool

    def _wait_for_room(self, tool: str, deadline: Deadline, waits_for_worker: bool) -> None:
        """Once one call has given up waiting, later ones are refused at once for a while, so no queue builds
        up.
        """
        now = time.monotonic()
        if now < self.refusing_until and not waits_for_worker:
            raise PoolBusy
        self.waiting += 1
        try:
            while self._is_full_for(tool):
                if not waits_for_worker and time.monotonic() > now + _WAIT_SECONDS:
                    self.refusing_until = time.monotonic() + _WAIT_SECONDS
                    raise PoolBusy
                self.room_made.wait(deadline.next_wait())
        except TimeoutError:
            if deadline.cancelled:
                raise
            raise PoolBusy from None
        finally:
            self.waiting -= 1

    def stop_idle_workers(self) -> None:
        """Stop the workers that have been idle for too long."""
        while True:
            with self.lock:
                oldest = next(iter(self.idle_by_age), None)
                seconds = (
                    _KEEP_MANY_SECONDS if len(self.idle_by_age) > _FEW_IDLE_WORKERS else _KEEP_FEW_SECONDS
                )
                if oldest is None or oldest.used_at > time.monotonic() - seconds:
                    return
                self._remove_idle(oldest)
            self.launcher.stop(oldest)

    def give_back(self, worker_key: WorkerKey, worker: Worker) -> None:
        """Keep the worker for another call, unless it is due to retire or too many are alive."""
        if (
            worker.busy_seconds > _RETIRE_AFTER_SECONDS
            or self.busy_count + len(self.idle_by_age) > self.max_alive
        ):
            self.discard(worker_key, worker)
        else:
            self._free_slot(worker_key, worker)

    def discard(self, worker_key: WorkerKey, worker: Worker) -> int | None:
        """Stop the worker, and return its exit code if that is known."""
        try:
            return self.launcher.stop(worker)
        finally:
            self._free_slot(worker_key)

    def _free_slot(self, worker_key: WorkerKey, keep: Worker | None = None) -> None:
        with self.lock:
            if keep:
                self.idle.setdefault(worker_key, []).append(keep)
                self.idle_by_age[keep] = worker_key
                keep.used_at = time.monotonic()
            self.busy_count -= 1
            self.busy_by_tool[worker_key.tool] -= 1
            if not self.busy_by_tool[worker_key.tool]:
                del self.busy_by_tool[worker_key.tool]
            if self.waiting:
                self.room_made.notify_all()

    def _remove_idle(self, worker: Worker) -> Worker:
        worker_key = self.idle_by_age.pop(worker)
        self.idle[worker_key].remove(worker)
        if not self.idle[worker_key]:
            del self.idle[worker_key]
        return worker
