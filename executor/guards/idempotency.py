"""A key lets its call run at most once. Replies are stored encrypted, since they may hold secrets."""

import re
import time
from typing import Any, NamedTuple

from executor.audit import leases
from executor.call.state import CallState
from executor.catalog.compiled import CompiledVersion
from executor.core.config import config
from executor.core.errors import Failure
from executor.kinds import KINDS
from executor.sdk.attachments import Attachments
from executor.storage import vault
from executor.storage.group_commit import read, write
from registry import jsontext
from registry.identity import Identity
from registry.models import IdempotencyKey

_TABLE = IdempotencyKey._meta.db_table
# An existing row is taken over only once it has expired and its call is over.
_CLAIM = f"""
INSERT INTO {_TABLE} (key, fingerprint, call_id, reply, abandoned_after, expires_at) VALUES (?, ?, ?, '', ?, ?)
ON CONFLICT (key) DO UPDATE SET fingerprint = excluded.fingerprint, call_id = excluded.call_id, reply = '',
    abandoned_after = excluded.abandoned_after, expires_at = excluded.expires_at
WHERE {_TABLE}.expires_at < ? AND {_TABLE}.abandoned_after < ?
RETURNING call_id
"""
_IS_LIVE = f"SELECT 1 FROM {_TABLE} WHERE key = ? AND (expires_at >= ? OR abandoned_after >= ?)"
# The header's standard writes a key as a quoted string (RFC 8941), and most clients send it bare.
_QUOTED = re.compile(r'"((?:[^"\\]|\\["\\])+)"')


class Stored(NamedTuple):
    """The reply to the first call with a key. It is stored as a list, in this order."""

    document: dict[str, Any]
    status: int
    secrets: list[str]  # These are masked wherever the result goes next.
    attachment_layout: dict[str, Any] | None = None


def in_progress(**extra: str) -> Failure:
    message = "The first call with this Idempotency-Key is still running. Send the same call again shortly."
    return Failure("in_progress", message, retry_after=1, extra=extra)


def key_in_force(state: CallState, version: CompiledVersion) -> str | None:
    """A key costs two commits and a stored reply. A client that sends one with every call can spare reads that."""
    call, entry = state.call, state.resolution.entry
    if not call.key_is_for_writes:
        return call.idempotency_key
    # A read may still call a write, change its session, or use up an approval.
    may_act = version.writes or not KINDS[version.definition.kind].confined or version.plan.tools
    may_need_approval = entry and (
        entry.requires_approval or any(rule.then == "require_approval" for rule in entry.rules)
    )
    return call.idempotency_key if may_act or call.session_id or may_need_approval else None


def claim_or_replay(state: CallState, key: str, version: CompiledVersion) -> bool:
    """Claims the key for this call. If an earlier call had it, returns True and makes its reply the outcome."""
    call = state.call
    request = call.tool, call.version, call.user_id, call.session_id, state.arguments.canonical(version)
    # The reply to a trial, which may have been rolled back, must not answer a real call.
    trial = ["trial"] if call.trial else []
    # A replay checks no tool's access, so a program's reply must not cross into another toolset.
    toolset = [call.identity.toolset] if call.is_program else []
    stored = claim(call.identity, key, state.call_id, *request, *trial, *toolset, position=call.position)
    if stored is None:
        state.admission.claimed_key = True
        return False
    state.privacy.secrets.update(stored.secrets)
    state.outcome.replay = stored.document
    state.outcome.result = stored.document.get("result")
    if stored.attachment_layout:
        state.outcome.attachments = Attachments.restored(stored.document | stored.attachment_layout)
    if "error" in stored.document:
        state.outcome.failure = Failure.restored(stored.document["error"], stored.status)
    return True


def claim(identity: Identity, key: str, call_id: str, *request: Any, position: int = 0) -> Stored | None:
    """Returns the stored reply to the same request. With None, the call must `settle` or `release` the key."""
    name = _row_name(identity, key, position)
    fingerprint = vault.sign("call", jsontext.canonical(request))
    while True:
        now = time.time()
        expires_at = now + config.idempotency_seconds
        if write(_CLAIM, name, fingerprint, call_id, leases.expiry(), expires_at, now, now):
            leases.acquire(call_id)
            return None
        rows = read(f"SELECT fingerprint, call_id, reply, abandoned_after FROM {_TABLE} WHERE key = ?", name)
        if rows:  # Otherwise its holder has just released it.
            break
    first_fingerprint, first_id, reply, abandoned_after = rows[0]
    if first_fingerprint != fingerprint:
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


def _row_name(identity: Identity, key: str, position: int) -> str:
    """Returns the name under which the key is stored, which is the same whether it came quoted or bare."""
    as_sent = vault.sign("key", identity.scope, jsontext.dumps([key, position]))
    quoted = _QUOTED.fullmatch(key)
    # Format 1 stored a key with its quotes, and the call that used it must not run again after an upgrade.
    if not quoted or read(_IS_LIVE, as_sent, time.time(), time.time()):
        return as_sent
    return vault.sign("key", identity.scope, jsontext.dumps([re.sub(r"\\(.)", r"\1", quoted[1]), position]))


def settle(call_id: str, stored: Stored) -> None:
    """Stores the reply for later calls with the same key."""
    update = f"UPDATE {_TABLE} SET reply = ?, abandoned_after = 0, expires_at = ? WHERE call_id = ?"
    # A process of an earlier release, which may still be running, reads only the first three fields.
    fields = stored if stored.attachment_layout else stored[:3]
    write(update, vault.encrypt_json(fields), time.time() + config.idempotency_seconds, call_id)


def release(call_id: str) -> None:
    """Frees the key, so that the same call can be sent again and run."""
    write(f"DELETE FROM {_TABLE} WHERE call_id = ?", call_id)
