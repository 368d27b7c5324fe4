"""Carries `notifications/cancelled` to the process that runs the call. Clients send it before the 2026 revision.

Request ids are unique only for one client, so each gets a random session id when it connects. Nothing is kept for it.
"""

import contextlib
import hashlib
import time
from collections.abc import Iterator

from django.http import HttpRequest

from executor.core.deadline import Deadline
from executor.storage.group_commit import release_connection
from registry.identity import Identity
from registry.models import McpCancellation

INTERVAL_SECONDS = 0.5
_KEPT_SECONDS = 10
_REASON = "The client cancelled the request"

_RequestKey = tuple[str, str, str | int]
_running: dict[
    _RequestKey, tuple[Deadline, float]
] = {}  # Each call that may be cancelled, and when it began.


def key_of(request: HttpRequest, identity: Identity, request_id: object) -> _RequestKey | None:
    session = request.META.get("HTTP_MCP_SESSION_ID")
    return (identity.scope, session, request_id) if session and isinstance(request_id, str | int) else None


@contextlib.contextmanager
def cancellable(key: _RequestKey | None, deadline: Deadline) -> Iterator[None]:
    if key:
        _running[key] = deadline, time.monotonic()
    try:
        yield
    finally:
        if key:
            _running.pop(key, None)


def cancellable_events(
    key: _RequestKey | None, deadline: Deadline, events: Iterator[bytes]
) -> Iterator[bytes]:
    with cancellable(key, deadline):
        yield from events


def cancel(key: _RequestKey) -> None:
    if running := _running.get(key):
        running[0].cancel(_REASON)
        return
    try:
        row = McpCancellation(key=_digest(key), expires_at=time.time() + _KEPT_SECONDS)
        McpCancellation.objects.bulk_create([row], ignore_conflicts=True)
    finally:
        release_connection()


def notice_cancellations() -> None:
    """Asks the database only while a call has been running for a while."""
    overdue = time.monotonic() - INTERVAL_SECONDS
    waiting = {
        _digest(key): deadline for key, (deadline, began) in _running.copy().items() if began <= overdue
    }
    if waiting:
        rows = McpCancellation.objects.filter(key__in=waiting, expires_at__gt=time.time())
        for digest in rows.values_list("key", flat=True):
            waiting[digest].cancel(_REASON)


def _digest(key: _RequestKey) -> str:
    return hashlib.sha256(ascii(key).encode()).hexdigest()
