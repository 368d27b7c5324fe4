"""The event loop of a session with an MCP server over HTTP."""

import asyncio
import selectors
import time

_SECONDS_BETWEEN_BUSY_POLLS = 0.005


class _Selector(selectors.DefaultSelector):
    """Polls the sockets only now and then while the loop has work to do.

    The SDK takes a dozen turns of the loop for each call, and each poll hands the GIL to another thread.
    """

    _next_busy_poll = 0.0

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if timeout == 0 and time.monotonic() < self._next_busy_poll:
            return []
        events = super().select(timeout)
        self._next_busy_poll = time.monotonic() + _SECONDS_BETWEEN_BUSY_POLLS
        return events


def new_event_loop() -> asyncio.AbstractEventLoop:
    return asyncio.SelectorEventLoop(_Selector())
