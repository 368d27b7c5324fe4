"""Encrypts and signs stored data, with two keys.

The secret key belongs to the operator, and can be rotated. It encrypts connections, webhooks and the lasting key.

The lasting key is generated once, and never changes. It signs and encrypts whatever must stay valid after a
rotation, such as the audit log and stored replies.
"""

import base64
import functools
import hashlib
import hmac
import secrets
from typing import Any

from cryptography.fernet import Fernet, InvalidToken
from django.conf import settings

from executor.core.errors import Failure
from executor.storage.group_commit import release_connection
from registry import jsontext
from registry.models import Connection, Installation, Webhook


def fingerprint(secret_key: str) -> str:
    """Return a value by which the database recognises its secret key, and which does not reveal the key."""
    return hmac.digest(secret_key.encode(), b"fingerprint", "sha256").hex()


def _cipher(secret_key: str) -> Fernet:
    return Fernet(base64.urlsafe_b64encode(hmac.digest(secret_key.encode(), b"connections", "sha256")))


def _key_was_rotated() -> Failure:
    return Failure("unavailable", "The secret key has been rotated. Restart this server with the new one.")


def encrypt_connection(fields: dict[str, Any]) -> str:
    """Call this inside `changing()`, so that the secret key cannot be rotated meanwhile."""
    if not Installation.objects.filter(secret_fingerprint=fingerprint(settings.SECRET_KEY)).exists():
        raise _key_was_rotated()
    return _cipher(settings.SECRET_KEY).encrypt(jsontext.dumps(fields).encode()).decode()


def decrypt_connection(ciphertext: str) -> dict[str, Any]:
    try:
        return dict(jsontext.loads(_cipher(settings.SECRET_KEY).decrypt(ciphertext).decode()))
    except InvalidToken:
        raise _key_was_rotated() from None


def reencrypt_all(old_key: str, new_key: str) -> None:
    """Encrypt all that the secret key protects with a new one. Call this inside `changing()`."""
    rows: list[Connection | Webhook] = [*Connection.objects.all(), *Webhook.objects.all()]
    for row in rows:
        row.sealed = _cipher(new_key).encrypt(_cipher(old_key).decrypt(row.sealed)).decode()
        row.save(update_fields=["sealed"])
    lasting = _cipher(old_key).decrypt(Installation.objects.get().lasting_key)
    Installation.objects.update(
        secret_fingerprint=fingerprint(new_key), lasting_key=_cipher(new_key).encrypt(lasting).decode()
    )


def new_lasting_key() -> str:
    """Generate a lasting key, and return it encrypted for `Installation.lasting_key`."""
    plaintext = jsontext.dumps({"key": secrets.token_hex(32)})
    return _cipher(settings.SECRET_KEY).encrypt(plaintext.encode()).decode()


@functools.cache
def lasting_key() -> str:
    try:
        return str(decrypt_connection(Installation.objects.get().lasting_key)["key"])
    finally:
        release_connection()


@functools.cache
def _signer() -> hashlib.blake2b:
    return hashlib.blake2b(key=bytes.fromhex(lasting_key()), digest_size=16)


def sign(*parts: Any) -> str:
    """Return a keyed hash of the parts.

    They are joined with NUL, which no part can hold: PostgreSQL cannot store it, and JSON escapes it.
    """
    signer = _signer().copy()
    signer.update("\0".join(map(str, parts)).encode("utf-8", "backslashreplace"))
    return signer.hexdigest()


def encrypt_json(value: Any) -> str:
    # What a model wrote may hold half of a surrogate pair, which UTF-8 can carry only as an escape.
    return _cipher(lasting_key()).encrypt(jsontext.dumps(value).encode("utf-8", "backslashreplace")).decode()


def decrypt_json(ciphertext: str) -> Any:
    return jsontext.loads(_cipher(lasting_key()).decrypt(ciphertext).decode())
