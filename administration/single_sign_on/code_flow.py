"""The authorization code flow with PKCE, and the refresh of what it gave. Authlib speaks the protocol."""

import logging
import secrets
from typing import Any, NamedTuple

from authlib.common.errors import AuthlibBaseError
from authlib.integrations.httpx_client import OAuth2Client
from authlib.oidc.core import CodeIDToken
from joserfc.errors import JoseError

from administration.single_sign_on.claims import groups_in
from administration.single_sign_on.provider import (
    CLOCK_SKEW_SECONDS,
    TIMEOUT_SECONDS,
    BadToken,
    asking,
    get,
    provider,
    unavailable,
)
from executor.connections import tls
from executor.core.config import config
from registry.names import SUBJECT

logger = logging.getLogger(__name__)

_USEFUL_SCOPES = ("profile", "email", "groups", "offline_access")
# Google has no offline_access scope, and gives a refresh token only with these.
_EXTRA_PARAMETERS = {"https://accounts.google.com": {"access_type": "offline", "prompt": "consent"}}


class Attempt(NamedTuple):
    """What the browser's session keeps while the person is at the provider."""

    redirect_uri: str
    state: str
    nonce: str
    code_verifier: str

    @classmethod
    def new(cls, redirect_uri: str) -> "Attempt":
        return cls(redirect_uri, *(secrets.token_urlsafe(32) for _ in range(3)))


class GrantRefused(Exception):
    """The provider does not accept this code or refresh token, and never will."""


def _endpoint(name: str) -> str:
    if url := provider().published().metadata.get(name):
        return str(url)
    raise unavailable(f"{config.issuer} publishes no {name}.")


def _client() -> OAuth2Client:
    methods = provider().published().metadata.get("token_endpoint_auth_methods_supported") or ()
    needs_post = "client_secret_post" in methods and "client_secret_basic" not in methods
    method = "client_secret_post" if needs_post else "client_secret_basic"
    return OAuth2Client(
        config.oidc_client_id,
        config.oidc_client_secret or None,
        token_endpoint_auth_method=method if config.oidc_client_secret else "none",
        code_challenge_method="S256",
        timeout=TIMEOUT_SECONDS,
        verify=tls.context(None),
    )


def _scope() -> str:
    """Some providers refuse a request for a scope that they do not know."""
    supported = provider().published().metadata.get("scopes_supported") or ("profile", "email")
    wanted = config.oidc_scopes.replace(",", " ").split()
    wanted = wanted or [scope for scope in _USEFUL_SCOPES if scope in supported]
    return " ".join(dict.fromkeys(["openid", *wanted]))


def authorization_url(attempt: Attempt) -> str:
    with _client() as client:
        url, _ = client.create_authorization_url(
            _endpoint("authorization_endpoint"),
            scope=_scope(),
            **attempt._asdict(),
            **_EXTRA_PARAMETERS.get(config.issuer, {}),
        )
    return url


def redeem_code(attempt: Attempt, code: str) -> dict[str, Any]:
    tokens = _request_tokens(
        "authorization_code",
        code=code,
        redirect_uri=attempt.redirect_uri,
        code_verifier=attempt.code_verifier,
    )
    if not tokens.get("id_token"):
        raise unavailable("The provider gave no ID token. Allow this client the openid scope.")
    return tokens


def refresh(refresh_token: str) -> dict[str, Any]:
    return _request_tokens("refresh_token", refresh_token=refresh_token)


def _request_tokens(grant_type: str, **parameters: Any) -> dict[str, Any]:
    url = _endpoint("token_endpoint")
    try:
        with asking(url), _client() as client:
            return dict(client.fetch_token(url, grant_type=grant_type, **parameters))
    except AuthlibBaseError as error:
        if error.error == "invalid_grant":
            raise GrantRefused from None
        advice = "Check TOOLCRIB_OIDC_CLIENT_ID, TOOLCRIB_OIDC_CLIENT_SECRET and the client's grant types."
        raise unavailable(f"{url} answered {error.error}. {advice}") from None


def claims_of(tokens: dict[str, Any], *, nonce: str | None = None) -> dict[str, Any]:
    """Returns the claims of the checked ID token. If it has no groups, the UserInfo endpoint's are added."""
    claims = _id_token_claims(tokens, nonce) if tokens.get("id_token") else {}
    if groups_in(claims) is not None:
        return claims
    more = _user_info(tokens)
    if claims and more and more.get("sub") != claims["sub"]:
        raise unavailable("The provider's UserInfo is about someone else than its ID token.")
    return more | claims


def _id_token_claims(tokens: dict[str, Any], nonce: str | None) -> dict[str, Any]:
    try:
        token = provider().decode(tokens["id_token"], is_from_provider=True)
        claims = CodeIDToken(
            token.claims,
            token.header,
            {"iss": {"essential": True, "value": provider().published().metadata["issuer"]}},
            {"client_id": config.oidc_client_id, "nonce": nonce, "access_token": tokens.get("access_token")},
        )
        claims.validate(leeway=CLOCK_SKEW_SECONDS)
    except BadToken as problem:
        raise unavailable(f"The ID token {problem}.") from None
    except JoseError as error:
        raise unavailable(f"The ID token was refused: {error}") from None
    if not SUBJECT.fullmatch(claims["sub"]):
        raise unavailable("The ID token's sub is not 1 to 255 characters on one line.")
    return dict(claims)


def _user_info(tokens: dict[str, Any]) -> dict[str, Any]:
    url = provider().published().metadata.get("userinfo_endpoint")
    if not url:
        return {}
    with asking(url):
        response = get(url, {"Authorization": f"Bearer {tokens['access_token']}"})
        if response.status_code in (401, 403):  # The access token may be meant for another API.
            logger.warning("%s answered HTTP %s, so it gave no groups.", url, response.status_code)
            return {}
        return dict(response.raise_for_status().json())
