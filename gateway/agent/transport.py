"""Sends the SDKs' requests with Toolcrib's own HTTP client, so that its address rules and deadlines hold.

An SDK adds headers from the server's environment, such as OPENAI_ORG_ID and ANTHROPIC_CUSTOM_HEADERS, which must
not reach whatever address a connection names. So none of an SDK's headers is sent.
"""

import httpcore2
import httpx2

from executor.connections.http_transport import exchange
from executor.connections.kinds.llm import ModelConnection
from executor.core.deadline import Deadline

# These describe the body as it was sent, and `exchange` returns it decoded.
_ENCODING_HEADERS = ("content-encoding", "content-length", "transfer-encoding")


class _Transport(httpx2.BaseTransport):
    def __init__(self, connection: ModelConnection, deadline: Deadline) -> None:
        self.connection = connection
        self.deadline = deadline

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        url = request.url
        address = httpcore2.URL(scheme=url.raw_scheme, host=url.raw_host, port=url.port, target=url.raw_path)
        body = request.read()
        outgoing = httpcore2.Request(
            request.method, address, headers=self._headers_for(url.netloc.decode(), body), content=body
        )
        received = exchange(self.connection, outgoing, self.deadline, resendable=False)
        headers = [
            (name.encode(), value.encode("latin-1"))
            for name, value in received.headers.items()
            if name not in _ENCODING_HEADERS
        ]
        return httpx2.Response(received.status, headers=headers, content=received.body)

    def _headers_for(self, host: str, body: bytes) -> list[tuple[str, str]]:
        headers = {
            "Host": host,
            "Accept": "application/json",
            "Accept-Encoding": "gzip",
            "Content-Type": "application/json",
            "Content-Length": str(len(body)),
            "User-Agent": "toolcrib",
            **self.connection.address.provider.model_api.protocol_headers,
            **self.connection.credential.headers,
        }
        return list(headers.items())


def client_for(connection: ModelConnection, deadline: Deadline) -> httpx2.Client:
    return httpx2.Client(transport=_Transport(connection, deadline), trust_env=False, follow_redirects=False)
