"""Removes the oldest calls. The chain itself says where it now begins, so the rest stays verifiable."""

from collections.abc import Callable
from datetime import datetime

from executor.actions.changes import changing, log_change, require
from executor.audit.logs import CALLS
from executor.audit.sealing import ENTRY, TABLE, extend, head_of, links_of, seal_all
from executor.errors import Failure
from executor.lanes import places, write
from registry.identity import Identity
from registry.models import Approval


def prune(actor: Identity, before: datetime, progress: Callable[[int], None] = lambda count: None) -> int:
    require(actor, "read_audit", None, "Pruning the log")
    seal_all()
    head, removed, positions = _raise_floor(before), 0, list[int]()
    for link in links_of(CALLS, 0, head):  # From the start, in case an earlier run was cut short.
        positions += [entry[0] for entry in ENTRY.iter_unpack(link.entries)] if link.is_genuine else []
        if len(positions) >= 500 or link.number == head:
            if positions:
                deletion = f"DELETE FROM {CALLS.table} WHERE sequence IN {places(len(positions))} RETURNING 1"
                removed += len(write(deletion, *positions))
            write(f"DELETE FROM {TABLE} WHERE log = ? AND number <= ?", CALLS.name, link.number)
            positions.clear()
            progress(removed)
    Approval.objects.filter(expires_at__lt=min(before, datetime.now(before.tzinfo))).delete()
    if removed:
        with changing():
            log_change(
                actor,
                "prune",
                "installation",
                "audit log",
                None,
                {"before": before.isoformat(), "calls": removed},
            )
    return removed


def _raise_floor(before: datetime) -> int:
    head = head_of(CALLS)
    floor, count = head.floor, 0
    for link in links_of(CALLS, head.floor, head.number):
        if not (head.is_genuine and link.is_genuine and link.number == floor + 1):
            raise Failure(
                "conflict", "The chain is broken, and pruning would hide that. Run toolcrib audit verify."
            )
        if link.newest >= before.timestamp():
            break
        floor, count = link.number, count + len(link.entries)
    if not count:
        return head.floor
    while not extend(head, floor=max(floor, head.floor)):
        head = head_of(CALLS)
    return floor
