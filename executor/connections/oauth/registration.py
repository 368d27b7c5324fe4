"""Gets a client at an MCP server's provider, for a connection that names none."""

import dataclasses
from typing import TYPE_CHECKING, Any

from executor.connections import http_replies
from executor.connections.oauth import provider_requests
from executor.connections.oauth.provider_requests import no_token
from executor.connections.oauth.settings import MAX_LENGTH, OAuthSettings
from executor.connections.open_connection import OpenConnection
from executor.core.deadline import Deadline
from registry import jsontext

if TYPE_CHECKING:
    from executor.connections.oauth.discovery import Discovered

_CLIENT_AUTH = {"none": "none", "client_secret_basic": "basic", "client_secret_post": "post"}
_REGISTER_BY_HAND = "Register a client at the provider, and set oauth2.client_id and oauth2.client_secret."


def client_metadata(redirect_uri: str) -> dict[str, Any]:
    return {
        "client_name": "Toolcrib",
        "redirect_uris": [redirect_uri],
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "token_endpoint_auth_method": "none",
    }


def obtain_client(
    connection: OpenConnection,
    settings: OAuthSettings,
    provider: "Discovered",
    redirect_uri: str,
    document_url: str,
    deadline: Deadline,
) -> OAuthSettings:
    """Registration comes first, because a provider cannot fetch a document from a private network."""
    if endpoint := provider.endpoint(connection, "registration_endpoint"):
        # RFC 8414 has a provider that lists no methods take the secret in a header.
        offered = provider.listed("token_endpoint_auth_methods_supported")
        method = next((each for each in _CLIENT_AUTH if each in offered), "client_secret_basic")
        metadata = client_metadata(redirect_uri) | {"token_endpoint_auth_method": method}
        return _register(connection, settings, endpoint, metadata, deadline)
    if provider.metadata.get("client_id_metadata_document_supported") is not True:
        raise no_token(connection, f"Its provider lets no client register itself. {_REGISTER_BY_HAND}")
    if not document_url.startswith("https:"):
        cause = "Its provider reads a client's metadata only over https, so set TOOLCRIB_PUBLIC_URL."
        raise no_token(connection, f"{cause} Or else: {_REGISTER_BY_HAND}")
    return dataclasses.replace(settings, client_id=document_url, client_auth="none")


def _register(
    connection: OpenConnection,
    settings: OAuthSettings,
    endpoint: str,
    metadata: dict[str, Any],
    deadline: Deadline,
) -> OAuthSettings:
    """Dynamic client registration, as in RFC 7591."""
    body = jsontext.dumps(metadata).encode()
    response = provider_requests.send(
        connection, "POST", endpoint, deadline, {"Content-Type": "application/json"}, body
    )
    reply = provider_requests.json_object(response, deadline)
    client_id, secret = reply.get("client_id"), reply.get("client_secret") or ""
    if response.status >= 300 or not (client_id and _is_text(client_id) and _is_text(secret)):
        said = ": ".join(
            text for text in (reply.get("error"), reply.get("error_description")) if isinstance(text, str)
        )
        quoted = http_replies.excerpt(connection.scrubber.text(said)) or "no client_id"
        cause = f"Its provider answered the registration with HTTP {response.status} ({quoted})."
        raise no_token(connection, f"{cause} {_REGISTER_BY_HAND}")
    method = str(reply.get("token_endpoint_auth_method", metadata["token_endpoint_auth_method"]))
    client_auth = _CLIENT_AUTH.get(method, "basic")
    return dataclasses.replace(
        settings,
        client_id=client_id,
        client_secret="" if client_auth == "none" else secret,
        client_auth=client_auth,
    )


def _is_text(value: Any) -> bool:
    return isinstance(value, str) and value.isprintable() and len(value) <= MAX_LENGTH
