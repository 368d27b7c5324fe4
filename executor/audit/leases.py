"""Tells a call that is still running from one whose process has died.

A running call holds a lease: a time, in its record, that its process keeps moving forward.
"""

import itertools
import logging
import os
import time

from executor.audit.logs import CALLS, CallRow, StoredRecord
from executor.core.errors import Failure
from executor.storage.group_commit import placeholders, read, write
from executor.storage.periodic import run_periodically
from registry import jsontext
from registry.models import IdempotencyKey, LongCall
from registry.models.audit import RUNNING

RENEWAL_SECONDS = 2
_LEASE_SECONDS = 8
_RENEWALS_PER_STATEMENT = 500

_LOST_WRITE = Failure("outcome_unknown", "The server stopped during this call. The action may have happened.")
_LOST_READ = Failure("unavailable", "The server stopped during this call. Send it again.")

_LONG_CALLS = LongCall._meta.db_table
_IDEMPOTENCY_KEYS = IdempotencyKey._meta.db_table
_QUEUED_IDS = f"SELECT id FROM {_LONG_CALLS} WHERE held_until > ?"

logger = logging.getLogger(__name__)
_leased_call_ids: set[str] = set()
_renewer_by_pid: dict[int, object] = {}  # A thread does not survive a fork, so each process starts its own.
_expired_at_last_check: set[int] = set()  # Positions of records.


def expiry() -> float:
    """Return the Unix time at which a lease that is taken or renewed at this moment ends."""
    return time.time() + _LEASE_SECONDS


def acquire(call_id: str) -> None:
    """Keep renewing this call's lease until `release`."""
    _leased_call_ids.add(call_id)
    token = object()
    # setdefault is atomic, so exactly one thread of the process gets its own token back.
    if _renewer_by_pid.setdefault(os.getpid(), token) is token:
        run_periodically(_renew, RENEWAL_SECONDS)


def release(call_id: str) -> None:
    _leased_call_ids.discard(call_id)


def _renew() -> None:
    remaining = iter(_leased_call_ids.copy())
    while call_ids := list(itertools.islice(remaining, _RENEWALS_PER_STATEMENT)):
        id_list = placeholders(len(call_ids))
        write(
            f"UPDATE {CALLS.table} SET abandoned_after = ? WHERE id IN {id_list} AND outcome = '{RUNNING}'",
            expiry(),
            *call_ids,
        )
        write(
            f"UPDATE {_IDEMPOTENCY_KEYS} SET abandoned_after = ? WHERE call_id IN {id_list}",
            expiry(),
            *call_ids,
        )


def is_queued(call_id: str) -> bool:
    """Return whether a long call is still held in the queue. It has no lease until a process starts it."""
    return bool(read(f"{_QUEUED_IDS} AND id = ?", time.time(), call_id))


def mark_abandoned_calls() -> None:
    """Record a failure for each call whose lease was expired at both this check and the one before.

    One check is not enough, because after a database outage a live process needs a moment to renew.
    """
    global _expired_at_last_check
    expired_before = _expired_at_last_check
    _expired_at_last_check = set()
    now = time.time()
    expired = f"outcome = '{RUNNING}' AND abandoned_after < ? AND id NOT IN ({_QUEUED_IDS})"
    for record in CALLS.select(f"{expired} LIMIT 5000", now, now):
        _expired_at_last_check.add(record.position)
        if record.position in expired_before and CALLS.is_genuine(record):
            _mark_abandoned(record)


def _mark_abandoned(record: StoredRecord[CallRow]) -> None:
    call_id = record.row.id
    only_reads = read(f"SELECT 1 FROM {_LONG_CALLS} WHERE id = ? AND NOT may_act", call_id)
    failure = _LOST_READ if only_reads else _LOST_WRITE
    row = record.row._replace(outcome=failure.code, error=jsontext.dumps(failure.document()))
    # The condition leaves the record alone if the call has ended or renewed its lease since it was read.
    updated = write(
        f"UPDATE {CALLS.table} SET outcome = ?, error = ?, signature = ?, abandoned_after = NULL "
        "WHERE sequence = ? AND signature = ? AND abandoned_after < ? RETURNING id",
        row.outcome,
        row.error,
        CALLS.sign(row),
        record.position,
        record.signature,
        time.time(),
    )
    if updated:
        logger.warning("Call %s was lost with its process, and is recorded as %s.", call_id, failure.code)
        if only_reads:  # A read is safe to send again, so its idempotency key is freed.
            write(f"DELETE FROM {_IDEMPOTENCY_KEYS} WHERE call_id = ?", call_id)
