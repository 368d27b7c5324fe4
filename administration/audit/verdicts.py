"""Runs a verification of the audit log, and stores its verdict for the browser to show."""

import dataclasses
import threading
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from django.utils import timezone

from administration.changes import require
from executor.audit.logs import Log
from executor.audit.verifying import Verdict, parse_checkpoint, verify
from executor.storage import vault
from executor.storage.group_commit import release_connection
from registry import jsontext
from registry.identity import Identity
from registry.models import Verification

# A running verification updates `alive_at` this often. One that stops doing so has lost its process.
_HEARTBEAT_INTERVAL = timedelta(seconds=6)
_PRESUMED_DEAD_AFTER = timedelta(seconds=60)


def verify_and_keep(
    checkpoint: str | None = None, progress: Callable[[int], None] = lambda count: None
) -> Verdict:
    """Verify both logs, and store the verdict, signed, in place of the one before."""
    started_at = alive_at = timezone.now()

    def report_progress(count: int) -> None:
        nonlocal alive_at
        progress(count)
        if timezone.now() - alive_at > _HEARTBEAT_INTERVAL:
            alive_at = timezone.now()
            Verification.objects.update(alive_at=alive_at)
            release_connection()

    verdict = verify(checkpoint, report_progress)
    stored_verdict = dataclasses.asdict(verdict) | {"with_checkpoint": checkpoint is not None}
    fields = {
        "started_at": started_at,
        "alive_at": alive_at,
        "verdict": stored_verdict,
        "signature": _signature(started_at, stored_verdict),
    }
    Verification.objects.update_or_create(pk=1, defaults=fields)
    release_connection()
    return verdict


def _signature(started_at: object, verdict: Any) -> str:
    return vault.sign("verdict", started_at, jsontext.dumps(verdict))


def latest(reader: Identity) -> dict[str, Any] | None:
    """Return the running verification or the latest verdict. A verdict with a wrong signature counts as none."""
    require(reader, "read_audit", None, "Verifying the log")
    row = Verification.objects.first()
    if row and row.verdict is None and row.alive_at > timezone.now() - _PRESUMED_DEAD_AFTER:
        return {"running": True, "started_at": row.started_at}
    if row and isinstance(row.verdict, dict) and row.signature == _signature(row.started_at, row.verdict):
        return {"started_at": row.started_at, **row.verdict}
    return None


def tampering_with(reader: Identity, log: Log[Any], position: int) -> str | None:
    """Return a warning if this record's signature is wrong, or if the latest verification named it."""
    if not all(map(log.is_genuine, log.select(f"{log.position_column} = ?", position))):
        return "This record does not match its signature, so it has been tampered with. Do not trust what it shows."
    verdict = latest(reader) if reader.may_everywhere("read_audit") else None
    for named in (verdict or {}).get("named_records", ()):
        if (named["log"], named["position"]) == (log.name, position):
            return f"The last verification found that this record was tampered with: {named['finding']}"
    return None


def start(actor: Identity, checkpoint: str | None) -> None:
    """Start a verification unless one is running. It runs on a thread, as a million records take most of a
    minute.
    """
    parse_checkpoint(checkpoint)  # A malformed one is refused here, where the user can be told.
    if not (latest(actor) or {}).get("running"):
        now = timezone.now()
        Verification.objects.update_or_create(
            pk=1, defaults={"started_at": now, "alive_at": now, "verdict": None}
        )
        threading.Thread(target=verify_and_keep, args=[checkpoint], name="verify", daemon=True).start()
