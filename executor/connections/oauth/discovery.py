"""Finds where an MCP server's tokens come from, through the metadata of RFC 9728 and RFC 8414."""

import dataclasses
from collections.abc import Iterable
from typing import Any, NamedTuple

import httpx2
from mcp.client.auth import utils as sdk
from mcp.shared.auth_utils import check_resource_allowed

from executor.connections import http
from executor.connections.http_transport import Response
from executor.connections.oauth import issuers, provider_requests
from executor.connections.oauth.provider_requests import no_token
from executor.connections.oauth.settings import OAuthSettings, endpoint_problem, origin_of
from executor.connections.open_connection import OpenConnection
from executor.core.deadline import Deadline
from executor.core.errors import printable

_PING = b'{"jsonrpc": "2.0", "id": 0, "method": "ping"}'
_PING_HEADERS = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}


class Discovered(NamedTuple):
    settings: (
        OAuthSettings  # They have a `token_url`, and whatever else the metadata says and they left open.
    )
    issuer: str
    metadata: dict[str, Any]  # This is the provider's.

    def listed(self, key: str) -> list[str]:
        return _texts(self.metadata.get(key))

    def endpoint(self, connection: OpenConnection, key: str) -> str | None:
        url = self.metadata.get(key)
        return _checked(connection, url, named_by=self.issuer) if url else None


def discover(connection: OpenConnection, settings: OAuthSettings, deadline: Deadline) -> Discovered:
    url = connection.url
    challenge = _challenge(connection, deadline)
    named_url = sdk.extract_resource_metadata_from_www_auth(challenge)
    candidates = sdk.build_protected_resource_metadata_discovery_urls(named_url, url)
    server = _first_with("authorization_servers", connection, candidates, url, deadline)
    resource = settings.resource or _resource(connection, server)
    # In MCP's version of 2025-03-26, a server has no such metadata, and its own origin describes the provider.
    listed = _texts(server.get("authorization_servers")) or [settings.issuer or origin_of(url)]
    issuer = _chosen_issuer(connection, listed, settings.issuer or issuers.remembered(connection, settings))
    provider = _provider_metadata(connection, issuer, deadline)
    if not settings.issuer:  # Another process may have been told of another issuer in the meantime.
        _chosen_issuer(connection, [issuer], issuers.remember(connection, settings, issuer))
    methods = _texts(provider.get("token_endpoint_auth_methods_supported"))
    needs_post = "client_secret_post" in methods and "client_secret_basic" not in methods
    scope = sdk.extract_scope_from_www_auth(challenge) or " ".join(_texts(server.get("scopes_supported")))
    completed = dataclasses.replace(
        settings,
        token_url=_checked(connection, provider["token_endpoint"], named_by=issuer),
        client_auth=settings.client_auth or ("post" if needs_post else "basic"),
        scope=settings.scope or scope,
        resource=resource,
    )
    return Discovered(completed, provider["issuer"], provider)


def _challenge(connection: OpenConnection, deadline: Deadline) -> httpx2.Response:
    """Asks the server something harmless with no token. Returns its reply in the form that the SDK reads."""
    response = _send(connection, "POST", connection.url, deadline, _PING_HEADERS, _PING)
    header = response.headers.get("www-authenticate", "").encode("latin-1")
    return httpx2.Response(response.status, headers=[(b"WWW-Authenticate", header)])


def _send(
    connection: OpenConnection,
    method: str,
    url: str,
    deadline: Deadline,
    headers: dict[str, str] | None = None,
    body: bytes | None = None,
) -> Response:
    """The server's own origin gets the connection's other secrets, as a gateway before it may want them."""
    if not http.is_same_origin(url, connection.url):
        return provider_requests.send(connection, method, url, deadline, headers, body)
    response = provider_requests.fetch(
        connection, connection.credential, method, url, deadline, headers, body
    )
    if response.status in (429, 502, 503, 504):
        raise connection.unreachable(f"{printable(url, 200)} answered HTTP {response.status}.")
    return response


def _first_with(
    key: str, connection: OpenConnection, urls: Iterable[str], named_by: str, deadline: Deadline
) -> dict[str, Any]:
    """Returns the first document at these addresses that has this key, or an empty one."""
    for url in urls:
        response = _send(connection, "GET", _checked(connection, url, named_by), deadline)
        document = provider_requests.json_object(response, deadline)
        if response.status == 200 and document.get(key):
            return document
    return {}


def _resource(connection: OpenConnection, server: dict[str, Any]) -> str:
    """A server that could name any resource would be handed tokens that are good at other servers."""
    resource = server.get("resource", connection.url)
    if (
        isinstance(resource, str)
        and not endpoint_problem(resource)
        and check_resource_allowed(connection.url, resource)
    ):
        return resource
    raise no_token(
        connection,
        f"The server's metadata is for another resource, {_quoted(connection, resource)}. "
        "Check the connection's url, or set oauth2.resource.",
    )


def _chosen_issuer(connection: OpenConnection, listed: list[str], known: str | None) -> str:
    """The secret belongs to one provider, so the server may not send it to another."""
    checked = [each for each in listed if not endpoint_problem(each)]
    if known and any(sdk.issuers_match(known, each) for each in checked):
        return known
    if not known and len(listed) == 1:
        return _checked(connection, listed[0], named_by=connection.url)
    names = _quoted(connection, " and ".join(listed))
    if known:
        cause = f"The server names {names} as its provider, but the client secret is for {known}, and was not sent."
    else:
        cause = f"The server names several providers: {names}."
    raise no_token(
        connection, f"{cause} Set oauth2.issuer to the one that gave you the client's id and secret."
    )


def _provider_metadata(connection: OpenConnection, issuer: str, deadline: Deadline) -> dict[str, Any]:
    candidates = sdk.build_oauth_authorization_server_metadata_discovery_urls(issuer, connection.url)
    provider = _first_with("token_endpoint", connection, candidates, issuer, deadline)
    if not provider:
        cause = f"{_quoted(connection, issuer)} publishes no OAuth metadata."
    elif endpoint_problem(stated := str(provider.get("issuer"))) or not sdk.issuers_match(stated, issuer):
        cause = f"The metadata of {_quoted(connection, issuer)} is for another issuer, {_quoted(connection, stated)}."
    else:
        return provider
    raise no_token(connection, f"{cause} Set oauth2.token_url to the provider's token endpoint.")


def _checked(connection: OpenConnection, url: Any, named_by: str) -> str:
    """Returns an address that was read from a reply, if it is one that could have been saved, and no less private."""
    problem = endpoint_problem(str(url))
    if not problem and named_by.lower().startswith("https:") and not url.lower().startswith("https:"):
        problem = "Must be https."
    if problem:
        cause = f"Discovery led to the address {_quoted(connection, url)}, which is refused. {problem}"
        raise no_token(connection, f"{cause} Set oauth2.token_url.")
    return str(url)


def _texts(value: Any) -> list[str]:
    items = value if isinstance(value, list) else []
    return [each for each in items if isinstance(each, str) and each.isprintable()]


def _quoted(connection: OpenConnection, value: Any) -> str:
    """Masks before it shortens, or half of a secret could survive."""
    return printable(connection.scrubber.text(str(value)), 300)
