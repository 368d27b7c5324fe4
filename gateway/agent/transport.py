"""Carries the SDKs' requests over Toolcrib's own wire, so that the rules on addresses and deadlines hold."""

import httpcore2
import httpx2

from executor.connections.http_transport import exchange
from executor.connections.open_connection import OpenConnection
from executor.core.deadline import Deadline


class _Transport(httpx2.BaseTransport):
    def __init__(self, connection: OpenConnection, deadline: Deadline) -> None:
        self.connection, self.deadline = connection, deadline

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        url = request.url
        address = httpcore2.URL(scheme=url.raw_scheme, host=url.raw_host, port=url.port, target=url.raw_path)
        request.headers["Accept-Encoding"] = "gzip"
        outgoing = httpcore2.Request(
            request.method, address, headers=request.headers.raw, content=request.read()
        )
        received = exchange(self.connection, outgoing, self.deadline, resendable=False)
        decoded = ("content-encoding", "content-length", "transfer-encoding")
        headers = {
            name: value.encode("latin-1") for name, value in received.headers.items() if name not in decoded
        }
        return httpx2.Response(
            received.status, headers=[(k.encode(), v) for k, v in headers.items()], content=received.body
        )


def client_for(connection: OpenConnection, deadline: Deadline) -> httpx2.Client:
    return httpx2.Client(transport=_Transport(connection, deadline), trust_env=False, follow_redirects=False)
