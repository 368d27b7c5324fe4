"""Encrypts connections' secrets with a key that is derived from the installation's secret key."""

import base64
import hmac
from typing import Any

from cryptography.fernet import Fernet, InvalidToken
from django.conf import settings

from executor.errors import Failure
from registry import jsontext
from registry.models import Connection, Installation


def fingerprint(secret_key: str) -> str:
    return hmac.digest(secret_key.encode(), b"fingerprint", "sha256").hex()


def _cipher(secret_key: str) -> Fernet:
    return Fernet(base64.urlsafe_b64encode(hmac.digest(secret_key.encode(), b"connections", "sha256")))


def _outdated() -> Failure:
    return Failure("unavailable", "The secret key has been rotated. Restart this server with the new one.")


def seal(fields: dict[str, Any]) -> str:
    """Call inside a change, so that the key cannot be rotated meanwhile."""
    if not Installation.objects.filter(secret_fingerprint=fingerprint(settings.SECRET_KEY)).exists():
        raise _outdated()
    return _cipher(settings.SECRET_KEY).encrypt(jsontext.dumps(fields).encode()).decode()


def unseal(sealed: str) -> dict[str, Any]:
    try:
        return dict(jsontext.loads(_cipher(settings.SECRET_KEY).decrypt(sealed).decode()))
    except InvalidToken:
        raise _outdated() from None


def reseal_all(old_key: str, new_key: str) -> None:
    """Call inside a change."""
    for connection in Connection.objects.all():
        connection.sealed = _cipher(new_key).encrypt(_cipher(old_key).decrypt(connection.sealed)).decode()
        connection.save(update_fields=["sealed"])
    Installation.objects.update(secret_fingerprint=fingerprint(new_key))
