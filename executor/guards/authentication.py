"""From an API key to an identity."""

import contextlib
import logging
import time

from django.db import Error
from django.utils import timezone

from executor.catalog.lookup import Catalog, Credential
from executor.core.errors import Failure
from executor.limits.rate_limits import Limit, Rate, database_counter
from executor.storage.group_commit import release_connection
from executor.telemetry import metrics
from registry.models import ApiKey, RateWindow

logger = logging.getLogger(__name__)

_LAST_USE_PRECISION_SECONDS = 60
_TURNED_AWAY = Limit("turned-away", Rate(2**62, "day"))
_last_noted: dict[str, float] = {}


def authenticate(catalog: Catalog, key: str, address: str) -> Credential:
    credential = catalog.credential(key)
    if credential is None:
        raise turn_away("The API key is wrong or has been revoked.", address)
    if credential.expires_at and credential.has_expired:
        raise turn_away(
            f"The API key expired at {credential.expires_at.isoformat()}. Use a new one.", address
        )
    now = time.time()
    if now - _last_noted.get(credential.key_id, 0) > _LAST_USE_PRECISION_SECONDS:
        _last_noted[credential.key_id] = now
        with contextlib.suppress(Error):
            ApiKey.objects.filter(pk=credential.key_id).update(last_used_at=timezone.now())
        release_connection()
    return credential


def turn_away(reason: str, address: str) -> Failure:
    """Logged and counted but not stored, so that a stranger cannot fill the audit log."""
    logger.warning("Turned away a request from %s: %s", address, reason)
    metrics.count("unauthenticated")
    with contextlib.suppress(Error):
        database_counter.submit([_TURNED_AWAY])
    return Failure("unauthenticated", reason)


def turn_away_keyless(address: str) -> Failure:
    return turn_away("This needs an API key. Send it as the header Authorization: Bearer KEY.", address)


def turned_away_today() -> int:
    window = RateWindow.objects.filter(key=_TURNED_AWAY.window, ends_at__gt=time.time()).first()
    return window.used if window else 0
