"""The time by which a call must end. A sandbox worker imports this, so it must not need Django."""

import time

SHUTDOWN = "The server was shut down"


class Deadline:
    """A time limit that can also be cancelled. It never outlasts its parent, and is cancelled with it."""

    __slots__ = ("_cancel_reason", "expires_at", "parent")
    _cancel_all_reason = ""

    def __init__(self, seconds: float, parent: "Deadline | None" = None) -> None:
        self.expires_at: float = min(
            time.monotonic() + seconds, parent.expires_at if parent else float("inf")
        )
        self.parent = parent
        self._cancel_reason = ""

    def cancel(self, reason: str = "The client left") -> None:
        self._cancel_reason = reason

    @classmethod
    def cancel_all(cls) -> None:
        """Cancel every deadline of this process, including those that are created later."""
        cls._cancel_all_reason = SHUTDOWN

    @property
    def cancelled(self) -> str:
        """The reason why it was cancelled, or an empty string if it was not."""
        return self._cancel_reason or (self.parent.cancelled if self.parent else self._cancel_all_reason)

    @property
    def passed(self) -> bool:
        return time.monotonic() >= self.expires_at or bool(self.cancelled)

    def remaining(self) -> float:
        """Return the seconds that are left. Raises TimeoutError if none are, or if it was cancelled."""
        seconds = self.expires_at - time.monotonic()
        if seconds <= 0 or self.cancelled:
            raise TimeoutError
        return seconds

    def next_wait(self) -> float:
        """Return how long to block before checking again, so that a cancellation is noticed soon."""
        return min(self.remaining(), 0.2)

    def sleep(self, seconds: float) -> None:
        """Raises TimeoutError if the deadline passes or is cancelled during the sleep."""
        until = time.monotonic() + seconds
        while (left := until - time.monotonic()) > 0:
            time.sleep(min(left, self.next_wait()))
