"""From an API key to an identity."""

import contextlib
import logging
import time

from django.db import Error as DatabaseError
from django.utils import timezone

from executor.catalog.lookup import Catalog, Credential
from executor.core.errors import Failure
from executor.limits.rate_limits import Limit, Rate, database_counter
from executor.storage.group_commit import release_connection
from executor.telemetry import metrics
from registry.models import ApiKey, RateWindow

logger = logging.getLogger(__name__)

_LAST_USE_PRECISION_SECONDS = 60
# This limit is never reached. Its window serves as a counter that all servers share.
_REJECTIONS = Limit("turned-away", Rate(2**62, "day"))
_last_use_written_at: dict[str, float] = {}


def authenticate(catalog: Catalog, key: str, address: str) -> Credential:
    credential = catalog.credential(key)
    if credential is None:
        raise reject("The API key is wrong or has been revoked.", address)
    if credential.expires_at and credential.has_expired:
        raise reject(f"The API key expired at {credential.expires_at.isoformat()}. Use a new one.", address)
    _note_use(credential.key_id)
    return credential


def _note_use(key_id: str) -> None:
    """Updates the key's `last_used_at`, but so seldom that calls do not pay for a write."""
    now = time.time()
    if now - _last_use_written_at.get(key_id, 0) > _LAST_USE_PRECISION_SECONDS:
        _last_use_written_at[key_id] = now
        with contextlib.suppress(DatabaseError):
            ApiKey.objects.filter(pk=key_id).update(last_used_at=timezone.now())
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
