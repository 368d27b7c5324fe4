"""Takes the provider's access tokens in place of API keys."""

import math
import time
from datetime import UTC, datetime
from typing import Any, NamedTuple

from administration.actions import links
from administration.single_sign_on.claims import statement_of
from executor.catalog.lookup import Catalog, Credential
from executor.core.config import config
from executor.guards.authentication import reject
from executor.storage.group_commit import release_connection
from registry.models import ApiKey
from registry.names import SUBJECT

_RECHECK_SECONDS = 300  # A token stops working this long after its signing key is seen to be withdrawn.
_MAX_REMEMBERED = 20_000
_ID_TOKEN_CLAIMS = frozenset({"at_hash", "c_hash", "events"})
_ACCESS_TOKEN_CLAIMS = frozenset({"scope", "scp", "azpacr", "appidacr"})


class _Verified(NamedTuple):
    key_id: str
    caller: str
    until: float


# What a token proves does not depend on the registry, so this outlasts a generation. It is keyed by digest.
_verified: dict[str, _Verified] = {}


def is_access_token(key: str) -> bool:
    """None of Toolcrib's own keys and tokens holds a dot."""
    return bool(config.oidc_audience) and key.count(".") == 2


def known_caller(key: str) -> str | None:
    """Returns whose token this is, if this process has ever verified it. It is for counting, and admits nobody."""
    known = _verified.get(ApiKey.digest_of(key)) if is_access_token(key) else None
    return known.caller if known else None


def authenticate(catalog: Catalog, token: str, address: str) -> Credential:
    digest = ApiKey.digest_of(token)
    known = _verified.get(digest)
    if known and time.time() < known.until and (credential := catalog.credential_with_id(known.key_id)):
        return credential
    claims, issued_at = _verify(token, address)
    try:
        link = links.recognize(statement_of(claims, datetime.fromtimestamp(issued_at, UTC)))
    finally:
        release_connection()
    catalog.forget_credential(link.key_id)  # This request's catalog is older than the token's groups.
    credential = catalog.credential_with_id(link.key_id)
    if credential is None:
        raise reject("The access token is for a caller who is disabled in Toolcrib.", address)
    if len(_verified) >= _MAX_REMEMBERED:
        _verified.clear()
    until = min(claims["exp"], issued_at + config.oidc_confirm_seconds, time.time() + _RECHECK_SECONDS)
    _verified[digest] = _Verified(link.key_id, credential.identity.name, until)
    return credential


def _verify(text: str, address: str) -> tuple[dict[str, Any], float]:
    """Returns the claims, and the time at which the provider vouched for them."""
    from joserfc.errors import ClaimError, ExpiredTokenError
    from joserfc.jwt import JWTClaimsRegistry

    from administration.single_sign_on.provider import CLOCK_SKEW_SECONDS, BadToken, provider

    try:
        token = provider().decode(text)
        JWTClaimsRegistry(
            leeway=CLOCK_SKEW_SECONDS,
            iss={"essential": True, "value": provider().published().metadata["issuer"]},
            aud={"essential": True, "value": config.oidc_audience},
            sub={"essential": True},
            exp={"essential": True},
        ).validate(token.claims)
        problem = _problem_with(token.header, token.claims)
    except BadToken as error:
        problem = str(error)
    except ExpiredTokenError:
        problem = "has expired. Get a new one"
    except ClaimError as error:
        problem = {
            "iss": "is from another issuer than TOOLCRIB_OIDC_ISSUER",
            "aud": "is for another audience than TOOLCRIB_OIDC_AUDIENCE",
            "nbf": "is not valid yet",
        }.get(error.claim, f"has a missing or wrong {error.claim} claim")
    if problem:
        raise reject(f"The access token {problem}.", address)
    return token.claims, min(_issued_at(token.claims), time.time())


def _issued_at(claims: dict[str, Any]) -> float:
    """A token that does not say counts as so old that it reaches the bound as it expires."""
    return float(claims.get("iat", claims["exp"] - config.oidc_confirm_seconds))


def _problem_with(header: dict[str, Any], claims: dict[str, Any]) -> str | None:
    now = time.time()
    if claims["exp"] <= now:  # The allowance for clocks is for a token's start, and never lengthens its life.
        return "has expired. Get a new one"
    if _is_id_token(header, claims):
        return "is an ID token. Send the access token that came with it"
    if isinstance(claims.get("cnf"), dict):
        return "is bound to a key or a certificate, which is not supported. Send a bearer token"
    if not SUBJECT.fullmatch(claims["sub"]):
        return "has a missing or wrong sub claim"
    latest_start = math.inf if "iat" in claims else now + 1
    if not now - config.oidc_confirm_seconds < _issued_at(claims) <= latest_start:
        return f"may be used for only {config.oidc_confirm_seconds:,} seconds after its iat. Get a new one"
    return None


def _is_id_token(header: dict[str, Any], claims: dict[str, Any]) -> bool:
    """Only some providers mark their access tokens as RFC 9068 asks, so the others are told by their claims."""
    if str(header.get("typ")).lower().removeprefix("application/") == "at+jwt":
        return False
    # Keycloak and Cognito each have a claim for the type.
    if claims.get("typ") == "ID" or claims.get("token_use") == "id" or _ID_TOKEN_CLAIMS & claims.keys():
        return True
    audiences = claims["aud"] if isinstance(claims["aud"], list) else [claims["aud"]]
    looks_like_one = "nonce" in claims or config.oidc_client_id in audiences
    return looks_like_one and _ACCESS_TOKEN_CLAIMS.isdisjoint(claims)
