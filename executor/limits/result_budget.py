"""Bounds the results that one request holds at a time, however many calls it makes."""

import threading

from executor.core.config import config
from executor.core.errors import Failure


def max_total_bytes() -> int:
    """The total is never below the limit on one result, so a call by itself always fits."""
    return max(config.max_total_result_bytes, config.max_result_bytes)


class ResultBudget:
    """Counts bytes of JSON. All the calls of one request share it, at any depth and from several threads."""

    __slots__ = ("_held_bytes", "_lock", "is_spent")

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._held_bytes = 0
        # A result did not fit. No call starts after that, since its result might be lost as well.
        self.is_spent = False

    def take(self, size: int) -> bool:
        """Counts a result, and returns True, if it fits."""
        with self._lock:
            if self._held_bytes + size > max_total_bytes():
                self.is_spent = True
                return False
            self._held_bytes += size
            return True

    def give_back(self, size: int) -> None:
        """Stops counting results that are no longer held."""
        with self._lock:
            self._held_bytes -= size


def not_run() -> Failure:
    return Failure("too_large", f"Not run, because {_over_the_total()}. Make this call in another request.")


def result_dropped(*, replayed: bool) -> Failure:
    ran = "The tool ran when this call was first sent" if replayed else "The tool ran and succeeded"
    message = (
        f"{ran}, but its result is left out, because {_over_the_total()}. Whatever it changed stays changed."
    )
    return Failure("resource_limit", message, fault="caller", started=True)


def _over_the_total() -> str:
    return f"the results of this request come to more than {max_total_bytes():,} bytes"
