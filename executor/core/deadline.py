"""When a call must be over. A sandbox worker imports this."""

import time

SHUTDOWN = "The server was shut down"


class Deadline:
    """A nested call's deadline never outlasts its parent's, and is cancelled with it."""

    __slots__ = ("_cancelled", "expires_at", "parent")
    _all_cancelled = ""

    def __init__(self, seconds: float, parent: "Deadline | None" = None) -> None:
        self.expires_at: float = min(
            time.monotonic() + seconds, parent.expires_at if parent else float("inf")
        )
        self.parent = parent
        self._cancelled = ""

    def cancel(self, reason: str = "The client left") -> None:
        self._cancelled = reason

    @classmethod
    def cancel_all(cls) -> None:
        cls._all_cancelled = SHUTDOWN

    @property
    def cancelled(self) -> str:
        """Why, if it has been."""
        return self._cancelled or (self.parent.cancelled if self.parent else self._all_cancelled)

    @property
    def passed(self) -> bool:
        return time.monotonic() >= self.expires_at or bool(self.cancelled)

    def remaining(self) -> float:
        """Raises TimeoutError rather than return nothing."""
        seconds = self.expires_at - time.monotonic()
        if seconds <= 0 or self.cancelled:
            raise TimeoutError
        return seconds

    def next_wait(self) -> float:
        """How long to wait at one go, so that a cancellation is noticed soon."""
        return min(self.remaining(), 0.2)

    def sleep(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        while (left := until - time.monotonic()) > 0:
            time.sleep(min(left, self.next_wait()))
