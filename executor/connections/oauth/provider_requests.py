"""Requests to an OAuth provider. They take the connection's route, and bear no token."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

from executor.connections import http, http_replies, json_replies
from executor.connections.http_transport import Response
from executor.connections.oauth.settings import origin_of
from executor.connections.open_connection import ConnectionCredential, OpenConnection
from executor.core.deadline import Deadline
from executor.core.errors import Failure, printable


def send(
    connection: OpenConnection,
    method: str,
    url: str,
    deadline: Deadline,
    headers: dict[str, str] | None = None,
    body: bytes | None = None,
) -> Response:
    """Sends none of the connection's secrets. Returns the reply, unless the provider is down or busy."""
    credential = ConnectionCredential(proxy_authorization=connection.credential.proxy_authorization)
    with _explaining_failures(connection, url):
        response = fetch(connection, credential, method, url, deadline, headers, body)
    if response.status in (408, 429) or (response.status >= 500 and response.status != 501):
        cause = f"{url} answered HTTP {response.status}."
        raise _provider_down(connection, cause, http_replies.retry_after(response))
    return response


def fetch(
    connection: OpenConnection,
    credential: ConnectionCredential,
    method: str,
    url: str,
    deadline: Deadline,
    headers: dict[str, str] | None,
    body: bytes | None,
) -> Response:
    """Sends a request to any address, under the connection's rules for addresses, its proxy and its CA."""
    address = dataclasses.replace(connection.address, url=origin_of(url))
    route = OpenConnection(connection.name, connection.kind, address, credential, pool_size=1)
    route.scrubber = connection.scrubber
    parts = urlsplit(url)
    headers = {"Accept": "application/json", "Connection": "close", **(headers or {})}
    return http.fetch(route, http.Request(method, parts.path or "/", parts.query, headers, body), deadline)


@contextlib.contextmanager
def _explaining_failures(connection: OpenConnection, url: str) -> Iterator[None]:
    """The transport's failures speak of the upstream, which is not what has failed here."""
    try:
        yield
    except Failure as failure:
        if failure.code == "unavailable":
            raise _provider_down(connection, f"{url} did not answer. {failure.traceback}") from None
        cause = failure.message.removeprefix(connection.misconfigured("").message)
        if failure.code == "resource_limit":
            cause = "its reply is too large."
        raise no_token(connection, f"The request to {printable(url, 200)} failed: {cause}") from None


def json_object(response: Response, deadline: Deadline) -> dict[str, Any]:
    """Returns the object in a reply, which is empty if the reply holds anything else."""
    try:
        document = json_replies.parse(response.body.decode("utf-8-sig"), deadline)
    except (ValueError, RecursionError, Failure):
        return {}
    return document if isinstance(document, dict) else {}


def no_token(connection: OpenConnection, cause: str) -> Failure:
    """A failure that will last until someone mends the connection or the provider's settings."""
    message = f"The connection {connection.name} got no OAuth token. {cause}"
    return Failure("upstream_error", message, fault="tool")


def _provider_down(connection: OpenConnection, cause: str, retry_after: int | None = None) -> Failure:
    """As for any system that is down, the cause goes to the record and not to the caller."""
    lead = f"The connection {connection.name} got no OAuth token."
    return Failure(
        "unavailable",
        f"{lead} Its provider is down or busy. Try again shortly.",
        fault="upstream",
        retry_after=retry_after,
        traceback=f"{lead} {printable(cause, 1000)}",
    )
