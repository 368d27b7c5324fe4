"""The authorization code grant with PKCE, by which a person lets Toolcrib use their account at a provider."""

import dataclasses
import math
import secrets
import time
from dataclasses import dataclass, field
from typing import Any, Self
from urllib.parse import parse_qs, urlsplit

from executor.connections.oauth import registration
from executor.connections.oauth.provider_requests import no_token
from executor.connections.oauth.settings import OAuthSettings
from executor.connections.oauth.token_endpoint import IssuedTokens, post_as_client, request_tokens
from executor.connections.open_connection import OpenConnection
from executor.core.deadline import Deadline
from executor.core.errors import Failure

_OFFLINE_ACCESS = "offline_access"


@dataclass(frozen=True, repr=False)
class Authorization:
    """A person's visit to the provider, from when it is prepared until they come back with a code."""

    # These are the settings after discovery. They hold a secret only if the client was registered for this visit.
    client: dict[str, Any]
    redirect_uri: str
    issuer: str | None = None
    expects_issuer: bool = False  # The provider says that it names itself in its answer (RFC 9207).
    state: str = field(default_factory=lambda: secrets.token_urlsafe(32))
    verifier: str = field(default_factory=lambda: secrets.token_urlsafe(48))

    @property
    def url(self) -> str:
        from authlib.oauth2.rfc6749.parameters import prepare_grant_uri
        from authlib.oauth2.rfc7636 import create_s256_code_challenge

        client = OAuthSettings(**self.client)
        address = client.authorization_url or ""
        # An OpenID provider ignores offline_access unless it is also told to ask for consent.
        asks_consent = _OFFLINE_ACCESS in (client.scope or "").split()
        return prepare_grant_uri(
            address,
            client.client_id,
            "code",
            self.redirect_uri,
            client.scope,
            self.state,
            code_challenge=create_s256_code_challenge(self.verifier),
            code_challenge_method="S256",
            resource=client.resource,
            audience=client.audience,
            prompt="consent" if asks_consent and "prompt" not in parse_qs(urlsplit(address).query) else None,
        )


@dataclass(frozen=True, repr=False)
class AccountTokens:
    """What is stored, encrypted, for one account. Its tokens go only to the addresses in `client`."""

    client: dict[str, Any]
    access_token: str
    refresh_token: str | None
    issued_at: float
    lifetime: float | None  # This is None if the provider stated none.

    @classmethod
    def of(cls, client: dict[str, Any], issued: IssuedTokens, issued_at: float) -> Self:
        lifetime = issued.lifetime if math.isfinite(issued.lifetime) else None
        return cls(client, issued.access_token, issued.refresh_token, issued_at, lifetime)

    @property
    def expires_at(self) -> float | None:
        return None if self.lifetime is None else self.issued_at + self.lifetime

    def mask_in(self, connection: OpenConnection) -> None:
        for secret in filter(None, (self.client["client_secret"], self.refresh_token, self.access_token)):
            connection.mask_too(secret)


def _with_secret(client: dict[str, Any], settings: OAuthSettings) -> OAuthSettings:
    """The connection's own secret is read at each use, so that it can be rotated under the accounts."""
    stored = OAuthSettings(**client)
    if not settings.client_id:
        return stored
    client_auth = settings.client_auth or stored.client_auth
    return dataclasses.replace(stored, client_secret=settings.client_secret, client_auth=client_auth)


def begin(
    connection: OpenConnection,
    settings: OAuthSettings,
    redirect_uri: str,
    document_url: str,
    deadline: Deadline,
) -> Authorization:
    """Finds the provider and a client where the settings name none. `document_url` serves Toolcrib's metadata."""
    if settings.token_url:
        return Authorization(vars(settings) | {"client_secret": ""}, redirect_uri)
    from executor.connections.oauth.discovery import discover  # This imports the MCP SDK.

    found = discover(connection, settings, deadline)
    authorization_url = settings.authorization_url or found.endpoint(connection, "authorization_endpoint")
    if not authorization_url or "S256" not in found.listed("code_challenge_methods_supported"):
        cause = "Its provider's metadata offers no sign-in with PKCE (S256)."
        raise no_token(connection, f"{cause} Set oauth2.authorization_url, token_url and client_id.")
    scopes = (found.settings.scope or "").split()
    # Without it many providers give no refresh token. Alone, it would replace the provider's default scopes.
    if scopes and not settings.scope and _OFFLINE_ACCESS in found.listed("scopes_supported"):
        scopes.append(_OFFLINE_ACCESS)
    client = dataclasses.replace(
        found.settings,
        client_secret="",
        authorization_url=authorization_url,
        revocation_url=settings.revocation_url or found.endpoint(connection, "revocation_endpoint"),
        scope=" ".join(dict.fromkeys(scopes)) or None,
    )
    if not client.client_id:
        client = registration.obtain_client(connection, client, found, redirect_uri, document_url, deadline)
    expects_issuer = found.metadata.get("authorization_response_iss_parameter_supported") is True
    return Authorization(vars(client), redirect_uri, found.issuer, expects_issuer)


def redeem(
    connection: OpenConnection,
    settings: OAuthSettings,
    authorization: Authorization,
    code: str,
    deadline: Deadline,
) -> AccountTokens:
    for secret in filter(None, (code, authorization.verifier, authorization.client["client_secret"])):
        connection.mask_too(secret)
    began = time.time()
    issued = request_tokens(
        connection,
        _with_secret(authorization.client, settings),
        deadline,
        "authorization_code",
        code=code,
        redirect_uri=authorization.redirect_uri,
        code_verifier=authorization.verifier,
    )
    return AccountTokens.of(authorization.client, issued, began)


def refresh(
    connection: OpenConnection, settings: OAuthSettings, tokens: AccountTokens, deadline: Deadline
) -> AccountTokens:
    began = time.time()
    client = _with_secret(tokens.client, settings)
    issued = request_tokens(connection, client, deadline, "refresh_token", refresh_token=tokens.refresh_token)
    # A provider that does not rotate refresh tokens sends none.
    issued = dataclasses.replace(issued, refresh_token=issued.refresh_token or tokens.refresh_token)
    return AccountTokens.of(tokens.client, issued, began)


def revoke(
    connection: OpenConnection, settings: OAuthSettings, tokens: AccountTokens, deadline: Deadline
) -> bool:
    """Returns whether the provider has confirmed it. RFC 7009 has a refresh token take its access tokens along."""
    from authlib.oauth2.rfc7009 import prepare_revoke_token_request

    client = _with_secret(tokens.client, settings)
    if not client.revocation_url:
        return False
    kind = "refresh_token" if tokens.refresh_token else "access_token"
    form, _ = prepare_revoke_token_request(tokens.refresh_token or tokens.access_token, kind)
    try:
        return post_as_client(connection, client, client.revocation_url, form, deadline).status < 300
    except (Failure, TimeoutError):
        return False
