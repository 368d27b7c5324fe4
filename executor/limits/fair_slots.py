"""A fixed number of slots, such as threads or workers, shared among callers and tools."""

import threading
from dataclasses import dataclass, field
from typing import TypeVar

from executor.core.deadline import Deadline

Key = TypeVar("Key")

# Whoever holds this many times as many slots as are free gets no more. Alone, one caller's calls to one tool
# thus take at most three quarters of the slots, and one caller or one tool at most seven eighths.
_PAIR_FACTOR = 3
_CALLER_OR_TOOL_FACTOR = 7


@dataclass(eq=False)
class _Waiter:
    caller: str
    tool: str
    admitted: threading.Event = field(default_factory=threading.Event)


class FairSlots:
    """A running call cannot be made to give its slot up, so some are always held back from the busiest users.

    The limit follows the number of free slots. Several busy callers thus end up with equal shares, and still
    leave room for a newcomer.
    """

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.used = 0
        self._lock = threading.Lock()
        self._by_caller: dict[str, int] = {}
        self._by_tool: dict[str, int] = {}
        self._by_pair: dict[tuple[str, str], int] = {}
        self._waiters: list[_Waiter] = []

    @property
    def waiting(self) -> int:
        return len(self._waiters)

    def held_by(self, caller: str) -> int:
        return self._by_caller.get(caller, 0)

    def try_acquire(self, caller: str, tool: str) -> bool:
        with self._lock:
            return self._take(caller, tool)

    def acquire(self, caller: str, tool: str, deadline: Deadline) -> None:
        """Waits for a slot. Raises TimeoutError at the deadline, and then holds none."""
        waiter = _Waiter(caller, tool)
        with self._lock:
            if self._take(caller, tool):
                return
            self._waiters.append(waiter)
        try:
            while not waiter.admitted.wait(deadline.next_wait()):
                pass
        except TimeoutError:
            with self._lock:
                if not waiter.admitted.is_set():
                    self._waiters.remove(waiter)
                    raise

    def release(self, caller: str, tool: str) -> None:
        with self._lock:
            self.used -= 1
            _decrement(self._by_caller, caller)
            _decrement(self._by_tool, tool)
            _decrement(self._by_pair, (caller, tool))
            if self._waiters:
                self._admit_waiters()

    def _admit_waiters(self) -> None:
        """Takes slots on behalf of those who wait, oldest first, so that only the threads that got one wake up."""
        still_waiting = []
        for waiter in self._waiters:
            if self._take(waiter.caller, waiter.tool):
                waiter.admitted.set()
            else:
                still_waiting.append(waiter)
        self._waiters = still_waiting

    def _take(self, caller: str, tool: str) -> bool:
        free = self.capacity - self.used
        of_caller = self._by_caller.get(caller, 0)
        of_tool = self._by_tool.get(tool, 0)
        of_pair = self._by_pair.get((caller, tool), 0)
        most = _CALLER_OR_TOOL_FACTOR * free
        if of_pair >= _PAIR_FACTOR * free or of_caller >= most or of_tool >= most:
            return False
        self.used += 1
        self._by_caller[caller] = of_caller + 1
        self._by_tool[tool] = of_tool + 1
        self._by_pair[caller, tool] = of_pair + 1
        return True


def _decrement(counts: dict[Key, int], key: Key) -> None:
    """Removes a count that reaches zero, so that callers and tools that come and go leave nothing behind."""
    if counts[key] > 1:
        counts[key] -= 1
    else:
        del counts[key]
