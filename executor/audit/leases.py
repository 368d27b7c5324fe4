"""Tells a call that is still running from one whose process has died. A live process keeps renewing its leases."""

import itertools
import os
import time

from executor.audit.logs import CALLS
from executor.chores import keep_doing
from executor.errors import Failure
from executor.lanes import places, write
from registry import jsontext
from registry.models import IdempotencyKey
from registry.models.audit import RUNNING

_LEASE_SECONDS, RENEWAL_SECONDS = 8, 2
_LOST = Failure("outcome_unknown", "The server stopped during this call. The action may have happened.")

_held: set[str] = set()
_renewing: dict[int, object] = {}  # By process, because a thread does not survive a fork.
_suspects: set[int] = set()


def until() -> float:
    return time.time() + _LEASE_SECONDS


def hold(call_id: str) -> None:
    _held.add(call_id)
    if _renewing.setdefault(os.getpid(), mine := object()) is mine:
        keep_doing(_renew, RENEWAL_SECONDS)


def let_go(call_id: str) -> None:
    _held.discard(call_id)


def _renew() -> None:
    held = iter(_held.copy())
    while some := list(itertools.islice(held, 500)):
        renewal = f"SET abandoned_after = ? WHERE %s IN {places(len(some))}"
        write(f"UPDATE {CALLS.table} {renewal % 'id'} AND outcome = '{RUNNING}'", until(), *some)
        write(f"UPDATE {IdempotencyKey._meta.db_table} {renewal % 'call_id'}", until(), *some)


def give_up_abandoned() -> None:
    """On the second sight of a lapsed lease, since after a database outage its holder needs a moment to renew it."""
    global _suspects
    earlier, _suspects = _suspects, set()
    for row in CALLS.rows(f"outcome = '{RUNNING}' AND abandoned_after < ? LIMIT 5000", time.time()):
        _suspects.add(row[0])
        if row[0] in earlier and CALLS.is_genuine(row):
            values = (*row[2:4], _LOST.code, jsontext.dumps(_LOST.document()), *row[6:])
            write(
                f"UPDATE {CALLS.table} SET outcome = ?, error = ?, signature = ?, abandoned_after = NULL "
                "WHERE sequence = ? AND signature = ? AND abandoned_after < ?",
                *(*values[2:4], CALLS.signature(values), *row[:2], time.time()),
            )
