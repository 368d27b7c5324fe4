"""The two logs, and what a record's signature covers."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

from executor.storage import vault
from executor.storage.group_commit import Rows, read
from registry.models import CallRecord, Change


class Log(NamedTuple):
    name: str
    table: str
    position: str  # The column that numbers its records.
    signed: tuple[str, ...]  # Part of the stored format. The first is the record's time.

    def signature(self, values: Sequence[Any]) -> str:
        moment = values[0]
        if isinstance(moment, datetime) and moment.tzinfo:
            moment = moment.astimezone(UTC).replace(tzinfo=None)
        return vault.sign(self.name, moment, *values[1:])

    def rows(self, condition: str, *parameters: Any) -> Rows:
        """Each is the position, the signature, and the signed values."""
        columns = ", ".join(f'"{name}"' for name in (self.position, "signature", *self.signed))
        return read(f"SELECT {columns} FROM {self.table} WHERE {condition}", *parameters)

    def rows_after(self, position: int, most: int) -> Rows:
        return self.rows(f"{self.position} > ? ORDER BY {self.position} LIMIT ?", position, most)

    def is_genuine(self, row: Sequence[Any]) -> bool:
        return bool(row[1] == self.signature(row[2:]))


CALLS = Log(
    "calls",
    CallRecord._meta.db_table,
    "sequence",
    (
        *("started_at", "id", "outcome", "error", "door", "tool", "subject_id", "version"),
        *("caller", "key_id", "user_id", "session_id", "request_id", "parent_id", "approval_id", "replay_of"),
        *(
            "arguments",
            "repairs",
            "result",
            "attempts",
            "exchanges",
            "output",
            "traceback",
            "cached",
            "duration_ms",
        ),
    ),
)
CHANGES = Log(
    "changes",
    Change._meta.db_table,
    "id",
    ("at", "id", "actor", "action", "subject_type", "subject", "before", "after"),
)
LOGS = (CALLS, CHANGES)


def timestamp(moment: float) -> str:
    # The form in which Django stores a moment in SQLite. Its PostgreSQL connections read it as UTC.
    return datetime.fromtimestamp(moment, UTC).replace(tzinfo=None).isoformat(" ")
