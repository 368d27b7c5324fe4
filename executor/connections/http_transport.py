"""One HTTP exchange with a connection's own origin, under a total deadline and a size cap."""

import contextlib
import re
import select
import socket
import ssl
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import httpcore2

from executor.connections import addresses, content_codings, proxies, tls
from executor.connections.open_connection import OpenConnection
from executor.core.config import config
from executor.core.deadline import Deadline
from executor.core.errors import Delivery, Failure
from executor.telemetry import tracing

_CONNECT_SECONDS = 5
_LOOKUP_BEHIND_PROXY_SECONDS = 2
# Servers close an idle socket, many after 5 s and gunicorn after 2. A write that crosses that has an unknown outcome.
_MAX_IDLE_SECONDS_BEFORE_A_WRITE = 1.5
_MAX_IDLE_SECONDS = 30
_SINGLE_VALUED_HEADERS = ("content-type", "location", "retry-after")  # Of these, the last line counts.
_resolver = ThreadPoolExecutor(32, "resolver")  # A name lookup has no timeout of its own.


class Response(NamedTuple):
    """A reply that has been read in full and decompressed. The names of its headers are in lower case."""

    status: int
    headers: dict[str, str]
    body: bytes


class _DeadlineSocket(httpcore2.NetworkStream):
    """A socket whose reads and writes share one deadline.

    httpcore's own timeouts start again with every byte, so a slow trickle could hold a call for ever.
    """

    deadline: Deadline

    def __init__(self, connected: socket.socket) -> None:
        self.socket = connected
        self.outgoing: list[bytes] = []
        self.poller = select.poll()
        self.poller.register(connected, select.POLLIN)

    def write(self, buffer: bytes, timeout: float | None = None) -> None:
        self.outgoing.append(buffer)  # The first read sends all of it, as one packet.

    def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        if self.outgoing:
            request, self.outgoing = b"".join(self.outgoing), []
            self.socket.settimeout(self.deadline.remaining())
            # A server may refuse a large body and close; its answer can still be read.
            with contextlib.suppress(ConnectionError):
                self.socket.sendall(request)
            max_bytes = min(max_bytes, 2048)  # This buffer is held for as long as the upstream takes.
        while True:
            self.socket.settimeout(self.deadline.next_wait())
            try:
                return self.socket.recv(max_bytes)
            except TimeoutError:
                continue

    def close(self) -> None:
        self.socket.close()

    def get_extra_info(self, info: str) -> Any:
        return bool(self.poller.poll(0)) if info == "is_readable" else None


class _Client(httpcore2.HTTP11Connection):
    def __init__(self, origin: httpcore2.Origin, stream: _DeadlineSocket) -> None:
        super().__init__(origin, stream)
        self.socket_stream = stream
        self.idle_since = time.monotonic()


def may_reuse_socket(idle_since: float, *, resendable: bool) -> bool:
    limit = _MAX_IDLE_SECONDS if resendable else _MAX_IDLE_SECONDS_BEFORE_A_WRITE
    return time.monotonic() - idle_since < limit


def _connect(connection: OpenConnection, origin: httpcore2.Origin, deadline: Deadline) -> _Client:
    connected = open_socket(connection, origin, deadline)
    if origin.scheme == b"https":
        # The TLS socket takes over its descriptor, so this closes it only on a failure.
        with explaining_connect_errors(connection, origin), connected:
            trust = tls.context(connection.address.ca_certificate)
            connected = trust.wrap_socket(connected, server_hostname=origin.host.decode())
    return _Client(origin, _DeadlineSocket(connected))


def open_socket(connection: OpenConnection, origin: httpcore2.Origin, deadline: Deadline) -> socket.socket:
    """Connects to the very address that it has checked, so a changed DNS answer gains nothing. It starts no TLS."""
    proxy = proxies.proxy_of(connection)
    host, port = proxy or (origin.host.decode(), origin.port)
    with explaining_connect_errors(connection, origin), contextlib.ExitStack() as on_failure:
        if proxy:
            _check_behind_proxy(connection, origin.host.decode(), deadline)
        resolved = _resolve(host, min(deadline.remaining(), _CONNECT_SECONDS * 2))
        refusals = {address: _reason_to_refuse(connection, address) for address in resolved}
        allowed = [address for address, refusal in refusals.items() if refusal is None]
        if not allowed:
            raise connection.misconfigured(f"{'through its proxy, ' if proxy else ''}{refusals[resolved[0]]}")
        connected = on_failure.enter_context(_connect_to_first(allowed, port, deadline))
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if proxy and origin.scheme == b"https":
            _open_tunnel(connection, connected, origin, deadline)
        on_failure.pop_all()
    return connected


@contextlib.contextmanager
def explaining_connect_errors(connection: OpenConnection, origin: httpcore2.Origin) -> Iterator[None]:
    try:
        yield
    except ssl.SSLCertVerificationError as error:
        raise connection.misconfigured(tls.describe_refusal(error)) from None
    except (OSError, UnicodeError, httpcore2.RemoteProtocolError) as error:
        proxy = proxies.proxy_of(connection)
        route = f" through the proxy {proxy.host}:{proxy.port}" if proxy else ""
        cause = f"Connecting to {origin.host.decode()}:{origin.port}{route}: {str(error) or 'timed out'}"
        raise connection.unreachable(cause) from None


def _resolve(host: str, seconds: float) -> list[str]:
    lookup = _resolver.submit(socket.getaddrinfo, host, None, type=socket.SOCK_STREAM)
    return [str(ip_address) for *_, (ip_address, *_) in lookup.result(seconds)]


def _reason_to_refuse(connection: OpenConnection, ip_address: str) -> str | None:
    return addresses.reason_to_refuse(ip_address, connection.address.allow_private)


def _check_behind_proxy(connection: OpenConnection, host: str, deadline: Deadline) -> None:
    """The proxy may choose any address of the host, so each of them must be allowed."""
    # Some proxies read 10.0.0.1. as an address, though a resolver does not.
    name = host.rstrip(".") if re.fullmatch(r"[0-9a-fx.]+", host) else host
    try:
        resolved = _resolve(name, min(deadline.remaining(), _LOOKUP_BEHIND_PROXY_SECONDS))
    except OSError:  # Where a proxy is the only way out, it is often the only one that can resolve names too.
        return
    for ip_address in resolved:
        if refusal := _reason_to_refuse(connection, ip_address):
            raise connection.misconfigured(refusal)


def _open_tunnel(
    connection: OpenConnection, connected: socket.socket, origin: httpcore2.Origin, deadline: Deadline
) -> None:
    stream = _DeadlineSocket(connected)
    stream.deadline = Deadline(_CONNECT_SECONDS * 2, deadline)
    status = _Client(origin, stream).handle_request(proxies.tunnel_request(connection, origin)).status
    if status >= 300:
        raise proxies.refusal(connection, status)
    connected.settimeout(min(deadline.remaining(), _CONNECT_SECONDS))


def _connect_to_first(ip_addresses: list[str], port: int, deadline: Deadline) -> socket.socket:
    """Tries each address in order. Raises the last one's error if none accepts."""

    def connect(ip_address: str) -> socket.socket:
        return socket.create_connection((ip_address, port), min(deadline.remaining(), _CONNECT_SECONDS))

    for ip_address in ip_addresses[:-1]:
        with contextlib.suppress(OSError):
            return connect(ip_address)
    return connect(ip_addresses[-1])


def exchange(
    connection: OpenConnection,
    request: httpcore2.Request,
    deadline: Deadline,
    resendable: bool,
    on_status: Callable[[int], None] | None = None,
) -> Response:
    """Sends one request and returns its reply.

    A `resendable` request is sent again if a pooled socket turns out to be broken. `on_status` learns the status even
    if the body then cannot be read.
    """
    method, origin = request.method.decode(), request.url.origin
    with tracing.Span(method, tracing.current(), "CLIENT") as span:
        if span.trace:
            trace_headers = [(name.encode(), value.encode()) for name, value in span.trace.items()]
            others = [
                pair for pair in request.headers if pair[0].lower() not in (b"traceparent", b"tracestate")
            ]
            request.headers = others + trace_headers
        if span.otel_span:  # The path and the query are left out, as they hold arguments and secrets.
            span.set_attributes({"server.address": origin.host.decode(), "server.port": origin.port})
            span.set_attributes({"http.request.method": method, "toolcrib.connection": connection.name})
        is_forwarded = connection.address.proxy is not None and origin.scheme == b"http"
        if is_forwarded:
            request = proxies.forwarded(connection, request)
        reply = _send_on_pooled_client(connection, request, deadline, resendable, on_status)
        if is_forwarded and reply.status == 407:
            raise proxies.refusal(connection, reply.status)
        span.set_attributes({"http.response.status_code": reply.status})
        if reply.status >= 400:
            span.fail(str(reply.status))
    return reply


def _send_on_pooled_client(
    connection: OpenConnection,
    request: httpcore2.Request,
    deadline: Deadline,
    resendable: bool,
    on_status: Callable[[int], None] | None,
) -> Response:
    resending = False
    while True:
        pooled = None if resending else connection.pool.take()
        if pooled and not may_reuse_socket(pooled.idle_since, resendable=resendable):
            pooled.close()
            continue
        client = pooled or _connect(connection, request.url.origin, deadline)
        client.socket_stream.deadline = deadline
        try:
            response = client.handle_request(request)
            if on_status:
                on_status(response.status)
            reply = _read_response(response)
        except httpcore2.ConnectionNotAvailable:  # It was closed while idle, and nothing has been sent.
            continue
        except TimeoutError:
            raise
        except (httpcore2.RemoteProtocolError, OSError) as error:
            # The server may have closed an idle socket just as we used it.
            if pooled and resendable:
                resending = True
                continue
            raise interrupted(connection, str(error)) from None
        if client.is_available():
            client.idle_since = time.monotonic()
            connection.pool.put_back(client)
        return reply


def interrupted(connection: OpenConnection, cause: str) -> Failure:
    return Failure(
        "unavailable",
        f"The system behind this tool ({connection.name}) broke off its reply.",
        fault="upstream",
        started=True,
        delivery=Delivery.INTERRUPTED,
        traceback=cause,
    )


def _read_response(response: httpcore2.Response) -> Response:
    headers = joined_headers(response.headers)
    try:
        body = _read_body(response, headers.get("content-encoding"))
    except (Failure, ConnectionError, httpcore2.RemoteProtocolError):
        if response.status < 300:
            raise
        body = b""  # The status says enough. A proxy that refuses a request often hangs up as it does.
    return Response(response.status, headers, body)


def _read_body(response: httpcore2.Response, content_encoding: str | None) -> bytes:
    received = bytearray()
    with contextlib.closing(response):
        for piece in response.iter_stream():
            received += piece
            _check_size(received)
    return decoded(bytes(received), content_encoding)


def decoded(body: bytes, content_encoding: str | None) -> bytes:
    if not (body and content_encoding):
        return body
    plain = content_codings.decompress(body, content_encoding, config.max_upstream_bytes)
    _check_size(plain)
    return plain


def joined_headers(lines: list[tuple[bytes, bytes]]) -> dict[str, str]:
    """Several lines with one name mean the same as one line with commas."""
    headers: dict[str, str] = {}
    for raw_name, raw_value in lines:
        name, value = raw_name.decode("latin-1").lower(), raw_value.decode("latin-1")
        continues = name in headers and name not in _SINGLE_VALUED_HEADERS
        headers[name] = f"{headers[name]}, {value}" if continues else value
    return headers


def _check_size(body: bytes | bytearray) -> None:
    if len(body) > config.max_upstream_bytes:
        raise too_large_a_reply()


def too_large_a_reply() -> Failure:
    message = (
        f"The upstream's reply is larger than {config.max_upstream_bytes:,} bytes. Ask for less at a time."
    )
    return Failure("resource_limit", message, started=True)
