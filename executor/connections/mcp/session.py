"""One session with an MCP server. It has a thread and an event loop of its own, so that it can hold up no other."""

import asyncio
import contextlib
import enum
import threading
import time
from collections.abc import Awaitable, Callable, Sequence
from importlib.metadata import version
from typing import Any

from mcp import Client, MCPError
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, RequestTimeoutError
from mcp_types import INVALID_REQUEST, ErrorData, Implementation, InputRequest

from executor.connections.mcp import failures, http_transport
from executor.connections.mcp.event_loop import new_event_loop
from executor.connections.mcp.servers_file import BadServersFile, find_server
from executor.connections.mcp.stdio_transport import StdioTransport
from executor.connections.mcp.tracking import TrackedRequest, current_request
from executor.connections.open_connection import OpenConnection
from executor.core.config import config
from executor.core.errors import Failure

_CLIENT_INFO = Implementation(name="toolcrib", version=version("toolcrib"))
_START_SECONDS = 60  # A command such as npx may first download the server.
_RESTART_DELAY_SECONDS = 1
_CANCELLATION_SECONDS = 2
_PING_SECONDS = 10

Work = Callable[[Client], Awaitable[Any]]


class Route(enum.Enum):
    """A way to speak to a server."""

    STREAMABLE_HTTP = "Streamable HTTP"
    SSE = "SSE"
    STDIO = "stdio"
    # Servers made with early SDKs crash on the question of which revisions they speak.
    STDIO_WITH_HANDSHAKE = "stdio, with the handshake"


class Session:
    """Connects at once, by the first of `routes` that works. It ends when it is idle, or retired and unused."""

    def __init__(self, connection: OpenConnection, stdio_server: str | None, routes: Sequence[Route]) -> None:
        self.connection = connection
        self.route: Route | None = None
        self.stdio: StdioTransport | None = None
        self._stdio_server = stdio_server
        self._routes = routes
        self._client: Client | None = None
        self._start_failure: Failure | None = None
        self._health_check: asyncio.Task[None] | None = None
        self._has_started = asyncio.Event()
        self._may_be_unused = asyncio.Event()
        # Only a poll shows that a stdio server has ended, and a write must not be sent to one that has.
        self._loop = asyncio.new_event_loop() if stdio_server else new_event_loop()

        self._lock = threading.Lock()  # This guards the three fields below.
        self._requests = 0
        self._used_at = time.monotonic()
        self._is_retired = False
        self.thread = threading.Thread(target=self._run_loop, name=f"mcp {connection.name}", daemon=True)
        self.thread.start()

    def reserve(self) -> bool:
        """Keeps the session open for one `submit`. Returns False if it takes no more requests."""
        with self._lock:
            self._requests += not self._is_retired
            return not self._is_retired

    def retire(self) -> None:
        """Takes no more requests, and ends once those in progress have."""
        with self._lock:
            self._is_retired = True
        self._call_soon(self._may_be_unused.set)

    def submit(
        self, work: Work, tracked: TrackedRequest, on_done: Callable[[asyncio.Task[Any]], None]
    ) -> None:
        def start() -> None:
            task = self._loop.create_task(self._perform(work, tracked))
            tracked.stop = task.cancel
            task.add_done_callback(self._release)
            task.add_done_callback(on_done)

        self._call_soon(start)

    def cancel(self, tracked: TrackedRequest, *, has_timed_out: bool) -> None:
        """Cancels the request's task, upon which the SDK tells the server."""

        def cancel() -> None:
            tracked.stop()
            self._loop.call_later(_CANCELLATION_SECONDS, tracked.close_sockets)
            if has_timed_out and self._client and not self._health_check:
                self._health_check = self._loop.create_task(self._retire_if_silent(self._client))

        self._call_soon(cancel)

    def _call_soon(self, callback: Callable[[], None]) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has closed, so nothing is left to do.
            self._loop.call_soon_threadsafe(callback)

    async def _perform(self, work: Work, tracked: TrackedRequest) -> Any:
        current_request.set(tracked)
        await self._has_started.wait()
        if self._start_failure:
            raise self._start_failure.copy()
        if self._client is None:
            raise ConnectionClosedError(0, "The session has ended.")
        return await work(self._client)

    def _release(self, task: asyncio.Task[Any]) -> None:
        if not task.cancelled():
            task.exception()  # Otherwise asyncio logs the error of a request that was abandoned.
        with self._lock:
            self._requests -= 1
            self._used_at = time.monotonic()
        if self._is_retired:
            self._may_be_unused.set()

    def _run_loop(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._live())

    async def _live(self) -> None:
        for route in self._routes:
            handshake = TrackedRequest(resendable=True)
            current_request.set(handshake)
            try:
                await self._connect_and_serve(route)
            except Exception as error:
                if self.route is None:  # The first route's failure says most about what is wrong.
                    failure = failures.of_start(self.connection, error, handshake, self.stdio)
                    self._start_failure = self._start_failure or failure
                    if self._may_try_another_route(handshake, error):
                        continue
            break
        self._client = None
        self._has_started.set()
        if self._start_failure and self.stdio:  # Calls share this failure, and do not each start a process.
            await asyncio.sleep(_RESTART_DELAY_SECONDS)
        self.retire()
        await self._wait_until_unused()

    def _may_try_another_route(self, handshake: TrackedRequest, error: Exception) -> bool:
        if self.stdio:
            return not isinstance(error, Failure)
        return bool(handshake.refusal and handshake.refusal.status in (400, 404, 405))

    async def _connect_and_serve(self, route: Route) -> None:
        async with contextlib.AsyncExitStack() as stack:
            client = Client(
                await self._transport(route, stack),
                mode="auto" if route in (Route.STREAMABLE_HTTP, Route.STDIO) else "legacy",
                client_info=_CLIENT_INFO,
                validate_tool_results=False,  # Toolcrib checks them against the published schema.
                cache=None,
            )
            async with asyncio.timeout(_START_SECONDS):
                await stack.enter_async_context(client)
            # Giving the client callbacks instead would tell the server that these requests are supported.
            client.session.dispatch_input_request = _refuse_input_request  # type: ignore[method-assign]
            self._client, self.route, self._start_failure = client, route, None
            self._has_started.set()
            await self._wait_until_unused()

    async def _transport(self, route: Route, stack: contextlib.AsyncExitStack) -> Any:
        connection, limit = self.connection, config.max_upstream_bytes
        if route is Route.STREAMABLE_HTTP:
            client = await stack.enter_async_context(http_transport.client_for(connection))
            return streamable_http_client(
                connection.url, http_client=client, max_sse_event_size=limit, keep_open_on_network_error=True
            )
        if route is Route.SSE:
            return sse_client(
                connection.url,
                httpx_client_factory=lambda *_, **__: http_transport.client_for(
                    connection, self._retire_if_started
                ),
                max_sse_event_size=limit,
            )
        assert self._stdio_server
        try:
            server = find_server(self._stdio_server)
        except BadServersFile as problem:
            raise connection.unreachable(str(problem)) from None
        for secret in server.secrets:
            connection.mask_too(secret)
        self.stdio = StdioTransport(connection, server, on_end=self._retire_if_started)
        return self.stdio.streams()

    def _retire_if_started(self) -> None:
        if self.route:
            self.retire()

    async def _wait_until_unused(self) -> None:
        while True:
            self._may_be_unused.clear()
            with self._lock:
                seconds_left = config.mcp_idle_seconds
                if not self._requests:
                    seconds_left -= int(time.monotonic() - self._used_at)
                    if self._is_retired or seconds_left <= 0:
                        self._is_retired = True
                        return
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._may_be_unused.wait(), seconds_left)

    async def _retire_if_silent(self, client: Client) -> None:
        """A server that hangs would otherwise keep its session for as long as calls keep coming."""
        current_request.set(TrackedRequest(resendable=True))
        try:
            async with asyncio.timeout(_PING_SECONDS):
                if client.session.discover_result:
                    await client.session.send_discover(client.protocol_version)
                else:
                    await client.session.send_ping()
        except (TimeoutError, RequestTimeoutError, ConnectionClosedError):
            self.retire()
        except (MCPError, ValueError):
            pass  # Even an error shows that the server answers.
        finally:
            self._health_check = None


async def _refuse_input_request(ctx: Any, request: InputRequest) -> ErrorData:
    return ErrorData(code=INVALID_REQUEST, message=failures.input_request_refusal(request.method))
