"""Writes one record for each call. Concurrent calls share a commit."""

from typing import Any, NamedTuple

from executor.audit import leases
from executor.audit.logs import CALLS, CallRow, timestamp
from executor.audit.redaction import stored_values
from executor.call.state import CallState
from executor.storage.group_commit import Database, GroupCommit, placeholders
from executor.storage.postgres_transactions import Statement
from registry.models.audit import RUNNING

_COLUMNS = (*CallRow._fields, "signature", "abandoned_after")
_VALUES = placeholders(len(_COLUMNS))
_INSERT = f"INSERT INTO {CALLS.table} ({', '.join(_COLUMNS)}) VALUES "
# A record that was marked as abandoned may be sealed by now, so it stays as it is.
_COMPLETE = (
    f"UPDATE {CALLS.table} SET ({', '.join(_COLUMNS)}) = {_VALUES} WHERE id = ? AND outcome = '{RUNNING}'"
)


class PendingRecord(NamedTuple):
    row: CallRow
    signature: str
    abandoned_after: float | None
    replaces_running: bool  # The call already has a record that says `running`.

    def columns(self) -> tuple[Any, ...]:
        """The values in the order of `_COLUMNS`."""
        return *self.row, self.signature, self.abandoned_after


def store(database: Database, records: list[PendingRecord]) -> list[None]:
    """Writes the records of all the calls that are waiting, the new ones in a single statement."""
    statements: list[Statement] = [
        (_COMPLETE, (*pending.columns(), pending.row.id)) for pending in records if pending.replaces_running
    ]
    if new := [pending.columns() for pending in records if not pending.replaces_running]:
        insert = _INSERT + ", ".join([_VALUES] * len(new)) + " ON CONFLICT (id) DO NOTHING"
        statements.append((insert, [value for columns in new for value in columns]))
    database.write_repeatable(statements)
    return [None] * len(records)


_group_commit = GroupCommit(store, writes=True, repeatable=True)


def record(state: CallState) -> None:
    """Returns once the record of the ended call is committed."""
    _group_commit.submit(record_for(state, state.outcome_code))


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
        user_id=call.user_id or "",
        session_id=call.session_id or "",
        request_id=state.request_id,
        parent_id=call.parent.call_id if call.parent else "",
        approval_id=state.admission.approval_id,
        replay_of=outcome.replay["call_id"] if outcome.replay else "",
        arguments=values.arguments,
        repairs=values.repairs,
        result=values.result,
        attempts=values.attempts,
        exchanges=values.exchanges,
        output=values.output,
        traceback=values.traceback,
        cached=outcome.cached,
        duration_ms=None if is_running else outcome.duration_ms,
    )
    abandoned_after = leases.expiry() if is_running else None
    return PendingRecord(row, CALLS.sign(row), abandoned_after, state.has_running_record)
