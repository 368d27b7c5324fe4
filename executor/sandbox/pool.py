"""The pool of sandbox workers. An idle worker is kept for calls like its last one: see `WorkerKey`."""

import math
import time
from collections.abc import Hashable
from typing import NamedTuple

from executor.core.deadline import Deadline
from executor.limits.fair_slots import FairSlots
from executor.sandbox.builds import Build
from executor.sandbox.idle_workers import IdleWorkers
from executor.sandbox.launcher import Launcher, Worker
from executor.telemetry import metrics

# The CPU limit counts over a worker's whole life, so a worker retires before a call could run out of it.
_RETIRE_AFTER_SECONDS = 60
_WAIT_SECONDS = 2  # How long a call waits for room in a full pool.


class WorkerKey(NamedTuple):
    """Whom a worker serves. Two calls share a worker only if their keys have the same `reservation`."""

    tool: str
    caller: str
    holder: Hashable  # It identifies the version and the user.
    timeout_seconds: float
    build: Build | None = None
    is_shared: bool = False  # The worker may serve other callers too.

    @property
    def reservation(self) -> Hashable:
        return (self.tool, self.holder, self.timeout_seconds, self.build) if self.is_shared else self


class PoolBusy(Exception):
    pass


class Pool:
    """Keeps at most three times `size` workers alive. Each `take` is followed by `give_back` or `discard`."""

    def __init__(self, size: int, idle_bytes: int) -> None:
        self.slots = FairSlots(size)
        # Code that calls a tool keeps its own worker meanwhile. If both drew on the same slots, parents could
        # take them all and wait for each other's.
        self.nested_slots = FairSlots(2 * size)
        self.max_alive = self.slots.capacity + self.nested_slots.capacity
        self.idle = IdleWorkers(idle_bytes)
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
        if warm := self.idle.take(worker_key.reservation):
            return warm
        _stop_all(self.idle.reduce_to(self.max_alive - self.busy_count))
        metrics.count("sandbox_starts")
        return launcher.start(math.ceil(worker_key.timeout_seconds) + _RETIRE_AFTER_SECONDS + 1)

    def stop_idle_workers(self) -> None:
        """Stop the workers that have been idle for too long, or take too much memory."""
        _stop_all(self.idle.expire())

    def give_back(self, worker_key: WorkerKey, worker: Worker) -> None:
        """Keep the worker for another call, unless it is due to retire or others are worth more."""
        if worker.busy_seconds > _RETIRE_AFTER_SECONDS:
            self.discard(worker_key, worker)
            return
        slots = self.slots_of_busy.pop(worker)
        evicted = self.idle.keep(worker_key.reservation, worker)
        slots.release(worker_key.caller, worker_key.tool)
        _stop_all(evicted)

    def discard(self, worker_key: WorkerKey, worker: Worker) -> int | None:
        """Stop the worker, and return its exit code if that is known."""
        try:
            return worker.launcher.stop(worker)
        finally:
            self.slots_of_busy.pop(worker).release(worker_key.caller, worker_key.tool)


def _stop_all(workers: list[Worker]) -> None:
    for worker in workers:
        worker.launcher.stop(worker)
