"""Links finished records into a keyed hash chain, off the call path.

A record's own signature shows that it is genuine. The chain adds that none is missing.
"""

import json
import struct
import time
import uuid
from collections.abc import Iterator, Sequence
from datetime import UTC
from typing import Any, NamedTuple

from executor.audit import rollups
from executor.audit.logs import CALLS, LOGS, Log
from executor.storage import vault
from executor.storage.group_commit import placeholders, read, write
from registry.models import Seal
from registry.models.audit import RUNNING

TABLE = Seal._meta.db_table
ENTRY = struct.Struct("!q16s8s")  # A record's position, its id, and the start of its signature.
_MOST_PER_LINK = 2000
# PostgreSQL may commit a later position first, so a gap is watched for a while.
_GAP_SECONDS, _WIDEST_GAP = 300, 2000
SEEN_RUNNING = 0  # In `waiting`, where a gap has the time when it was noticed.


class Link(NamedTuple):
    log: str
    number: int = 0
    previous: str = ""
    entries: bytes = b""
    newest: float = 0.0
    through: int = 0
    waiting: str = "[]"
    floor: int = 0
    signature: str = ""

    def due_signature(self) -> str:
        return vault.sign(
            "link", *self[:3], self.entries.hex() if isinstance(self.entries, bytes) else "", *self[4:-1]
        )

    @property
    def is_genuine(self) -> bool:
        return self.signature == self.due_signature()


def _links(log: Log, condition: str, *parameters: Any) -> list[Link]:
    return [
        Link(*row)
        for row in read(
            f"SELECT {', '.join(Link._fields)} FROM {TABLE} WHERE log = ? {condition}", log.name, *parameters
        )
    ]


def head_of(log: Log) -> Link:
    return next(iter(_links(log, "ORDER BY number DESC LIMIT 1")), Link(log.name))


def links_of(log: Log, after: int, through: int) -> Iterator[Link]:
    while some := _links(log, "AND number > ? AND number <= ? ORDER BY number LIMIT 200", after, through):
        yield from some
        after = some[-1].number


def extend(head: Link, **fields: Any) -> bool:
    """False if another process added the next link first."""
    # A forged link must not get its claims signed into the next.
    base = head if head.is_genuine else Link(head.log, through=head.through)
    link = base._replace(number=head.number + 1, previous=head.signature, entries=b"", newest=0.0)._replace(
        **fields
    )
    insert = f"INSERT INTO {TABLE} ({', '.join(Link._fields)}) VALUES {placeholders(len(link))}"
    return bool(
        write(
            f"{insert} ON CONFLICT (log, number) DO NOTHING RETURNING number",
            *link[:-1],
            link.due_signature(),
        )
    )


def _entry(log: Log, row: Sequence[Any]) -> bytes:
    return ENTRY.pack(row[0], uuid.UUID(row[3]).bytes if log is CALLS else b"", bytes.fromhex(row[1])[:8])


def _seal_some(log: Log) -> bool:
    """Whether there may be more."""
    head, now = head_of(log), time.time()
    waited: dict[int, float] = dict(json.loads(head.waiting)) if head.is_genuine else {}
    late = log.rows(f"{log.position} IN {placeholders(len(waited))}", *waited) if waited else []
    new = log.rows_after(head.through, _MOST_PER_LINK)
    genuine = [row for row in late + new if log.is_genuine(row)]
    finished = [row for row in genuine if not (log is CALLS and row[4] == RUNNING)]
    earlier = {position for position, since in waited.items() if since == SEEN_RUNNING}
    running = earlier.union(row[0] for row in genuine).difference(row[0] for row in finished)
    is_full = len(new) == _MOST_PER_LINK
    if not (finished or is_full or running != earlier):
        return False
    through = max([head.through, *(row[0] for row in (new if is_full else genuine))])
    # Changes are made one at a time, so they leave no gap that could still be filled.
    gaps = (
        range(max(head.through, through - _MOST_PER_LINK - _WIDEST_GAP) + 1, through) if log is CALLS else ()
    )
    seen = {row[0] for row in late + new}
    missing = {
        p: since
        for p, since in (dict.fromkeys(gaps, now) | waited).items()
        if p not in seen and since > now - _GAP_SECONDS
    }
    added = extend(
        head,
        entries=b"".join(_entry(log, row) for row in finished),
        newest=max((row[2].replace(tzinfo=UTC).timestamp() for row in finished), default=0.0),
        through=through,
        waiting=json.dumps([*list(missing.items())[:_WIDEST_GAP], *((p, SEEN_RUNNING) for p in running)]),
    )
    if added and log is CALLS:
        rollups.add(finished)
    return is_full


def seal_all() -> None:
    for log in LOGS:
        while _seal_some(log):
            pass
