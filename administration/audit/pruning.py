"""Removes the oldest calls. The chain itself says where it now begins, so the rest stays verifiable."""

import json
from collections.abc import Callable
from datetime import datetime

from administration.changes import changing, log_change, require
from executor.audit.logs import CALLS
from executor.audit.sealing import ENTRY, SEEN_RUNNING, TABLE, Link, extend, head_of, links_of, seal_all
from executor.core.errors import Failure
from executor.storage.group_commit import placeholders, write
from registry.identity import Identity
from registry.models import Approval


def prune(
    actor: Identity,
    before: datetime,
    progress: Callable[[int], None] = lambda count: None,
    *,
    force: bool = False,
) -> int:
    """`force` removes even what was tampered with."""
    require(actor, "read_audit", None, "Pruning the log")
    seal_all()
    head, removed, positions = _raise_floor(before, force), 0, list[int]()
    for link in links_of(CALLS, 0, head):  # From the start, in case an earlier run was cut short.
        positions += [entry[0] for entry in ENTRY.iter_unpack(link.entries)] if link.is_genuine else []
        if len(positions) >= 500 or link.number == head:
            if positions:
                deletion = (
                    f"DELETE FROM {CALLS.table} WHERE sequence IN {placeholders(len(positions))} RETURNING 1"
                )
                removed += len(write(deletion, *positions))
            write(f"DELETE FROM {TABLE} WHERE log = ? AND number <= ?", CALLS.name, link.number)
            positions.clear()
            progress(removed)
    Approval.objects.filter(expires_at__lt=min(before, datetime.now(before.tzinfo))).delete()
    if removed or force:
        with changing():
            log_change(
                actor,
                "prune",
                "installation",
                "audit log",
                None,
                {"before": before.isoformat(), "calls": removed, "forced": force},
            )
    return removed


def _is_intact(link: Link) -> bool:
    sealed = {position: signature.hex() for position, _, signature in ENTRY.iter_unpack(link.entries)}
    rows = CALLS.rows(f"sequence IN {placeholders(len(sealed))}", *sealed) if sealed else []
    return sealed == {row[0]: row[1][:16] for row in rows if CALLS.is_genuine(row)}


def _raise_floor(before: datetime, force: bool) -> int:
    head = head_of(CALLS)
    floor, count = head.floor, 0
    for link in links_of(CALLS, head.floor, head.number):
        if link.is_genuine and link.newest >= before.timestamp():
            break
        if not (
            force or (head.is_genuine and link.is_genuine and link.number == floor + 1 and _is_intact(link))
        ):
            if head_of(CALLS).floor > head.floor:  # Another process is pruning too.
                return head.floor
            message = "Pruning would hide tampering. Run toolcrib audit verify, and then prune with --force."
            raise Failure("conflict", message)
        floor, count = link.number, count + len(link.entries)
    if not (count or force):
        return head.floor
    while not extend(
        head, floor=max(floor, head.floor), waiting=_still_there(head) if force else head.waiting
    ):
        head = head_of(CALLS)
    return floor


def _still_there(head: Link) -> str:
    waiting = json.loads(head.waiting) if head.is_genuine else []
    return json.dumps(
        [(p, since) for p, since in waiting if since != SEEN_RUNNING or CALLS.rows("sequence = ?", p)]
    )
