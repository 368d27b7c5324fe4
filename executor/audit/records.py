"""Writes one record for each call. Concurrent calls share a commit.

A record that has ended may be sealed, so it is never changed. If its call turns out to end in another way, it is
superseded: deleted, and named in a new record at the end of the log.
"""

import collections
import itertools
import logging
from datetime import UTC
from typing import Any, NamedTuple

from django.db import IntegrityError

from executor.audit import leases
from executor.audit.logs import CALLS, CallRow, StoredRecord, SupersededRecord, timestamp
from executor.audit.masking import stored_values
from executor.call.state import CallState
from executor.storage.group_commit import Database, GroupCommit, placeholders
from executor.storage.postgres_transactions import Statement
from registry import jsontext
from registry.models.audit import RUNNING

logger = logging.getLogger(__name__)

_COLUMNS = (*CallRow._fields, "signature", "abandoned_after")
_VALUES = placeholders(len(_COLUMNS))
_INSERT = f"INSERT INTO {CALLS.table} ({', '.join(_COLUMNS)}) VALUES "
_COMPLETE = (
    f"UPDATE {CALLS.table} SET ({', '.join(_COLUMNS)}) = {_VALUES} WHERE id = ? AND outcome = '{RUNNING}'"
)
_DELETE = f"DELETE FROM {CALLS.table} WHERE sequence = ? AND signature = ?"
_MAX_DELAYED_RECORDS = 1000
_MAX_TRIES = 4  # Each write is checked by the next try, and another process may change the record in between.


class PendingRecord(NamedTuple):
    row: CallRow
    signature: str
    abandoned_after: float | None
    replaces_running: bool  # The call already has a record that says `running`.

    def columns(self) -> tuple[Any, ...]:
        """The values in the order of `_COLUMNS`."""
        return *self.row, self.signature, self.abandoned_after


def store(database: Database, records: list[PendingRecord]) -> list[Exception | None]:
    """Writes the records of all the calls that are waiting, the new ones in a single statement."""
    statements = [_completion(pending) for pending in records if pending.replaces_running]
    if new := [pending for pending in records if not pending.replaces_running]:
        statements.append(_insertion(new))
    if database.write_repeatable(statements) == len(records):
        return [None] * len(records)
    return [_reconcile(database, pending) for pending in records]


def _completion(pending: PendingRecord) -> Statement:
    return _COMPLETE, (*pending.columns(), pending.row.id)


def _insertion(records: list[PendingRecord]) -> Statement:
    sql = _INSERT + ", ".join([_VALUES] * len(records)) + " ON CONFLICT (id) DO NOTHING"
    return sql, list(itertools.chain.from_iterable(map(PendingRecord.columns, records)))


def _reconcile(database: Database, pending: PendingRecord) -> IntegrityError | None:
    """Stores a record whatever the log holds under its id, or returns the reason why that must not be done."""
    for _ in range(_MAX_TRIES):
        found = CALLS.select("id = ?", pending.row.id)
        if not found:
            database.write([_insertion([pending])])
            continue
        [stored] = found
        if not CALLS.is_genuine(stored):
            return IntegrityError("Its record was tampered with, and is kept as evidence.")
        if not _is_same_call(stored.row, pending.row):
            return IntegrityError("Another call has the same id.")
        is_stored = stored.signature == CALLS.sign(pending.row._replace(superseded=stored.row.superseded))
        if is_stored or pending.row.outcome == RUNNING:
            return None
        if stored.row.outcome == RUNNING:
            database.write([_completion(pending)])
        else:
            deletion = (_DELETE, (stored.position, stored.signature))
            database.write([deletion, _insertion([_superseding(stored, pending)])])
    return IntegrityError("Its record keeps being changed.")


def _is_same_call(stored: CallRow, pending: CallRow) -> bool:
    started_at = timestamp(stored.started_at.replace(tzinfo=UTC).timestamp())
    return bool(started_at == pending.started_at and stored.request_id == pending.request_id)


def _superseding(stored: StoredRecord[CallRow], pending: PendingRecord) -> PendingRecord:
    old = stored.row
    earlier = [
        *old.superseded_records(),
        SupersededRecord(stored.position, old.outcome, old.cached, old.duration_ms),
    ]
    row = pending.row._replace(superseded=jsontext.dumps([each._asdict() for each in earlier]))
    return pending._replace(row=row, signature=CALLS.sign(row))


_group_commit = GroupCommit(store, writes=True, repeatable=True)
_delayed: collections.deque[PendingRecord] = collections.deque()


def record(state: CallState) -> None:
    """Returns once the record of the ended call is committed."""
    _group_commit.submit(record_for(state, state.outcome_code))


def record_later(state: CallState) -> None:
    """Keeps the record of a call that ended while the database was out of reach, if there is room for it."""
    if len(_delayed) < _MAX_DELAYED_RECORDS:
        _delayed.append(record_for(state, state.outcome_code))


def store_delayed_records() -> None:
    """Writes what `record_later` has kept. If the database fails again, the rest stay for the next time."""
    while True:
        try:
            pending = _delayed.popleft()
        except IndexError:
            return
        try:
            _group_commit.submit(pending)
        except IntegrityError as error:
            logger.error("Call %s can never be recorded: %s", pending.row.id, error)
        except BaseException:
            _delayed.append(pending)  # It goes last, so that one that is always refused holds up no other.
            raise


def record_running(state: CallState) -> None:
    """Commits a record that says `running`, unless the call has one already."""
    if not state.has_running_record:
        leases.acquire(state.call_id)
        _group_commit.submit(record_for(state, RUNNING))
        state.has_running_record = True


def record_for(state: CallState, outcome_code: str) -> PendingRecord:
    call, entry, outcome = state.call, state.resolution.entry, state.outcome
    is_running = outcome_code == RUNNING
    values = stored_values(state)
    row = CallRow(
        started_at=timestamp(state.started_at),
        id=state.call_id,
        outcome=outcome_code,
        error=values.error,
        door=call.door,
        tool=state.tool,
        subject_id=entry.tool_id if entry and entry.tool_id else None,  # A tool that is not saved yet has 0.
        version=state.resolution.version_number,
        caller=call.identity.name,
        key_id=call.key_id,
        client=call.identity.client or None,
        build=state.run_log.build_id,
        user_id=call.user_id or "",
        session_id=call.session_id or "",
        request_id=state.request_id,
        parent_id=call.parent.call_id if call.parent else "",
        rules=jsontext.dumps(state.admission.rules) if state.admission.rules else None,
        approval_id=state.admission.approval_id,
        replay_of=outcome.replay["call_id"] if outcome.replay else "",
        arguments=values.arguments,
        repairs=values.repairs,
        result=values.result,
        attachments=values.attachments,
        attempts=values.attempts,
        exchanges=values.exchanges,
        output=values.output,
        traceback=values.traceback,
        cached=outcome.cached,
        duration_ms=None if is_running else outcome.duration_ms,
    )
    abandoned_after = leases.expiry() if is_running else None
    return PendingRecord(row, CALLS.sign(row), abandoned_after, state.has_running_record)
