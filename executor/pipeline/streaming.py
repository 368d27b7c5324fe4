"""Work whose chunks are read as they happen. It runs on a thread of its own meanwhile."""

import queue
import threading
from collections.abc import Callable, Iterator
from typing import Any

from executor.call.state import Call, CallState
from executor.catalog.lookup import Catalog
from executor.core.deadline import Deadline
from executor.pipeline.stages import invoke

QUIET: Any = object()  # Nothing has happened for a while.
_END: Any = object()
_QUIET_SECONDS = 0.5


class Stream:
    def __init__(self) -> None:
        self.events: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.within = Deadline(float("inf"))

    def start(self, work: Callable[[], None]) -> None:
        def run() -> None:
            try:
                work()
            finally:
                self.events.put(_END)

        threading.Thread(target=run, name="stream").start()

    def chunks(self) -> Iterator[Any]:
        while True:
            try:
                event = self.events.get(timeout=_QUIET_SECONDS)
            except queue.Empty:
                event = QUIET
            if event is _END:
                return
            yield event

    def cancel(self) -> None:
        self.within.cancel()


class CallStream(Stream):
    def __init__(self, catalog: Catalog, call: Call) -> None:
        super().__init__()
        self.openings: queue.SimpleQueue[CallState | Exception] = queue.SimpleQueue()
        self.refused = False
        call.within, call.on_start, call.on_chunk = self.within, self.openings.put, self.events.put
        self.start(lambda: self._invoke(catalog, call))

    def _invoke(self, catalog: Catalog, call: Call) -> None:
        try:
            reply = invoke(catalog, call)
        except Exception as error:
            self.openings.put(error)
            return
        if (
            (reply.cached or reply.replay)
            and reply.version
            and reply.version.plan.streams
            and not reply.failure
        ):
            for chunk in reply.result:
                self.events.put(chunk)
        self.refused = reply.failure is not None and not reply.ran
        self.openings.put(reply)

    def wait_for_start(self) -> CallState:
        """The reply, which is complete once `chunks` has ended."""
        opening = self.openings.get()
        if isinstance(opening, Exception):
            raise opening
        return opening
