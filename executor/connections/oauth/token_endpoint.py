"""Asks a provider's token endpoint for tokens, by any grant, and reads its reply."""

import math
import re
from dataclasses import dataclass, field
from typing import Any

from executor.connections import http, http_replies
from executor.connections.http_transport import Response
from executor.connections.oauth import provider_requests
from executor.connections.oauth.settings import OAuthSettings
from executor.connections.open_connection import OpenConnection
from executor.core.deadline import Deadline
from executor.core.errors import Failure

_TOKEN = re.compile(r"[\x21-\x7e]{4,16384}")  # It must fit a header, and be long enough to mask.
_CHECK_THE_CLIENT = (
    "Check oauth2.client_id and oauth2.client_secret, and whether the provider wants client_auth: {other}."
)
_ALLOW_THE_GRANT = "At the provider, allow this client the {grant} grant."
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


@dataclass(frozen=True)
class IssuedTokens:
    access_token: str = field(repr=False)
    refresh_token: str | None = field(repr=False)
    lifetime: float


class Refused(Failure):
    """The provider has answered without a token. `error` is its OAuth error code, if it gave one."""

    def __init__(self, failure: Failure, error: Any) -> None:
        super().__init__(failure.code, failure.message, fault=failure.fault)
        self.error = error


def post_as_client(
    connection: OpenConnection, settings: OAuthSettings, url: str, form: str, deadline: Deadline
) -> Response:
    """Sends a form to the provider, with the client's id and any secret."""
    from authlib.oauth2.auth import ClientAuth

    method = f"client_secret_{settings.client_auth or 'basic'}" if settings.client_secret else "none"
    url, headers, form = ClientAuth(settings.client_id, settings.client_secret, method).prepare(
        "POST", url, {"Content-Type": http.FORM}, form
    )
    if "Authorization" in headers:
        connection.mask_too(headers["Authorization"])
    return provider_requests.send(connection, "POST", url, deadline, dict(headers), form.encode())


def request_tokens(
    connection: OpenConnection, settings: OAuthSettings, deadline: Deadline, grant: str, **parameters: Any
) -> IssuedTokens:
    """Asks the provider for tokens, which the connection masks from then on."""
    from authlib.oauth2.rfc6749.parameters import prepare_token_request

    form = prepare_token_request(grant, resource=settings.resource, **parameters)
    response = post_as_client(connection, settings, settings.token_url or "", form, deadline)
    reply = provider_requests.json_object(response, deadline)
    value = reply.get("access_token")
    if response.status >= 300 or not value:
        cause = _refusal(connection, settings, grant, response.status, reply)
        raise Refused(provider_requests.no_token(connection, cause), reply.get("error"))
    if not (isinstance(value, str) and _TOKEN.fullmatch(value)):
        cause = "The provider's access_token is not 4 to 16,384 characters that a header can hold."
        raise provider_requests.no_token(connection, cause)
    connection.mask_too(value)
    # Providers have many names for a bearer token, so only the types that are known to differ are refused.
    if str(reply.get("token_type")).lower() in ("dpop", "mac", "pop", "n_a"):
        cause = f"The provider gave a {reply['token_type']} token. Have it give this client bearer tokens."
        raise provider_requests.no_token(connection, cause)
    refresh_token = reply.get("refresh_token")
    if not (isinstance(refresh_token, str) and refresh_token and refresh_token.isprintable()):
        return IssuedTokens(value, None, _lifetime(reply.get("expires_in")))
    connection.mask_too(refresh_token)
    return IssuedTokens(value, refresh_token, _lifetime(reply.get("expires_in")))


def _lifetime(expires_in: Any) -> float:
    """Some providers write the number as a string, and some write 0 for a token that never expires."""
    try:
        seconds = float(expires_in)
    except (TypeError, ValueError, OverflowError):
        return math.inf
    return seconds if seconds > 0 else math.inf


def _refusal(
    connection: OpenConnection, settings: OAuthSettings, grant: str, status: int, reply: dict[str, Any]
) -> str:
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
        grant=grant, other="basic" if settings.client_auth == "post" else "post"
    )
    quoted = f"({http_replies.excerpt(connection.scrubber.text(said))})" if said else "with no access_token"
    return f"The provider answered HTTP {status} {quoted}. {advice}"
