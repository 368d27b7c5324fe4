"""From an API key or an OAuth token to an identity."""

import contextlib
import logging
import time

from django.db import Error as DatabaseError
from django.utils import timezone

from executor.call.request import Call
from executor.catalog.lookup import Catalog, Credential
from executor.core.config import config
from executor.core.errors import Failure
from executor.limits.rate_limits import Limit, Rate, database_counter
from executor.storage.group_commit import release_connection
from executor.telemetry import metrics
from registry.identity import Identity
from registry.models import ApiKey, OAuthGrant, RateWindow
from registry.models.oauth import ACCESS_TOKEN_PREFIX, GRANT_ID_PREFIX

logger = logging.getLogger(__name__)

_LAST_USE_PRECISION_SECONDS = 60
# This limit is never reached. Its window serves as a counter that all servers share.
_REJECTIONS = Limit("turned-away", Rate(2**62, "day"))
_last_use_written_at: dict[str, float] = {}


def authenticate(catalog: Catalog, key: str, address: str, mcp_toolset: str | None = None) -> Credential:
    """Only /mcp passes `mcp_toolset`: the NAME of /mcp/NAME, or "". Every other route thus refuses OAuth tokens."""
    if key.startswith(ACCESS_TOKEN_PREFIX):
        return _authenticate_token(catalog, key, address, mcp_toolset)
    credential = catalog.credential(key)
    if credential is None:
        lapse = " If it is a person's, they may have to sign in to Toolcrib again." if config.issuer else ""
        raise reject(f"The API key is wrong or has been revoked.{lapse}", address)
    if credential.expires_at and credential.has_expired:
        raise reject(f"The API key expired at {credential.expires_at.isoformat()}. Use a new one.", address)
    _note_use(credential.key_id)
    return credential


def _authenticate_token(catalog: Catalog, token: str, address: str, mcp_toolset: str | None) -> Credential:
    credential = catalog.token_credential(token)
    if credential is None or credential.has_expired:
        raise reject("The access token has expired or been revoked. Refresh it, or sign in again.", address)
    toolset = credential.identity.toolset or ""
    if toolset != mcp_toolset:
        raise reject(f"This access token works only at {f'/mcp/{toolset}'.rstrip('/')}.", address)
    _note_use(credential.key_id)
    return credential


def current_identity(catalog: Catalog, identity: Identity, key_id: str) -> Identity:
    """The same caller with the roles that they have now. Raises `forbidden` if they may no longer call at all.

    A request is authenticated when it arrives, but may make calls long after that. So each call comes here.
    """
    if identity.caller_id is None:  # Anonymous callers and the system's own have nothing to revoke.
        return identity
    if key_id:
        credential = catalog.credential_with_id(key_id)
        current = credential.identity if credential and not credential.has_expired else None
    else:
        current = catalog.caller(identity.name)
    if current is None or current.caller_id != identity.caller_id:
        message = "This call has not run: its key was revoked or has expired, or its caller was disabled or deleted."
        raise Failure("forbidden", message)
    if identity.toolset:
        current = current.in_toolset(identity.toolset)
    return current.in_role(identity.only_role) if identity.only_role else current


def authenticate_again(catalog: Catalog, call: Call) -> Failure | None:
    """Brings the call's identity up to date. Returns the refusal instead of raising it, for the record's sake."""
    try:
        call.identity = current_identity(catalog, call.identity, call.key_id)
    except Failure as lost_access:
        return lost_access
    return None


def _note_use(key_id: str) -> None:
    """Updates the key's `last_used_at`, but so seldom that calls do not pay for a write."""
    now = time.time()
    if now - _last_use_written_at.get(key_id, 0) > _LAST_USE_PRECISION_SECONDS:
        _last_use_written_at[key_id] = now
        with contextlib.suppress(DatabaseError):
            rows = OAuthGrant.objects.all() if key_id.startswith(GRANT_ID_PREFIX) else ApiKey.objects.all()
            rows.filter(pk=key_id).update(last_used_at=timezone.now())
        release_connection()


def reject(reason: str, address: str) -> Failure:
    """Logs and counts the request, but makes no audit record, so that a stranger cannot fill the audit log."""
    logger.warning("Turned away a request from %s: %s", address, reason)
    metrics.count("unauthenticated")
    with contextlib.suppress(DatabaseError):
        database_counter.submit([_REJECTIONS])
    return Failure("unauthenticated", reason)


def missing_key(address: str) -> Failure:
    return reject("This needs an API key. Send it as the header Authorization: Bearer KEY.", address)


def rejections_today() -> int:
    window = RateWindow.objects.filter(key=_REJECTIONS.window, ends_at__gt=time.time()).first()
    return window.used if window else 0
