"""Seals finished records into a keyed hash chain, in the background.

A record's own signature shows that it is genuine. The chain shows that no record is missing: each seal
lists the records that finished since the seal before it, and includes that seal's signature in its own.
"""

import json
import struct
import time
import uuid
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Any, NamedTuple

from executor.audit import alerting, rollups
from executor.audit.logs import (
    CALLS,
    LOGS,
    CallRow,
    Log,
    StoredRecord,
    SupersededRecord,
    superseded_positions,
)
from executor.storage import vault
from executor.storage.group_commit import IS_SQLITE, placeholders, read, write
from registry.models import Seal
from registry.models.audit import RUNNING

SEALS_TABLE = Seal._meta.db_table
# A seal waits for two sorts of position. A gap is listed with the time at which it was first seen,
# and a call that is still running is listed with this value.
STILL_RUNNING = 0

_ENTRY_FORMAT = struct.Struct("!q16s8s")  # The fields of a SealEntry.
_MAX_NEW_RECORDS_PER_SEAL = 2000
# PostgreSQL may commit a later position before an earlier one, so a gap may still be filled for a while.
# It is kept for longer than this while a transaction that could fill it is open.
_GAP_SECONDS = 300.0
_MAX_GAPS = 2000


class SealEntry(NamedTuple):
    """What a seal keeps of one record."""

    position: int
    call_id: bytes  # Zeros in the log of changes.
    signature_prefix: bytes

    def matches(self, signature: object) -> bool:
        """Return whether the record was sealed with this signature. A tampered column may hold any type."""
        return str(signature).startswith(self.signature_prefix.hex())


class SealRow(NamedTuple):
    """A row of `Seal`, whose model explains the fields. The defaults stand for a chain that is still empty."""

    log: str
    number: int = 0
    previous: str = ""
    entries: bytes = b""
    newest: float = 0.0
    through: int = 0
    waiting: str = "[]"
    floor: int = 0
    signature: str = ""

    def expected_signature(self) -> str:
        # In SQLite, a column that was tampered with may hold any type.
        entries = self.entries.hex() if isinstance(self.entries, bytes) else ""
        return vault.sign(
            "link",
            self.log,
            self.number,
            self.previous,
            entries,
            self.newest,
            self.through,
            self.waiting,
            self.floor,
        )

    @property
    def is_genuine(self) -> bool:
        return self.signature == self.expected_signature()

    def unpack_entries(self) -> Iterator[SealEntry]:
        return map(SealEntry._make, _ENTRY_FORMAT.iter_unpack(self.entries))

    def waiting_positions(self) -> dict[int, float]:
        """Map each position that is not sealed yet to `STILL_RUNNING`, or to when its gap was first seen."""
        return dict(json.loads(self.waiting))


_SEAL_COLUMNS = ", ".join(SealRow._fields)


def _select_seals(log: Log[Any], clauses: str, *parameters: Any) -> list[SealRow]:
    rows = read(f"SELECT {_SEAL_COLUMNS} FROM {SEALS_TABLE} WHERE log = ? {clauses}", log.name, *parameters)
    return [SealRow(*row) for row in rows]


def latest_seal(log: Log[Any]) -> SealRow:
    seals = _select_seals(log, "ORDER BY number DESC LIMIT 1")
    return seals[0] if seals else SealRow(log.name)


def seals_between(log: Log[Any], after: int, through: int) -> Iterator[SealRow]:
    """Yield the seals whose numbers are above `after` and at most `through`, in order."""
    clauses = "AND number > ? AND number <= ? ORDER BY number LIMIT 200"
    while seals := _select_seals(log, clauses, after, through):
        yield from seals
        after = seals[-1].number


def without_superseded(entries: Iterable[SealEntry]) -> list[SealEntry]:
    """Leave out the entries of calls whose record has been superseded, and so is rightly gone."""
    superseded = superseded_positions()
    return [
        entry for entry in entries if superseded.get(entry.position) != str(uuid.UUID(bytes=entry.call_id))
    ]


def next_seal(head: SealRow) -> SealRow:
    """Return an unsigned seal that follows `head`, carries on its state, and lists no records."""
    # What a forged seal claims must not be carried into a genuine one.
    trusted = head if head.is_genuine else SealRow(head.log)
    return SealRow(
        log=head.log,
        number=head.number + 1,
        previous=head.signature,
        through=head.through,
        waiting=trusted.waiting,
        floor=trusted.floor,
    )


def append_seal(seal: SealRow) -> bool:
    """Sign and store a seal. Return False if it does not follow the latest one.

    Another process may have stored one with this number first, or a restore may have replaced the chain.
    """
    signed = seal._replace(signature=seal.expected_signature())
    inserted = write(
        f"INSERT INTO {SEALS_TABLE} ({_SEAL_COLUMNS}) SELECT {', '.join('?' * len(signed))} "
        f"WHERE ? OR EXISTS (SELECT 1 FROM {SEALS_TABLE} WHERE log = ? AND number = ? AND signature = ?) "
        "ON CONFLICT (log, number) DO NOTHING RETURNING number",
        *signed,
        seal.number == 1,
        seal.log,
        seal.number - 1,
        seal.previous,
    )
    return bool(inserted)


def seal_all() -> None:
    """Seal every record, in both logs, that has finished."""
    for log in LOGS:
        while _seal_next_batch(log):
            pass


def _seal_next_batch(log: Log[Any]) -> bool:
    """Add one seal if there is anything to put in it. Return whether more records may be left."""
    head = latest_seal(log)
    now = time.time()
    waiting = head.waiting_positions() if head.is_genuine else {}
    gap_seconds = _GAP_SECONDS
    if any(STILL_RUNNING < since <= now - gap_seconds for since in waiting.values()):
        # This is asked before the records are read, so that a commit in between is seen by one or the other.
        gap_seconds += _age_of_oldest_write(log)
    late = log.select(f"{log.position_column} IN {placeholders(len(waiting))}", *waiting) if waiting else []
    new = log.select_after(head.through, _MAX_NEW_RECORDS_PER_SEAL)
    is_full = len(new) == _MAX_NEW_RECORDS_PER_SEAL

    genuine = [record for record in late + new if log.is_genuine(record)]
    finished = [record for record in genuine if not (log is CALLS and record.row.outcome == RUNNING)]
    running_before = {position for position, since in waiting.items() if since == STILL_RUNNING}
    superseded = {earlier.position for record in finished for earlier in _superseded_by(log, record)}
    running = (running_before | _positions(genuine)) - _positions(finished) - superseded
    if not (finished or is_full or running != running_before):
        return False

    # A forged record does not move the chain forward, unless a full batch would otherwise be read for ever.
    through = max([head.through, *_positions(new if is_full else genuine)])
    candidates = dict.fromkeys(_possible_gaps(log, head.through, through), now) | waiting
    seen = _positions(late + new)
    gaps = [
        (position, since)
        for position, since in candidates.items()
        if position not in seen and since > now - gap_seconds
    ]
    seal = next_seal(head)._replace(
        entries=b"".join(_pack_entry(log, record) for record in finished),
        newest=_newest_time(log, finished),
        through=through,
        waiting=json.dumps(gaps[:_MAX_GAPS] + [(position, STILL_RUNNING) for position in running]),
    )
    if append_seal(seal) and log is CALLS:
        counted_before = _sealed_predecessors(finished, head.through, waiting)
        rows = [record.row for record in finished]
        rollups.add(rows, instead_of=counted_before)
        alerting.observe(rows)
    return is_full


def _age_of_oldest_write(log: Log[Any]) -> float:
    """Return the seconds for which the oldest open transaction that writes to the log has lasted, or 0."""
    if IS_SQLITE:
        return 0
    [(seconds,)] = read(
        "SELECT EXTRACT(EPOCH FROM clock_timestamp() - min(xact_start)) "
        "FROM pg_locks JOIN pg_stat_activity USING (pid) "
        f"WHERE relation = '{log.table}'::regclass AND mode = 'RowExclusiveLock' AND datname = current_database()"
    )
    return float(seconds or 0)


def _superseded_by(log: Log[Any], record: StoredRecord[Any]) -> list[SupersededRecord]:
    return record.row.superseded_records() if log is CALLS and record.row.superseded else []


def _sealed_predecessors(
    finished: list[StoredRecord[CallRow]], through: int, waiting: dict[int, float]
) -> Iterator[CallRow]:
    """For each record that supersedes others, yield the last of those that was sealed, as the tallies know it."""
    in_this_seal = _positions(finished)
    for record in finished:
        for earlier in reversed(_superseded_by(CALLS, record)):
            if earlier.position in in_this_seal or (
                earlier.position <= through and earlier.position not in waiting
            ):
                yield record.row._replace(
                    outcome=earlier.outcome, cached=earlier.cached, duration_ms=earlier.duration_ms
                )
                break


def _positions(records: list[StoredRecord[Any]]) -> set[int]:
    return {record.position for record in records}


def _possible_gaps(log: Log[Any], after: int, before: int) -> range:
    if log is not CALLS:
        return range(0)  # Changes are made one at a time, so they leave no gap that could still be filled.
    return range(max(after, before - _MAX_NEW_RECORDS_PER_SEAL - _MAX_GAPS) + 1, before)


def _pack_entry(log: Log[Any], record: StoredRecord[Any]) -> bytes:
    call_id = bytes.fromhex(record.row.id.replace("-", "")) if log is CALLS else b""
    return _ENTRY_FORMAT.pack(record.position, call_id, bytes.fromhex(record.signature)[:8])


def _newest_time(log: Log[Any], records: list[StoredRecord[Any]]) -> float:
    moments: list[datetime] = [record.row.started_at if log is CALLS else record.row.at for record in records]
    return max(moments).replace(tzinfo=UTC).timestamp() if moments else 0.0
