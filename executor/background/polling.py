"""How a caller follows a long call, and cancels it."""

import time
from typing import Any

from executor.background import runner
from executor.background.runner import TABLE
from executor.catalog.lookup import current_catalog
from executor.core.errors import Failure
from executor.pipeline.stored_replies import redact_stored
from executor.storage import vault
from executor.storage.group_commit import read, release_connection, write
from registry.identity import Identity
from registry.models import CallRecord, LongCall
from registry.models.audit import RUNNING
from registry.models.state import ENDED, QUEUED, STARTED

_WAIT_FOR_STOP_SECONDS = 2


def progress(reader: Identity, record: CallRecord) -> dict[str, Any]:
    """A long call's state, and once it has ended, its reply. That may hold secrets, so only its caller gets it."""
    long_call = LongCall.objects.defer("request").filter(pk=record.id).first()
    if long_call is None:
        return {}
    if record.outcome == RUNNING:
        return {"state": QUEUED if long_call.state == QUEUED else STARTED}
    if long_call.scope != reader.scope or long_call.expires_at < time.time():
        return {"state": ENDED}
    reply = vault.decrypt_json(long_call.reply) if long_call.reply else None
    # If its process was lost, the record says so, and that overrides any reply that was kept.
    was_abandoned = record.error and (reply or {}).get("error", {}).get("code") != record.outcome
    if was_abandoned:
        reply = {"ok": False, "call_id": record.id, "tool": record.tool, "error": record.error}
    elif reply:
        release_connection()
        reply = redact_stored(current_catalog(), reader, reply).document
    return {"state": ENDED} | ({"reply": reply} if reply else {})


def may_cancel(actor: Identity, record: CallRecord) -> bool:
    is_own = record.caller == actor.name and actor.fixed_user_id in (None, record.user_id)
    return is_own or actor.may("set_policy", record.owner_name)


def cancel(actor: Identity, record: CallRecord) -> None:
    """Waits a moment for the tool to stop, and brings `record` up to date."""
    if not may_cancel(actor, record):
        raise Failure("forbidden", "Cancelling another's call needs the set_policy permission for its tool.")
    if record.outcome == "cancelled":
        return
    if record.outcome != RUNNING:
        raise Failure("conflict", f"This call has already ended, with {record.outcome}.")
    release_connection()
    if not read(f"SELECT 1 FROM {TABLE} WHERE id = ?", record.id):
        raise Failure("conflict", "Only a call that was sent with Prefer: respond-async can be cancelled.")
    cancellation = Failure(
        "cancelled", f"The call was cancelled by {actor.name} before it started. It has not run."
    )
    if not runner.end_unstarted(record.id, cancellation):
        # It has started, and the process that runs it watches this column.
        write(f"UPDATE {TABLE} SET cancelled_by = ? WHERE id = ?", actor.name, record.id)
    until = time.monotonic() + _WAIT_FOR_STOP_SECONDS
    record.refresh_from_db()
    while record.outcome == RUNNING and time.monotonic() < until:
        release_connection()
        time.sleep(0.1)
        record.refresh_from_db()
