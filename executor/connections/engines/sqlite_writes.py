"""Statements that write, on a SQLite file. Each has the file opened anew, so that pooled sessions can only read."""

import contextlib
import re
import sqlite3
from collections.abc import Iterator
from typing import Any

from executor.connections import placeholders
from executor.connections.engines import sqlite, writes
from executor.connections.engines.base import QueryMistake
from executor.connections.engines.rows import query_failure, unsendable_text
from executor.connections.engines.writes import Change, Constraint, Unsupported, Write
from executor.connections.open_connection import OpenConnection
from executor.core.config import config
from executor.core.deadline import Deadline
from executor.core.errors import Failure

_CONSTRAINT_DATATYPE = 3091  # Python has no name for this code, with which a STRICT table refuses a value.
_CONSTRAINTS = {
    sqlite3.SQLITE_CONSTRAINT_UNIQUE: Constraint.UNIQUE,
    sqlite3.SQLITE_CONSTRAINT_PRIMARYKEY: Constraint.UNIQUE,
    sqlite3.SQLITE_CONSTRAINT_ROWID: Constraint.UNIQUE,
    sqlite3.SQLITE_CONSTRAINT_NOTNULL: Constraint.NOT_NULL,
    sqlite3.SQLITE_CONSTRAINT_CHECK: Constraint.CHECK,
    sqlite3.SQLITE_CONSTRAINT_TRIGGER: Constraint.TRIGGER,
    sqlite3.SQLITE_MISMATCH: Constraint.WRONG_TYPE,
    _CONSTRAINT_DATATYPE: Constraint.WRONG_TYPE,
}
_FOREIGN_KEY_FAILED = "FOREIGN KEY constraint failed"
_FOREIGN_KEYS = """SELECT t.name, group_concat(k."from", ', '), k."table"
    FROM sqlite_master AS t, pragma_foreign_key_list(t.name) AS k
    WHERE t.type = 'table' AND ? COLLATE NOCASE IN (t.name, k."table") GROUP BY t.name, k.id LIMIT 10"""
_REPLACES = re.compile(r"\bREPLACE\b(?!\s*\()", re.IGNORECASE)


@contextlib.contextmanager
def change(connection: OpenConnection, write: Write, deadline: Deadline) -> Iterator[Change]:
    verb = writes.require_one_write(placeholders.code_of(write.text))
    text, bound = sqlite.bind(write.text, write.values)
    table = ""
    # Closing the file rolls back whatever has not been committed.
    with _failures(connection), contextlib.closing(sqlite.open_file(connection, mode="rw")) as database:
        sqlite.replace_printf(database)
        database.set_authorizer(None)
        database.execute("PRAGMA foreign_keys = ON")
        _wait_to_run(database, "BEGIN IMMEDIATE", deadline)
        database.set_progress_handler(lambda: deadline.passed, 2000)
        try:
            table = _target_of(database, text, bound)
            broken_before = _broken_references(database) if write.is_trial else set()
            affected, rows = _run(database, text, bound, verb, table, write)
            if write.is_trial and _broken_references(database) - broken_before:
                raise sqlite3.IntegrityError(_FOREIGN_KEY_FAILED)
            yield Change(affected, rows, lambda: _commit(database, deadline))
        except sqlite3.IntegrityError as error:
            if str(error) != _FOREIGN_KEY_FAILED:
                raise
            raise _foreign_key_failure(database, verb, table) from None


def find_mistake(connection: OpenConnection, text: str, deadline: Deadline) -> QueryMistake | None:
    writes.require_one_write(placeholders.code_of(text))

    def check(database: sqlite.Database) -> None:
        database.set_authorizer(None)
        sqlite.with_any_arguments(text, lambda *bound: _target_of(database, *bound))

    return sqlite.mistake_from(check, connection, text, deadline)


def _target_of(database: sqlite.Database, text: str, bound: sqlite.Parameters) -> str:
    """Compiles the statement, and returns the name of the table that it writes to."""
    written: list[str] = []

    def note_write(action: int, subject: str | None, *_: str | None) -> int:
        if action in sqlite.WRITE_ACTIONS and subject:
            written.append(subject)
        return sqlite3.SQLITE_OK

    # The first time, a virtual table compiles statements of its own. Changing the authorizer forces a second.
    database.execute(f"EXPLAIN {text}", bound).close()
    database.set_authorizer(note_write)
    database.execute(f"EXPLAIN  {text}", bound).close()
    database.set_authorizer(None)
    if database.execute(
        "SELECT 1 FROM sqlite_master WHERE type = 'view' AND name = ?", written[:1]
    ).fetchone():
        raise Unsupported(
            f"{written[0]} is a view, and SQLite does not count the rows that its triggers change. "
            "Write to its table instead."
        )
    return written[0]


def _run(
    database: sqlite.Database, text: str, bound: sqlite.Parameters, verb: str, table: str, write: Write
) -> tuple[int, list[dict[str, Any]]]:
    definition = database.execute("SELECT sql FROM sqlite_master WHERE name = ?", [table]).fetchone() or [""]
    # SQLite does not count the rows that REPLACE removes, and one new row can displace several.
    may_replace = verb != "DELETE" and any(
        _REPLACES.search(placeholders.code_of(code)) for code in (text, definition[0])
    )
    rows_before = _row_count(database, table) if may_replace else 0
    sqlite.limit_row_size(database, text, bound)
    with contextlib.closing(database.execute(text, bound)) as cursor:
        _, rows = writes.returned_rows([column[0] for column in cursor.description or ()], cursor, write)
    [written] = database.execute("SELECT changes()").fetchone()
    if not may_replace:
        return written, rows
    shrinkage = rows_before - _row_count(database, table)
    return written + max(shrinkage, 0), rows


def _row_count(database: sqlite.Database, table: str) -> int:
    quoted = table.replace('"', '""')
    return int(database.execute(f'SELECT count(*) FROM "{quoted}"').fetchone()[0])


def _broken_references(database: sqlite.Database) -> set[tuple[Any, ...]]:
    """Only COMMIT checks a deferred foreign key, so a trial compares these before and after."""
    deferring = "SELECT name FROM sqlite_master WHERE type = 'table' AND sql LIKE '%DEFERRED%'"
    return {
        (*row, number if row[1] is None else 0)  # A table without rowids can only have its rows counted.
        for [table] in database.execute(deferring).fetchall()
        for number, row in enumerate(database.execute("SELECT * FROM pragma_foreign_key_check(?)", [table]))
    }


def _wait_to_run(database: sqlite.Database, command: str, deadline: Deadline) -> None:
    while True:
        deadline.remaining()
        try:
            database.execute(command)
            return
        except sqlite3.Error as error:
            if sqlite.primary_code(error) != sqlite3.SQLITE_BUSY:
                raise


def _commit(database: sqlite.Database, deadline: Deadline) -> None:
    database.set_progress_handler(None, 0)
    try:
        _wait_to_run(database, "COMMIT", deadline)
    except sqlite3.OperationalError as error:
        raise writes.commit_lost(str(error)) from None


def _foreign_key_failure(database: sqlite.Database, verb: str, table: str) -> Failure:
    """SQLite does not say which key failed, so those of the table and those that refer to it are listed."""
    keys = database.execute(_FOREIGN_KEYS, [table]).fetchall()
    own = [key for key in keys if key[0] == table]
    referring = [key for key in keys if key[2].lower() == table.lower()]
    if verb == "DELETE" or not own:
        constraint, keys = Constraint.HAS_CHILDREN, referring
    elif verb == "INSERT" or not referring:
        constraint, keys = Constraint.MISSING_PARENT, own
    else:
        constraint = Constraint.FOREIGN_KEY
    if not keys:  # It is the key of a table that a trigger writes to.
        return Constraint.FOREIGN_KEY.failure(_FOREIGN_KEY_FAILED)
    listed = "; ".join(f"{child} ({columns}) refers to {parent}" for child, columns, parent in keys)
    return constraint.failure(f"{_FOREIGN_KEY_FAILED}: {listed}")


@contextlib.contextmanager
def _failures(connection: OpenConnection) -> Iterator[None]:
    try:
        yield
    except OverflowError:
        raise query_failure("an integer is too large for SQLite.", bad_value=True) from None
    except UnicodeEncodeError as error:
        raise unsendable_text(error) from None
    except sqlite3.Error as error:
        code = sqlite.primary_code(error)
        if code == sqlite3.SQLITE_INTERRUPT:
            raise TimeoutError from None
        if code == sqlite3.SQLITE_TOOBIG:
            raise sqlite.too_large_a_value(config.max_upstream_bytes) from None
        if code in sqlite.UNREACHABLE_CODES:
            raise connection.unreachable(str(error)) from None
        if constraint := _CONSTRAINTS.get(getattr(error, "sqlite_errorcode", 0)):
            raise constraint.failure(str(error)) from None
        raise writes.statement_failure(f"{str(error).rstrip('.')}.") from None
