"""Deletes the records of the oldest calls, and leaves the rest of the log verifiable.

First a new seal raises the chain's floor, which is the number of the last seal that is pruned.
Then the seals up to the floor are deleted, with the records that they list.
"""

import json
from collections.abc import Callable
from datetime import datetime

from administration.changes import changing, log_change, require
from executor.audit.logs import CALLS
from executor.audit.sealing import (
    SEALS_TABLE,
    STILL_RUNNING,
    SealRow,
    append_seal,
    latest_seal,
    next_seal,
    seal_all,
    seals_between,
    without_superseded,
)
from executor.core.errors import Failure
from executor.storage.group_commit import placeholders, write
from registry.identity import Identity
from registry.models import Approval, Overload

_BATCH_SIZE = 500
# A restore may lower the floor at any moment, so each deletion checks that its seal is still at or below it.
_IS_PRUNED = f"? <= (SELECT floor FROM {SEALS_TABLE} WHERE log = '{CALLS.name}' ORDER BY number DESC LIMIT 1)"


def prune(
    actor: Identity,
    before: datetime,
    progress: Callable[[int], None] = lambda count: None,
    *,
    force: bool = False,
) -> int:
    """Delete the calls, expired approvals and counts of overload from before a time. Return the number of calls.

    Records that were tampered with are evidence, so they are deleted only with `force`.
    """
    require(actor, "read_audit", None, "Pruning the log")
    seal_all()
    removed = _delete_up_to(_raise_floor(before, force), progress)
    Approval.objects.filter(expires_at__lt=min(before, datetime.now(before.tzinfo))).delete()
    Overload.objects.filter(minute__lt=before).delete()
    if removed or force:
        summary = {"before": before.isoformat(), "calls": removed, "forced": force}
        with changing():
            log_change(actor, "prune", "installation", "audit log", None, summary)
    return removed


def _raise_floor(before: datetime, force: bool) -> int:
    """Move the floor past the leading seals whose calls all began before a time, and return the floor."""
    head = latest_seal(CALLS)
    floor = head.floor
    has_records = False
    for seal in seals_between(CALLS, head.floor, head.number):
        if seal.is_genuine and seal.newest >= before.timestamp():
            break
        may_prune = force or (head.is_genuine and seal.number == floor + 1 and _is_intact(seal))
        if not may_prune:
            if latest_seal(CALLS).floor > head.floor:  # Another process is pruning, and deleted them.
                return head.floor
            message = "Pruning would hide tampering. Run toolcrib audit verify, and then prune with --force."
            raise Failure("conflict", message)
        floor = seal.number
        has_records = has_records or bool(seal.entries)
    if not (has_records or force):
        return head.floor
    while True:
        waiting = _waiting_without_removed_calls(head) if force else head.waiting
        if append_seal(next_seal(head)._replace(floor=max(floor, head.floor), waiting=waiting)):
            return floor
        if head.number and list(seals_between(CALLS, head.number - 1, head.number)) != [head]:
            return 0  # A restore has replaced the chain that was checked, or another process has pruned it.
        head = latest_seal(CALLS)


def _is_intact(seal: SealRow) -> bool:
    """Return whether a seal is genuine, and every record that it lists is still as it was sealed."""
    if not seal.is_genuine:
        return False
    entries = {entry.position: entry for entry in seal.unpack_entries()}
    records = CALLS.select(f"sequence IN {placeholders(len(entries))}", *entries) if entries else []
    missing = entries.keys() - {record.position for record in records}
    if missing and without_superseded(entries[position] for position in missing):
        return False
    return all(
        CALLS.is_genuine(record) and entries[record.position].matches(record.signature) for record in records
    )


def _waiting_without_removed_calls(head: SealRow) -> str:
    """Return the head's `waiting`, less the running calls whose record is gone and so can never be sealed."""
    waiting = head.waiting_positions() if head.is_genuine else {}
    kept = [
        (position, since)
        for position, since in waiting.items()
        if since != STILL_RUNNING or CALLS.select("sequence = ?", position)
    ]
    return json.dumps(kept)


def _delete_up_to(floor: int, progress: Callable[[int], None]) -> int:
    removed = 0
    positions: list[int] = []
    # This starts at the first seal, not at the old floor, in case an earlier run was cut short.
    for seal in seals_between(CALLS, 0, floor):
        if seal.is_genuine:
            positions += [entry.position for entry in seal.unpack_entries()]
        if len(positions) >= _BATCH_SIZE or seal.number == floor:
            if positions:
                condition = f"sequence IN {placeholders(len(positions))} AND {_IS_PRUNED}"
                delete_records = f"DELETE FROM {CALLS.table} WHERE {condition} RETURNING 1"
                removed += len(write(delete_records, *positions, seal.number))
            delete_seals = f"DELETE FROM {SEALS_TABLE} WHERE log = ? AND number <= ? AND {_IS_PRUNED}"
            write(delete_seals, CALLS.name, seal.number, seal.number)
            positions.clear()
            progress(removed)
    return removed
