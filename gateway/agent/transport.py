"""Sends the SDKs' requests with Toolcrib's own HTTP client, so that its address rules and deadlines hold."""

import httpcore2
import httpx2

from executor.connections.http_transport import exchange
from executor.connections.open_connection import OpenConnection
from executor.core.deadline import Deadline

# These describe the body as it was sent, and `exchange` returns it decoded.
_ENCODING_HEADERS = ("content-encoding", "content-length", "transfer-encoding")


class _Transport(httpx2.BaseTransport):
    def __init__(self, connection: OpenConnection, deadline: Deadline) -> None:
        self.connection = connection
        self.deadline = deadline

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        url = request.url
        address = httpcore2.URL(scheme=url.raw_scheme, host=url.raw_host, port=url.port, target=url.raw_path)
        request.headers["Accept-Encoding"] = "gzip"
        outgoing = httpcore2.Request(
            request.method, address, headers=request.headers.raw, content=request.read()
        )
        received = exchange(self.connection, outgoing, self.deadline, resendable=False)
        headers = [
            (name.encode(), value.encode("latin-1"))
            for name, value in received.headers.items()
            if name not in _ENCODING_HEADERS
        ]
        return httpx2.Response(received.status, headers=headers, content=received.body)


def client_for(connection: OpenConnection, deadline: Deadline) -> httpx2.Client:
    return httpx2.Client(transport=_Transport(connection, deadline), trust_env=False, follow_redirects=False)
