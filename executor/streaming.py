"""A call whose chunks are read as they happen. The pipeline runs on a thread of its own meanwhile."""

import queue
import threading
from collections.abc import Iterator
from typing import Any

from executor.calls import Call, Reply
from executor.catalog import Catalog
from executor.deadline import Deadline
from executor.pipeline import invoke

QUIET: Any = object()  # Nothing has happened for a while.
_END: Any = object()
_QUIET_SECONDS = 0.5


class Stream:
    def __init__(self, catalog: Catalog, call: Call) -> None:
        self.events: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.openings: queue.SimpleQueue[Reply | Exception] = queue.SimpleQueue()
        self.within = call.within = Deadline(float("inf"))
        self.refused = False
        call.on_start, call.on_chunk = self.openings.put, self.events.put
        threading.Thread(target=self._run, args=[catalog, call], name="stream").start()

    def _run(self, catalog: Catalog, call: Call) -> None:
        try:
            reply = invoke(catalog, call)
            if reply.cached and reply.version and reply.version.plan.get("streams") and not reply.failure:
                for chunk in reply.result:
                    self.events.put(chunk)
            self.refused = reply.failure is not None and not reply.ran
            self.openings.put(reply)
        except Exception as error:
            self.openings.put(error)
        finally:
            self.events.put(_END)

    def wait_for_start(self) -> Reply:
        """The reply, which is complete once `chunks` has ended."""
        opening = self.openings.get()
        if isinstance(opening, Exception):
            raise opening
        return opening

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
