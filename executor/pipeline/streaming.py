"""Work whose chunks are read as they happen. It runs on a thread of its own meanwhile."""

import queue
import threading
from collections.abc import Callable, Iterator
from typing import Any

from executor.call.request import Call
from executor.call.state import CallState
from executor.catalog.lookup import Catalog
from executor.core.deadline import Deadline
from executor.core.progress import Progress
from executor.pipeline.redaction import caller_redactor
from executor.pipeline.stages import process
from executor.redaction.chunks import ChunkBuffer

QUIET: Any = object()  # This stands in for a chunk when there has been none for a while.
_END: Any = object()
_QUIET_SECONDS = 0.5


class Stream:
    def __init__(self) -> None:
        self.events: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.within = Deadline(float("inf"))  # The work runs under this, so that it can be cancelled.

    def start(self, work: Callable[[], None]) -> None:
        def run() -> None:
            try:
                work()
            finally:
                self.events.put(_END)

        threading.Thread(target=run, name="stream").start()

    def chunks(self) -> Iterator[Any]:
        """Yields each chunk until the work ends. QUIET lets the reader check that its client is still there."""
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
    """One call, which starts at once. A `Progress` among its chunks is no part of its result."""

    def __init__(self, catalog: Catalog, call: Call) -> None:
        super().__init__()
        self.refused = False
        self._state = CallState(call)
        self._started_or_ended = threading.Event()
        self._error: Exception | None = None
        call.within = self.within
        self._buffer: ChunkBuffer | None = None
        call.on_start = self._note_start
        call.on_chunk = self._send_chunk
        call.on_progress = self._send_progress
        self.start(lambda: self._process(catalog))

    def _note_start(self) -> None:
        if redactor := caller_redactor(self._state):
            self._buffer = ChunkBuffer(redactor)
        self._started_or_ended.set()

    def _send_chunk(self, chunk: Any) -> None:
        for ready in self._buffer.add(chunk) if self._buffer else [chunk]:
            self.events.put(ready)

    def _send_progress(self, progress: Progress) -> None:
        if progress.message and (redactor := caller_redactor(self._state)):
            progress = progress._replace(message=redactor.related(progress.message))
        self.events.put(progress)

    def _process(self, catalog: Catalog) -> None:
        state, outcome = self._state, self._state.outcome
        try:
            process(catalog, state)
        except Exception as error:
            if not state.effects.started:
                self._error = error
        else:
            for chunk in self._buffer.flush() if self._buffer else ():
                self.events.put(chunk)
            version = state.resolution.version
            # A stored result of a streaming tool is the list of its chunks.
            if (
                (outcome.cached or outcome.replay)
                and not outcome.failure
                and version
                and version.plan.streams
            ):
                for chunk in outcome.result:
                    self.events.put(chunk)
            self.refused = outcome.failure is not None and not state.effects.started
        finally:
            self._started_or_ended.set()

    def wait_for_start(self) -> CallState:
        """Waits until the tool starts or the call ends. The state is complete once `chunks` has ended."""
        self._started_or_ended.wait()
        if self._error:
            raise self._error
        return self._state
