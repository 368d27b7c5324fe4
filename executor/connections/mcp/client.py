"""Blocking requests to one MCP connection, over a session that is kept for the next."""

import asyncio
import atexit
import logging
import queue
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any

from mcp import Client
from mcp.shared.exceptions import ConnectionClosedError
from mcp_types import INVALID_PARAMS, CallToolResult, Tool

from executor.connections.http_transport import too_large_a_reply
from executor.connections.mcp import failures
from executor.connections.mcp.session import Route, Session, Work
from executor.connections.mcp.tracking import TrackedRequest
from executor.connections.open_connection import OpenConnection
from executor.core.config import config
from executor.core.deadline import Deadline
from executor.core.errors import Failure, printable
from executor.core.progress import Progress
from executor.telemetry import tracing

MAX_LISTED_TOOLS = 5000
_MAX_PROGRESS_REPORTS = 10_000
_SHUTDOWN_SECONDS = 3

# The SDK logs what a server sent, which may hold secrets. Each failure goes into its call's record instead.
for _logger in ("mcp.client", "mcp.shared", "client"):
    logging.getLogger(_logger).setLevel(logging.CRITICAL)

_sessions: "weakref.WeakSet[Session]" = weakref.WeakSet()
_Events = queue.SimpleQueue[Progress | asyncio.Task[Any]]


class McpClient:
    """Every method raises Failure, or TimeoutError at the deadline."""

    def __init__(self, connection: OpenConnection, stdio_server: str | None) -> None:
        self._connection = connection
        self._stdio_server = stdio_server
        self._lock = threading.Lock()
        self._session: Session | None = None

    def call_tool(
        self,
        name: str,
        arguments: dict[str, Any],
        deadline: Deadline,
        *,
        writes: bool,
        on_progress: Callable[[Progress], None] | None,
    ) -> CallToolResult:
        events = _Events()
        reports = iter(range(_MAX_PROGRESS_REPORTS))

        async def report(progress: float, total: float | None, message: str | None) -> None:
            if next(reports, None) is not None:
                text = message and printable(self._connection.scrubber.text(message[:20_000]), 1000)
                events.put(Progress.of(progress, total, text))

        with tracing.Span(f"tools/call {name}", tracing.current(), "CLIENT") as span:
            span.set_attributes(
                {"mcp.method.name": "tools/call", "toolcrib.connection": self._connection.name}
            )
            meta: Any = span.trace

            async def call(client: Client) -> CallToolResult:
                callback = report if on_progress else None
                return await client.call_tool(name, arguments, progress_callback=callback, meta=meta)

            result: CallToolResult = self._request(call, deadline, not writes, events, on_progress)
            return result

    def list_tools(self, deadline: Deadline) -> list[Tool]:
        """Follows the server's cursor through every page."""

        async def list_all(client: Client) -> list[Tool]:
            tools: list[Tool] = []
            cursors: set[str] = set()
            size = 0
            cursor = None
            while True:
                page = await client.list_tools(cursor=cursor)
                tools += page.tools
                size += len(page.model_dump_json(exclude_none=True))
                cursor = page.next_cursor
                if size > config.max_upstream_bytes:
                    raise too_large_a_reply()
                if len(tools) > MAX_LISTED_TOOLS or len(cursors) > MAX_LISTED_TOOLS or cursor in cursors:
                    message = (
                        f"The server lists more than {MAX_LISTED_TOOLS:,} tools, or its list never ends."
                    )
                    raise Failure("upstream_error", message, started=True)
                if not cursor:
                    return tools
                cursors.add(cursor)

        listed: list[Tool] = self._request(list_all, deadline, True, _Events())
        return listed

    def describe(self, deadline: Deadline) -> str:
        """Says which server this is, and how it is spoken to."""

        async def describe(client: Client) -> str:
            info = client.server_info
            name = f"{info.name} {info.version}".strip() if info else "The server"
            assert self._session and self._session.route
            return f"{printable(name, 100)} speaks MCP {client.protocol_version} over {self._session.route.value}"

        description: str = self._request(describe, deadline, True, _Events())
        return description

    def close(self) -> None:
        if self._session:
            self._session.retire()

    def _request(
        self,
        work: Work,
        deadline: Deadline,
        resendable: bool,
        events: _Events,
        on_progress: Callable[[Progress], None] | None = None,
    ) -> Any:
        """Tries a second session if the kept one turns out to have ended before it took the request."""
        is_last_try = False
        while True:
            deadline.remaining()
            session, tracked = self._reserve_session(), TrackedRequest(resendable)
            session.submit(work, tracked, events.put)
            task = self._wait(session, tracked, events, deadline, on_progress)
            error = ConnectionClosedError(0, "") if task.cancelled() else task.exception()
            if error is None:
                return task.result()
            was_not_taken = tracked.session_was_lost or (
                isinstance(error, ConnectionClosedError) and not tracked.failure and not tracked.abandon()
            )
            if was_not_taken or _may_be_another_server(tracked, error):
                session.retire()
            if is_last_try or not was_not_taken:
                raise failures.of_request(self._connection, error, tracked, session.stdio)
            is_last_try = True

    def _wait(
        self,
        session: Session,
        tracked: TrackedRequest,
        events: _Events,
        deadline: Deadline,
        on_progress: Callable[[Progress], None] | None,
    ) -> asyncio.Task[Any]:
        try:
            while True:
                try:
                    event = events.get(timeout=deadline.next_wait())
                except queue.Empty:
                    continue
                if not isinstance(event, Progress):
                    return event
                assert on_progress
                on_progress(event)
        except TimeoutError:
            was_sent = tracked.abandon()
            session.cancel(tracked, has_timed_out=not deadline.cancelled)
            if was_sent or deadline.cancelled:
                raise
            raise self._connection.unreachable("The server was not ready for the request in time.") from None

    def _reserve_session(self) -> Session:
        with self._lock:
            while self._session is None or not self._session.reserve():
                self._session = Session(self._connection, self._stdio_server, self._routes())
                _sessions.add(self._session)
            return self._session

    def _routes(self) -> list[Route]:
        if not self._stdio_server:
            return [Route.STREAMABLE_HTTP, Route.SSE]
        if self._session and self._session.route is Route.STDIO_WITH_HANDSHAKE:
            return [Route.STDIO_WITH_HANDSHAKE]
        return [Route.STDIO, Route.STDIO_WITH_HANDSHAKE]


def _may_be_another_server(tracked: TrackedRequest, error: BaseException) -> bool:
    """A server that was replaced may speak another revision, which only a new session would find out."""
    is_refused = tracked.refusal is not None and tracked.refusal.status in (400, 404, 405)
    return is_refused and getattr(error, "code", None) != INVALID_PARAMS


@atexit.register
def close_all_sessions() -> None:
    """Gives each server a moment to end by itself. A stdio server that does not is killed by its watchdog."""
    sessions = list(_sessions)
    for session in sessions:
        session.retire()
    until = time.monotonic() + _SHUTDOWN_SECONDS
    for session in sessions:
        session.thread.join(until - time.monotonic())
