"""Tells a call that is still running from one whose process has died. A live process keeps renewing its leases."""

import itertools
import logging
import os
import time

from executor.audit.logs import CALLS
from executor.core.errors import Failure
from executor.storage.group_commit import placeholders, read, write
from executor.storage.periodic import run_periodically
from registry import jsontext
from registry.models import IdempotencyKey, LongCall
from registry.models.audit import RUNNING

_LEASE_SECONDS, RENEWAL_SECONDS = 8, 2
_LOST = Failure("outcome_unknown", "The server stopped during this call. The action may have happened.")

_LOST_READ = Failure("unavailable", "The server stopped during this call. Send it again.")
_LONG_CALLS = LongCall._meta.db_table
_QUEUED = f"SELECT id FROM {_LONG_CALLS} WHERE held_until > ?"

logger = logging.getLogger(__name__)
_held: set[str] = set()
_renewing: dict[int, object] = {}  # By process, because a thread does not survive a fork.
_suspects: set[int] = set()


def expiry() -> float:
    return time.time() + _LEASE_SECONDS


def acquire(call_id: str) -> None:
    _held.add(call_id)
    if _renewing.setdefault(os.getpid(), mine := object()) is mine:
        run_periodically(_renew, RENEWAL_SECONDS)


def release(call_id: str) -> None:
    _held.discard(call_id)


def _renew() -> None:
    held = iter(_held.copy())
    while some := list(itertools.islice(held, 500)):
        renewal = f"SET abandoned_after = ? WHERE %s IN {placeholders(len(some))}"
        write(f"UPDATE {CALLS.table} {renewal % 'id'} AND outcome = '{RUNNING}'", expiry(), *some)
        write(f"UPDATE {IdempotencyKey._meta.db_table} {renewal % 'call_id'}", expiry(), *some)


def is_queued(call_id: str) -> bool:
    """A long call has no lease until a process starts it."""
    return bool(read(f"{_QUEUED} AND id = ?", time.time(), call_id))


def mark_abandoned_calls() -> None:
    """On the second sight of a lapsed lease, since after a database outage its holder needs a moment to renew it."""
    global _suspects
    earlier, _suspects, now = _suspects, set(), time.time()
    lapsed = f"abandoned_after < ? AND id NOT IN ({_QUEUED})"
    for row in CALLS.rows(f"outcome = '{RUNNING}' AND {lapsed} LIMIT 5000", now, now):
        _suspects.add(row[0])
        if row[0] in earlier and CALLS.is_genuine(row):
            harmless = read(f"SELECT 1 FROM {_LONG_CALLS} WHERE id = ? AND NOT may_act", row[3])
            lost = _LOST_READ if harmless else _LOST
            values = (*row[2:4], lost.code, jsontext.dumps(lost.document()), *row[6:])
            given_up = write(
                f"UPDATE {CALLS.table} SET outcome = ?, error = ?, signature = ?, abandoned_after = NULL "
                "WHERE sequence = ? AND signature = ? AND abandoned_after < ? RETURNING id",
                *(*values[2:4], CALLS.signature(values), *row[:2], time.time()),
            )
            if given_up:
                logger.warning("Call %s was lost with its process, and is recorded as %s.", row[3], lost.code)
                if harmless:
                    write(f"DELETE FROM {IdempotencyKey._meta.db_table} WHERE call_id = ?", row[3])
