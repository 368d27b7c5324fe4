"""The pool of sandbox workers. An idle worker is kept for the tool version, caller and user that it served."""

import math
import threading
import time
from collections import OrderedDict
from collections.abc import Hashable
from typing import NamedTuple

from executor.core.deadline import Deadline
from executor.limits.fair_slots import FairSlots
from executor.sandbox.builds import Build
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
    caller: str
    holder: Hashable  # It identifies the version and the user.
    timeout_seconds: float
    build: Build | None = None


class PoolBusy(Exception):
    pass


class Pool:
    """Keeps at most three times `size` workers alive. Each `take` is followed by `give_back` or `discard`."""

    def __init__(self, size: int) -> None:
        self.slots = FairSlots(size)
        # Code that calls a tool keeps its own worker meanwhile. If both drew on the same slots, parents could
        # take them all and wait for each other's.
        self.nested_slots = FairSlots(2 * size)
        self.max_alive = self.slots.capacity + self.nested_slots.capacity
        self.lock = threading.Lock()
        self.idle: dict[WorkerKey, list[Worker]] = {}
        self.idle_by_age: OrderedDict[Worker, WorkerKey] = OrderedDict()
        self.slots_of_busy: dict[Worker, FairSlots] = {}
        self.refusing_until: dict[str, float] = {}  # By caller.

    @property
    def busy_count(self) -> int:
        return self.slots.used + self.nested_slots.used

    @property
    def waiting(self) -> int:
        return self.slots.waiting + self.nested_slots.waiting

    def take(
        self,
        worker_key: WorkerKey,
        launcher: Launcher,
        deadline: Deadline,
        *,
        parent_holds_worker: bool,
        waits_for_worker: bool,
    ) -> Worker:
        """Return an idle worker with this key, or start one. Raises PoolBusy if there is no room in time."""
        slots = self.nested_slots if parent_holds_worker else self.slots
        if not slots.try_acquire(worker_key.caller, worker_key.tool):
            # Deeply nested calls can still wait for each other's slots, so they must give up soon.
            self._wait_for_slot(
                slots, worker_key, deadline, briefly=parent_holds_worker or not waits_for_worker
            )
        try:
            worker = self._reuse_or_start(worker_key, launcher)
        except BaseException:
            slots.release(worker_key.caller, worker_key.tool)
            raise
        self.slots_of_busy[worker] = slots
        return worker

    def _wait_for_slot(
        self, slots: FairSlots, worker_key: WorkerKey, deadline: Deadline, *, briefly: bool
    ) -> None:
        """Once a call has given up waiting, its caller's next ones are refused at once, so no queue builds up."""
        caller = worker_key.caller
        if briefly and time.monotonic() < self.refusing_until.get(caller, 0):
            raise PoolBusy
        try:
            slots.acquire(caller, worker_key.tool, Deadline(_WAIT_SECONDS, deadline) if briefly else deadline)
        except TimeoutError:
            if deadline.cancelled:
                raise
            if not deadline.passed:
                now = time.monotonic()
                still_refused = {name: until for name, until in self.refusing_until.items() if until > now}
                self.refusing_until = still_refused | {caller: now + _WAIT_SECONDS}
            raise PoolBusy from None

    def _reuse_or_start(self, worker_key: WorkerKey, launcher: Launcher) -> Worker:
        with self.lock:
            if warm := self.idle.get(worker_key):
                return self._remove_idle(warm[-1])
            must_evict = self.idle_by_age and self.busy_count + len(self.idle_by_age) > self.max_alive
            oldest = self._remove_idle(next(iter(self.idle_by_age))) if must_evict else None
        if oldest:
            oldest.launcher.stop(oldest)
        metrics.count("sandbox_starts")
        return launcher.start(math.ceil(worker_key.timeout_seconds) + _RETIRE_AFTER_SECONDS + 1)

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
            oldest.launcher.stop(oldest)

    def give_back(self, worker_key: WorkerKey, worker: Worker) -> None:
        """Keep the worker for another call, unless it is due to retire."""
        if worker.busy_seconds > _RETIRE_AFTER_SECONDS:
            self.discard(worker_key, worker)
            return
        slots = self.slots_of_busy.pop(worker)
        with self.lock:
            self.idle.setdefault(worker_key, []).append(worker)
            self.idle_by_age[worker] = worker_key
            worker.used_at = time.monotonic()
            slots.release(worker_key.caller, worker_key.tool)

    def discard(self, worker_key: WorkerKey, worker: Worker) -> int | None:
        """Stop the worker, and return its exit code if that is known."""
        try:
            return worker.launcher.stop(worker)
        finally:
            self.slots_of_busy.pop(worker).release(worker_key.caller, worker_key.tool)

    def _remove_idle(self, worker: Worker) -> Worker:
        worker_key = self.idle_by_age.pop(worker)
        self.idle[worker_key].remove(worker)
        if not self.idle[worker_key]:
            del self.idle[worker_key]
        return worker
