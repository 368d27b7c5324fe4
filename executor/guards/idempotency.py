"""A key lets its call run at most once. Replies are stored encrypted, since they may hold secrets."""

import time
from typing import Any, NamedTuple

from executor.audit import leases
from executor.core.config import config
from executor.core.errors import Failure
from executor.storage import vault
from executor.storage.group_commit import read, write
from registry import jsontext
from registry.identity import Identity
from registry.models import IdempotencyKey

_TABLE = IdempotencyKey._meta.db_table
_CLAIM = f"""
INSERT INTO {_TABLE} (key, fingerprint, call_id, reply, abandoned_after, expires_at) VALUES (?, ?, ?, '', ?, ?)
ON CONFLICT (key) DO UPDATE SET fingerprint = excluded.fingerprint, call_id = excluded.call_id, reply = '',
    abandoned_after = excluded.abandoned_after, expires_at = excluded.expires_at
WHERE {_TABLE}.expires_at < ? AND {_TABLE}.abandoned_after < ?
RETURNING call_id
"""


class Stored(NamedTuple):
    document: dict[str, Any]
    status: int
    secrets: list[str]  # For masking wherever the result goes next.


def in_progress(**extra: str) -> Failure:
    message = "The first call with this Idempotency-Key is still running. Send the same call again shortly."
    return Failure("in_progress", message, retry_after=1, extra=extra)


def claim(identity: Identity, key: tuple[str, int], call_id: str, *meaning: Any) -> Stored | None:
    """The stored reply; or None, and then the call must `settle` or `release` the key."""
    name = vault.sign("key", identity.scope, jsontext.dumps(key))
    fingerprint = vault.sign("call", jsontext.canonical(meaning))
    while True:
        now = time.time()
        if write(
            _CLAIM, name, fingerprint, call_id, leases.expiry(), now + config.idempotency_seconds, now, now
        ):
            leases.acquire(call_id)
            return None
        found = read(f"SELECT fingerprint, call_id, reply, abandoned_after FROM {_TABLE} WHERE key = ?", name)
        if found:  # Otherwise its holder has just released it.
            break
    known, first_id, reply, abandoned_after = found[0]
    if known != fingerprint:
        raise Failure(
            "conflict", "This Idempotency-Key was used for a different call. Use a new key for each call."
        )
    if reply:
        return Stored(*vault.decrypt_json(reply))
    if abandoned_after > now or leases.is_queued(first_id):
        raise in_progress(first_call_id=first_id)
    message = (
        f"The server stopped during the first call with this key ({first_id}). "
        "The action may have happened; check before you repeat it with a new key."
    )
    raise Failure("outcome_unknown", message, fault="system", started=True)


def settle(call_id: str, stored: Stored) -> None:
    update = f"UPDATE {_TABLE} SET reply = ?, abandoned_after = 0, expires_at = ? WHERE call_id = ?"
    write(update, vault.encrypt_json(stored), time.time() + config.idempotency_seconds, call_id)


def release(call_id: str) -> None:
    write(f"DELETE FROM {_TABLE} WHERE call_id = ?", call_id)
