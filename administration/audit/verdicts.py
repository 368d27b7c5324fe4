"""Runs a verification of the audit log, and stores its verdict for the browser to show."""

import dataclasses
import threading
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from django.db import transaction
from django.utils import timezone

from administration.changes import require
from executor.alerts import events, outbox
from executor.audit.logs import Log
from executor.audit.verifying import Verdict, parse_checkpoint, verify
from executor.core.config import config
from executor.storage import vault
from executor.storage.group_commit import release_connection
from registry import jsontext
from registry.identity import Identity
from registry.models import Verification

# A running verification updates `alive_at` this often. One that stops doing so has lost its process.
_HEARTBEAT_INTERVAL = timedelta(seconds=6)
_PRESUMED_DEAD_AFTER = timedelta(seconds=60)
_SAME_FINDINGS_ALERT_EVERY = timedelta(days=1)
_REST_PER_WORK = 9  # A scheduled verification rests this many times as long as it works.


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
    with transaction.atomic():
        Verification.objects.update_or_create(pk=1, defaults=fields)
        if verdict.findings:
            _announce(verdict.findings)
    release_connection()
    return verdict


def _announce(findings: list[str]) -> None:
    event, until = events.VERIFICATION_FAILED, timezone.now() + _SAME_FINDINGS_ALERT_EVERY
    if outbox.listeners(event) and outbox.is_first(vault.sign(event, *findings), until):
        summary = f"The audit log failed verification. {' '.join(findings)}"
        url = outbox.page_url("/verification")
        outbox.raise_alert(outbox.Alert(event, summary, {"findings": findings}, url=url))


def verify_if_due() -> None:
    """Verify the log if a webhook would be told of a failure, and nobody has verified it lately."""
    if events.VERIFICATION_FAILED not in outbox.wanted_events():
        return
    if all(webhook.owner for webhook in outbox.listeners(events.VERIFICATION_FAILED)) or not _claim_run():
        return
    release_connection()
    resumed_at = time.thread_time()

    def rest(count: int) -> None:
        """Calls share this interpreter, so they must have most of its time."""
        nonlocal resumed_at
        time.sleep((time.thread_time() - resumed_at) * _REST_PER_WORK)
        resumed_at = time.thread_time()

    verify_and_keep(progress=rest)


def _claim_run() -> bool:
    """Every process asks. The one that moves the time makes the run."""
    now = timezone.now()
    row, is_new = Verification.objects.get_or_create(pk=1, defaults={"started_at": now, "alive_at": now})
    if is_new:
        return True
    if not _has_genuine_verdict(row):
        is_due = row.alive_at < now - _PRESUMED_DEAD_AFTER
    elif row.verdict["findings"]:
        # It stays until a person verifies again. A run without their checkpoint might find nothing wrong.
        is_due = False
    else:
        is_due = (now - row.started_at).total_seconds() >= config.verify_seconds
    unclaimed = Verification.objects.filter(alive_at=row.alive_at)
    return is_due and bool(unclaimed.update(started_at=now, alive_at=now, verdict=None))


def _has_genuine_verdict(row: Verification) -> bool:
    return isinstance(row.verdict, dict) and row.signature == _signature(row.started_at, row.verdict)


def _signature(started_at: object, verdict: Any) -> str:
    return vault.sign("verdict", started_at, jsontext.dumps(verdict))


def latest(reader: Identity) -> dict[str, Any] | None:
    """Return the running verification or the latest verdict. A verdict with a wrong signature counts as none."""
    require(reader, "read_audit", None, "Verifying the log")
    row = Verification.objects.first()
    if row and row.verdict is None and row.alive_at > timezone.now() - _PRESUMED_DEAD_AFTER:
        return {"running": True, "started_at": row.started_at}
    if row and _has_genuine_verdict(row):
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
