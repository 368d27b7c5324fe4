"""Keeps the outcome of the latest verification, for the browser to show."""

import dataclasses
import threading
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from django.utils import timezone

from administration.changes import require
from executor.audit.verifying import Verdict, parse_checkpoint, verify
from executor.storage import vault
from executor.storage.group_commit import release_connection
from registry import jsontext
from registry.identity import Identity
from registry.models import Verification

_SILENCE = timedelta(seconds=60)


def _require_rights(actor: Identity) -> None:
    require(actor, "read_audit", None, "Verifying the log")


def verify_and_keep(
    checkpoint: str | None = None, progress: Callable[[int], None] = lambda count: None
) -> Verdict:
    began = alive_at = timezone.now()

    def still_going(count: int) -> None:
        nonlocal alive_at
        progress(count)
        if timezone.now() - alive_at > _SILENCE / 10:
            Verification.objects.update(alive_at=(alive_at := timezone.now()))
            release_connection()

    verdict = verify(checkpoint, still_going)
    kept = dataclasses.asdict(verdict) | {"with_checkpoint": checkpoint is not None}
    fields = {
        "started_at": began,
        "alive_at": alive_at,
        "verdict": kept,
        "signature": _signature(began, kept),
    }
    Verification.objects.update_or_create(pk=1, defaults=fields)
    release_connection()
    return verdict


def _signature(began: object, verdict: Any) -> str:
    return vault.sign("verdict", began, jsontext.dumps(verdict))


def latest(reader: Identity) -> dict[str, Any] | None:
    _require_rights(reader)
    row = Verification.objects.first()
    if row and row.verdict is None and row.alive_at > timezone.now() - _SILENCE:
        return {"running": True, "started_at": row.started_at}
    if row and row.signature == _signature(row.started_at, row.verdict):
        return {"started_at": row.started_at, **row.verdict}
    return None


def start(actor: Identity, checkpoint: str | None) -> None:
    """In the background, since a million records take most of a minute."""
    parse_checkpoint(checkpoint)
    if not (latest(actor) or {}).get("running"):
        now = timezone.now()
        Verification.objects.update_or_create(
            pk=1, defaults={"started_at": now, "alive_at": now, "verdict": None}
        )
        threading.Thread(target=verify_and_keep, args=[checkpoint], name="verify", daemon=True).start()
