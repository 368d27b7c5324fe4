"""Warm workers, each kept for one tool version, caller and user."""

import math
import threading
import time
from collections import Counter, OrderedDict
from collections.abc import Hashable
from typing import NamedTuple

from executor.sandbox.launcher import Launcher, Worker

# The CPU limit counts over a worker's whole life, so it retires before a call could run short.
_RETIRE_AFTER_SECONDS = 60


class Berth(NamedTuple):
    """What a worker is reserved for."""

    tool: str
    holder: Hashable
    timeout_seconds: float


class PoolBusy(Exception):
    pass


class Pool:
    def __init__(self, launcher: Launcher, size: int) -> None:
        self.launcher = launcher
        self.size = size
        self.share = max(1, size * 3 // 4)  # One slow tool leaves room for the others.
        self.changed = threading.Condition(threading.Lock())
        self.idle: dict[Berth, list[Worker]] = {}
        self.by_age: OrderedDict[Worker, Berth] = OrderedDict()
        self.busy: Counter[str] = Counter()
        self.busy_total = 0

    def take(self, berth: Berth, wait_until: float, *, nested: bool) -> Worker:
        """A nested call never waits, since its parent holds a worker. The limit on depth bounds the excess."""
        with self.changed:
            while not nested and (self.busy_total >= self.size or self.busy[berth.tool] >= self.share):
                if not self.changed.wait(wait_until - time.monotonic()):
                    raise PoolBusy
            self.busy[berth.tool] += 1
            self.busy_total += 1
            if warm := self.idle.get(berth):
                return self._remove(warm[-1])
            crowded = self.by_age and self.busy_total + len(self.by_age) > self.size
            oldest = self._remove(next(iter(self.by_age))) if crowded else None
        try:
            if oldest:
                self.launcher.stop(oldest)
            return self.launcher.start(math.ceil(berth.timeout_seconds) + _RETIRE_AFTER_SECONDS + 1)
        except BaseException:
            self._vacate(berth)
            raise

    def give_back(self, berth: Berth, worker: Worker) -> None:
        if worker.busy_seconds > _RETIRE_AFTER_SECONDS or self.busy_total + len(self.by_age) > self.size:
            self.discard(berth, worker)
        else:
            self._vacate(berth, worker)

    def discard(self, berth: Berth, worker: Worker) -> int | None:
        try:
            return self.launcher.stop(worker)
        finally:
            self._vacate(berth)

    def _vacate(self, berth: Berth, keep: Worker | None = None) -> None:
        with self.changed:
            if keep:
                self.idle.setdefault(berth, []).append(keep)
                self.by_age[keep] = berth
            self.busy_total -= 1
            self.busy[berth.tool] -= 1
            if not self.busy[berth.tool]:
                del self.busy[berth.tool]
            self.changed.notify_all()

    def _remove(self, worker: Worker) -> Worker:
        berth = self.by_age.pop(worker)
        self.idle[berth].remove(worker)
        if not self.idle[berth]:
            del self.idle[berth]
        return worker
