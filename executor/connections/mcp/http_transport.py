"""Sends the MCP SDK's HTTP requests under Toolcrib's rules: its address checks, credentials and size limit."""

import asyncio
import contextlib
import select
import socket
import ssl
import time
from collections.abc import AsyncIterator, Callable
from typing import Any

import httpcore2
import httpx2
from mcp_types import JSONRPCError

from executor.connections import http, http_transport, proxies, tls
from executor.connections.http_transport import Response
from executor.connections.mcp.tracking import TrackedRequest, current_request
from executor.connections.open_connection import OpenConnection
from executor.core.config import config
from executor.core.deadline import Deadline
from executor.core.errors import Failure

_SETUP_SECONDS = 15  # Opening a socket, or fetching a token, may take this long.
_END_OF_STREAM_SECONDS = 0.5
# The server has done nothing about a request that it answers with one of these, and it is then sent again.
_SENT_AGAIN_AFTER = (307, 308, 401)


class _Stream(httpcore2.AsyncNetworkStream):
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer
        self._outgoing: list[bytes] = []
        self._poller = select.poll()
        self._poller.register(writer.get_extra_info("socket"), select.POLLIN)

    async def write(self, buffer: bytes, timeout: float | None = None) -> None:
        self._outgoing.append(buffer)  # The first read sends all of it, as one packet.

    async def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        if self._outgoing:
            self._writer.write(b"".join(self._outgoing))
            self._outgoing.clear()
        return await self._reader.read(max_bytes)

    def close(self) -> None:
        self._writer.transport.abort()

    async def aclose(self) -> None:
        self.close()

    def get_extra_info(self, info: str) -> Any:
        if info != "is_readable":
            return None
        # A busy loop polls seldom, so it may not yet know that the server has closed the socket.
        return self._reader.at_eof() or self._writer.is_closing() or bool(self._poller.poll(0))


class _Socket(httpcore2.AsyncHTTP11Connection):
    def __init__(self, origin: httpcore2.Origin, stream: _Stream) -> None:
        super().__init__(origin, stream)
        self.close = stream.close
        self.idle_since = time.monotonic()


class _Body(httpx2.AsyncByteStream):
    """The body of a reply, which holds its socket until it is closed."""

    def __init__(
        self,
        response: httpcore2.Response,
        tracked: TrackedRequest,
        *,
        is_limited: bool,
        release: Callable[[], None],
    ) -> None:
        self._response = response
        self._pieces = response.aiter_stream()
        self._tracked = tracked
        self._is_limited = is_limited
        self._release = release
        self._size = 0

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self

    async def __anext__(self) -> bytes:
        try:
            piece = await anext(self._pieces)
        except StopAsyncIteration:
            await self._response.aclose()  # Only this makes the socket ready for another request.
            raise
        except (httpcore2.ProtocolError, OSError) as error:
            raise httpx2.ReadError(str(error)) from None
        self._size += len(piece)
        if self._is_limited and self._size > config.max_upstream_bytes:
            self._tracked.failure = http_transport.too_large_a_reply()
            self._tracked.stop()
            raise httpx2.ReadError("The reply is too large.")
        return piece

    async def aclose(self) -> None:
        """The SDK stops reading events at the result. Reading the end that follows keeps the socket usable."""
        try:
            if self._is_limited and self._size <= config.max_upstream_bytes:
                with contextlib.suppress(httpx2.ReadError, TimeoutError):
                    async with asyncio.timeout(_END_OF_STREAM_SECONDS):
                        async for _ in self:
                            pass
        finally:
            self._release()


class GuardedTransport(httpx2.AsyncBaseTransport):
    """The SDK follows redirects only within the connection's origin, so no other is ever asked for."""

    def __init__(self, connection: OpenConnection, retire_sse_session: Callable[[], None] | None) -> None:
        self._connection = connection
        self._retire_sse_session = retire_sse_session
        self._idle: list[_Socket] = []

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        tracked = current_request.get()
        await request.aread()
        if request.method == "POST":
            tracked.refusal = None
        try:
            # Nobody waits for the end of a session, so nothing else would bound it.
            async with asyncio.timeout(2) if request.method == "DELETE" else contextlib.nullcontext():
                return await self._send_with_token(request, tracked)
        except Failure as failure:
            tracked.failure = tracked.failure or failure
            cause = failure.code
        except (httpcore2.ProtocolError, httpx2.ReadError, OSError) as error:
            cause = str(error)
        self._end_sse_session(tracked)
        raise httpx2.TransportError(cause)

    def _end_sse_session(self, tracked: TrackedRequest) -> None:
        """After one failed POST the SDK's SSE transport sends nothing more, and leaves the request waiting."""
        if self._retire_sse_session:
            self._retire_sse_session()
            tracked.stop()

    async def _send_with_token(self, request: httpx2.Request, tracked: TrackedRequest) -> httpx2.Response:
        tokens = self._connection.tokens
        token = await asyncio.to_thread(tokens.current, Deadline(_SETUP_SECONDS)) if tokens else None
        response = await self._send(request, tracked, token)
        if tokens and token and response.status_code == 401:
            token = await asyncio.to_thread(tokens.renew, token, Deadline(_SETUP_SECONDS))
            tracked.refusal = None
            response = await self._send(request, tracked, token)
        if response.status_code >= 400:
            self._end_sse_session(tracked)
        return response

    async def _send(
        self, request: httpx2.Request, tracked: TrackedRequest, token: str | None
    ) -> httpx2.Response:
        outgoing = self._with_credentials(request, token)
        used, response = await self._exchange(outgoing, tracked)

        def release() -> None:
            tracked.socket_closers.discard(used.close)
            if used.is_available():
                used.idle_since = time.monotonic()
                self._idle.append(used)
            else:
                used.close()

        headers = http_transport.joined_headers(response.headers)
        coding = headers.get("content-encoding")
        streams = response.status == 200 and not coding and "event-stream" in headers.get("content-type", "")
        # A GET carries the events of a whole session, and the SDK limits each of those.
        body = _Body(response, tracked, is_limited=not (streams and request.method == "GET"), release=release)
        if streams:
            return httpx2.Response(response.status, headers=response.headers, stream=body)
        try:
            content = http_transport.decoded(b"".join([piece async for piece in body]), coding)
        finally:
            release()
        self._note_status(request, tracked, Response(response.status, headers, content))
        kept = [(name, value) for name, value in response.headers if name.lower() != b"content-encoding"]
        return httpx2.Response(response.status, headers=kept, content=content)

    def _note_status(self, request: httpx2.Request, tracked: TrackedRequest, response: Response) -> None:
        if response.status == 407 and self._connection.address.proxy:
            tracked.messages_sent -= 1
            raise proxies.refusal(self._connection, response.status)
        if response.status in _SENT_AGAIN_AFTER:
            tracked.messages_sent -= 1
        if response.status < 300 and tracked.messages_sent == 1 and not self._retire_sse_session:
            tracked.reply_held_no_message = "json" not in response.headers.get("content-type", "")
        if response.status >= 300 and request.method == "POST":
            tracked.refusal = response
            # MCP says 404, but the TypeScript SDK's examples say 400, and so do the servers made from them.
            tracked.session_was_lost = (
                response.status in (400, 404)
                and "mcp-session-id" in request.headers
                and tracked.messages_sent == 1
                and not _answers_the_request(response)
            )

    def _with_credentials(self, request: httpx2.Request, token: str | None) -> httpcore2.Request:
        credential, url = self._connection.credential, request.url
        secret_headers = {name.lower(): value.strip() for name, value in credential.headers.items()}
        if token:
            secret_headers["authorization"] = f"Bearer {token}"
        headers = [
            *(
                (name, value)
                for name, value in request.headers.raw
                if name.lower().decode() not in secret_headers
            ),
            *((name.encode(), value.encode()) for name, value in secret_headers.items()),
        ]
        target = url.raw_path
        if credential.query:
            path, _, query = target.decode().partition("?")
            target = f"{path}?{http.with_secret_query(query, credential.query)}".encode()
        address = httpcore2.URL(scheme=url.raw_scheme, host=url.raw_host, port=url.port, target=target)
        return httpcore2.Request(request.method, address, headers=headers, content=request.content)

    async def _exchange(
        self, request: httpcore2.Request, tracked: TrackedRequest
    ) -> tuple[_Socket, httpcore2.Response]:
        origin = request.url.origin
        if self._connection.address.proxy and origin.scheme == b"http":
            request = proxies.forwarded(self._connection, request)
        kept = self._take_idle(origin, tracked.resendable)
        while True:
            used = kept or await self._connect(origin)
            if not tracked.begin_sending():
                used.close()
                raise ConnectionAbortedError("Nobody waits for this request any longer.")
            tracked.socket_closers.add(used.close)
            try:
                return used, await used.handle_async_request(request)
            except httpcore2.ConnectionNotAvailable:  # It was closed while idle, and nothing has been sent.
                tracked.messages_sent -= 1
            except (httpcore2.RemoteProtocolError, OSError):
                # The server may have closed an idle socket just as we used it.
                if not (kept and tracked.resendable):
                    raise
            kept = None

    def _take_idle(self, origin: httpcore2.Origin, resendable: bool) -> _Socket | None:
        while self._idle and not (
            http_transport.may_reuse_socket(self._idle[0].idle_since, resendable=resendable)
            and self._idle[-1].can_handle_request(origin)
        ):
            self._idle.pop(0).close()
        return self._idle.pop() if self._idle else None

    async def _connect(self, origin: httpcore2.Origin) -> _Socket:
        connection = self._connection
        connected: socket.socket = await asyncio.to_thread(
            http_transport.open_socket, connection, origin, Deadline(_SETUP_SECONDS)
        )
        secured: dict[str, Any] = {}
        if origin.scheme == b"https":
            trust: ssl.SSLContext = tls.context(connection.address.ca_certificate)
            secured = {"ssl": trust, "server_hostname": origin.host.decode(), "ssl_handshake_timeout": 5}
        with http_transport.explaining_connect_errors(connection, origin):
            reader, writer = await asyncio.open_connection(sock=connected, **secured)
        return _Socket(origin, _Stream(reader, writer))

    async def aclose(self) -> None:
        while self._idle:
            self._idle.pop().close()


def _answers_the_request(response: Response) -> bool:
    """Some servers give a tool's own error the status that others give a lost session. That tool has run."""
    try:
        reply = JSONRPCError.model_validate_json(response.body)
    except ValueError:
        return False
    return isinstance(reply.id, int) and "session" not in reply.error.message.lower()


def client_for(
    connection: OpenConnection, retire_sse_session: Callable[[], None] | None = None
) -> httpx2.AsyncClient:
    """Only the older SSE transport passes `retire_sse_session`."""
    return httpx2.AsyncClient(
        transport=GuardedTransport(connection, retire_sse_session),
        headers={"User-Agent": "toolcrib", "Accept-Encoding": "identity"},
        timeout=None,
        trust_env=False,
    )
