"""The client credentials grant (RFC 6749, section 4.4), by which Toolcrib gets a token in its own name."""

import math
import re
from typing import Any

from executor.connections import http, http_replies
from executor.connections.access_tokens import Token
from executor.connections.oauth import provider_requests
from executor.connections.oauth.settings import OAuthSettings
from executor.connections.open_connection import OpenConnection
from executor.core.deadline import Deadline

_TOKEN = re.compile(r"[\x21-\x7e]{4,16384}")  # It must fit a header, and be long enough to mask.
_CHECK_THE_CLIENT = (
    "Check oauth2.client_id and oauth2.client_secret, and whether the provider wants client_auth: {other}."
)
_ALLOW_THE_GRANT = "At the provider, allow this client the client_credentials grant."
_CHECK_THE_TARGET = "Check oauth2.resource and oauth2.audience."
_CHECK_THE_ADDRESS = "Check that oauth2.token_url is the provider's token endpoint."
_ADVICE = {
    "invalid_client": _CHECK_THE_CLIENT,
    "unauthorized_client": _ALLOW_THE_GRANT,
    "unsupported_grant_type": _ALLOW_THE_GRANT,
    "invalid_scope": "Check oauth2.scope.",
    "invalid_target": _CHECK_THE_TARGET,
    "invalid_resource": _CHECK_THE_TARGET,
}


def fetch_token(connection: OpenConnection, settings: OAuthSettings, deadline: Deadline) -> Token:
    """Asks the provider for a token, which the connection masks from then on."""
    with connection.scrubbing_failures():
        if not settings.token_url:
            from executor.connections.oauth.discovery import discover  # This imports the MCP SDK.

            settings = discover(connection, settings, deadline)
        return _request_token(connection, settings, deadline)


def _request_token(connection: OpenConnection, settings: OAuthSettings, deadline: Deadline) -> Token:
    from authlib.oauth2.auth import ClientAuth
    from authlib.oauth2.rfc6749.parameters import prepare_token_request

    form = prepare_token_request(
        "client_credentials", scope=settings.scope, audience=settings.audience, resource=settings.resource
    )
    method = f"client_secret_{settings.client_auth or 'basic'}"
    url, headers, form = ClientAuth(settings.client_id, settings.client_secret, method).prepare(
        "POST", settings.token_url or "", {"Content-Type": http.FORM}, form
    )
    if "Authorization" in headers:
        connection.mask_too(headers["Authorization"])
    response = provider_requests.send(connection, "POST", url, deadline, dict(headers), form.encode())
    reply = provider_requests.json_object(response, deadline)
    value = reply.get("access_token")
    if response.status >= 300 or not value:
        raise provider_requests.no_token(connection, _refusal(connection, settings, response.status, reply))
    if not (isinstance(value, str) and _TOKEN.fullmatch(value)):
        cause = "The provider's access_token is not 4 to 16,384 characters that a header can hold."
        raise provider_requests.no_token(connection, cause)
    connection.mask_too(value)
    # Providers have many names for a bearer token, so only the types that are known to differ are refused.
    if str(reply.get("token_type")).lower() in ("dpop", "mac", "pop", "n_a"):
        cause = f"The provider gave a {reply['token_type']} token. Have it give this client bearer tokens."
        raise provider_requests.no_token(connection, cause)
    return Token(value, _lifetime(reply.get("expires_in")))


def _lifetime(expires_in: Any) -> float:
    """Some providers write the number as a string, and some write 0 for a token that never expires."""
    try:
        seconds = float(expires_in)
    except (TypeError, ValueError, OverflowError):
        return math.inf
    return seconds if seconds > 0 else math.inf


def _refusal(connection: OpenConnection, settings: OAuthSettings, status: int, reply: dict[str, Any]) -> str:
    """Quotes only the fields of an OAuth error. Any other reply could hold a token under another name."""
    error = reply.get("error")
    said = ": ".join(text for text in (error, reply.get("error_description")) if isinstance(text, str))
    if status == 401:
        advice = _CHECK_THE_CLIENT
    elif said:
        advice = "Check the connection's oauth2 against the client's settings at the provider."
    else:
        advice = _CHECK_THE_ADDRESS
    advice = _ADVICE.get(str(error), advice).format(
        other="basic" if settings.client_auth == "post" else "post"
    )
    quoted = f"({http_replies.excerpt(connection.scrubber.text(said))})" if said else "with no access_token"
    return f"The provider answered HTTP {status} {quoted}. {advice}"
