"""The two audit logs, of calls and of changes: the columns that a signature covers, and how to read a record."""

import json
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Generic, NamedTuple, TypeVar

from executor.storage import vault
from executor.storage.group_commit import read
from registry.models import CallRecord, Change


class SupersededRecord(NamedTuple):
    """What a record keeps of an earlier one whose place it took. It is stored as JSON under these field names."""

    position: int
    outcome: str
    cached: bool
    duration_ms: float | None


class CallRow(NamedTuple):
    """The signed columns of a `CallRecord`. Stored signatures depend on their order, so it must not change.

    `error`, and the fields from `arguments` to `traceback`, hold JSON text.
    """

    started_at: Any  # The text from `timestamp` when it is written, and a datetime when it is read.
    id: str
    outcome: str
    error: str
    door: str
    tool: str
    subject_id: int | None
    version: int | None
    caller: str
    key_id: str
    user_id: str
    session_id: str
    request_id: str
    parent_id: str
    approval_id: str
    replay_of: str
    arguments: str
    repairs: str
    result: str
    attempts: str
    exchanges: str
    output: str
    traceback: str
    cached: bool
    duration_ms: float | None
    superseded: str | None = None  # JSON text, if this record took the place of others of the same call.
    attachments: str | None = None  # JSON text, if anything travelled beside the result.
    client: str | None = None  # Its name, if an OAuth client made the call.
    build: str | None = None  # Its id, if the tool ran in an environment.
    rules: str | None = None  # JSON text, if rules refused the call or made it need approval.

    def signed_values(self) -> tuple[Any, ...]:
        """The optional columns came after records had been signed without them, so they count up to the last set."""
        if self[_REQUIRED_COLUMNS:] == _NO_OPTIONAL_COLUMNS:
            return self[:_REQUIRED_COLUMNS]
        end = len(self)
        while self[end - 1] is None:
            end -= 1
        return self[:end]

    def superseded_records(self) -> list[SupersededRecord]:
        """Return them oldest first. Call this only on a record that is genuine."""
        return [SupersededRecord(**fields) for fields in json.loads(self.superseded or "[]")]


_REQUIRED_COLUMNS = CallRow._fields.index("superseded")
_NO_OPTIONAL_COLUMNS = (None,) * (len(CallRow._fields) - _REQUIRED_COLUMNS)


class ChangeRow(NamedTuple):
    """The signed columns of a `Change`. Stored signatures depend on their order, so it must not change."""

    at: datetime
    id: int
    actor: str
    action: str
    subject_type: str
    subject: str
    before: str  # JSON text, as is `after`.
    after: str

    def signed_values(self) -> tuple[Any, ...]:
        return self


Row = TypeVar("Row", CallRow, ChangeRow)


class StoredRecord(NamedTuple, Generic[Row]):
    """A record as it was read from the database. It may have been tampered with."""

    position: int
    signature: str
    row: Row


@dataclass(frozen=True)
class Log(Generic[Row]):
    name: str
    table: str
    position_column: str  # The column that numbers the records.
    row_type: type[Row]
    signed_columns: tuple[str, ...]

    def sign(self, row: Row) -> str:
        moment, *other_columns = row.signed_values()
        # PostgreSQL returns a time with its zone and SQLite without, and both must sign alike.
        if isinstance(moment, datetime) and moment.tzinfo:
            moment = moment.astimezone(UTC).replace(tzinfo=None)
        return vault.sign(self.name, moment, *other_columns)

    def is_genuine(self, record: StoredRecord[Row]) -> bool:
        return record.signature == self.sign(record.row)

    def select(self, condition: str, *parameters: Any) -> list[StoredRecord[Row]]:
        """Return the records that match an SQL condition, which may end in ORDER BY or LIMIT."""
        names = (self.position_column, "signature", *self.signed_columns)
        columns = ", ".join(f'"{name}"' for name in names)
        rows = read(f"SELECT {columns} FROM {self.table} WHERE {condition}", *parameters)
        return [
            StoredRecord(position, signature, self.row_type._make(signed))
            for position, signature, *signed in rows
        ]

    def select_after(self, position: int, limit: int) -> list[StoredRecord[Row]]:
        column = self.position_column
        return self.select(f"{column} > ? ORDER BY {column} LIMIT ?", position, limit)


CALLS = Log("calls", CallRecord._meta.db_table, "sequence", CallRow, CallRow._fields)
CHANGES = Log("changes", Change._meta.db_table, "id", ChangeRow, ChangeRow._fields)
LOGS: tuple[Log[Any], ...] = (CALLS, CHANGES)


def superseded_positions() -> dict[int, str]:
    """Map each position whose record was superseded, and so is rightly gone, to the id of its call."""
    return {
        earlier.position: record.row.id
        for record in CALLS.select("superseded IS NOT NULL")
        if CALLS.is_genuine(record)
        for earlier in record.row.superseded_records()
    }


def timestamp(unix_time: float) -> str:
    """Format a time as Django stores it in SQLite. Django's PostgreSQL connections read this text as UTC."""
    return datetime.fromtimestamp(unix_time, UTC).replace(tzinfo=None).isoformat(" ")
