"""Statements that write, on MySQL and MariaDB."""

import contextlib
import re
from collections.abc import Iterator

import pymysql

from executor.connections import placeholders
from executor.connections.engines import mysql_statements as statements
from executor.connections.engines import writes
from executor.connections.engines.base import QueryMistake
from executor.connections.engines.mysql_reach import Reach
from executor.connections.engines.mysql_sessions import Session, error_code, error_text, literal, transaction
from executor.connections.engines.mysql_types import read_rows
from executor.connections.engines.writes import Change, Constraint, Unsupported, Write
from executor.connections.open_connection import OpenConnection
from executor.core.deadline import Deadline
from executor.core.errors import Delivery, Failure

_CONSTRAINTS = {
    **dict.fromkeys((1022, 1062, 1169, 1586), Constraint.UNIQUE),
    **dict.fromkeys((1216, 1452), Constraint.MISSING_PARENT),
    **dict.fromkeys((1217, 1451), Constraint.HAS_CHILDREN),
    **dict.fromkeys((1048, 1263), Constraint.NOT_NULL),
    **dict.fromkeys((1369, 3819, 4025), Constraint.CHECK),
    **dict.fromkeys((1264, 1690), Constraint.OUT_OF_RANGE),
    **dict.fromkeys((1265, 1292, 1366, 1367, 1411, 1525, 3140, 3988), Constraint.WRONG_TYPE),
    1406: Constraint.TOO_LONG,
    1644: Constraint.TRIGGER,
}
_INCOMPLETE_ROLLBACK = "1196"
# With IGNORE, the server stores another value in place of one that has these faults, and only warns.
_ALTERED_VALUE = (Constraint.NOT_NULL, Constraint.OUT_OF_RANGE, Constraint.TOO_LONG, Constraint.WRONG_TYPE)
_UPDATE_IGNORE = re.compile(r"\bUPDATE\s++(?:LOW_PRIORITY\s++)?IGNORE\b", re.IGNORECASE)
_FAILED_CHECK = re.compile(r"constraint [`'](.+?)[`'] ", re.IGNORECASE)


@contextlib.contextmanager
def change(connection: OpenConnection, write: Write, deadline: Deadline) -> Iterator[Change]:
    with _failures(), transaction(connection, deadline, writes=True) as session:
        statement = statements.bind(session, write.text, write.values)
        reach = _prepare(session, statement.text)
        if reach.hidden and write.is_trial:
            raise Unsupported(
                f"It leads to {reach.hidden[0]}, which the connection's user may not read. "
                "So nobody can tell whether a rollback would undo it."
            )
        if reach.sets_a_sequence and write.is_trial:
            raise Unsupported("It leads to a call of setval, which a rollback cannot undo.")
        is_committing = False

        def commit() -> None:
            nonlocal is_committing
            is_committing = True
            try:
                session.ask("COMMIT")
            except pymysql.Error as error:
                if error_code(error) in statements.BUSY_CODES:  # A cluster finds a conflict only now.
                    raise writes.conflict_failure() from None
                raise writes.commit_lost(error_text(error)) from None

        try:
            statements.execute(session, statement.values)
            if columns := session.client.columns:
                affected, rows = writes.returned_rows(
                    [each.name for each in columns], read_rows(session), write
                )
            else:
                affected, rows = _count_rows(session, statement.text), []
            warnings = session.warnings()
            statements.refuse_if_misleading(warnings, statement.values)
            _refuse_altered_values(warnings)
            yield Change(affected, rows, commit)
        except pymysql.Error as error:
            if constraint := _CONSTRAINTS.get(error_code(error)):
                raise constraint.failure(error_text(error) + _failed_rule(session, error)) from None
            raise
        finally:
            if not is_committing:
                _roll_back(session, reach)


def find_mistake(connection: OpenConnection, text: str, deadline: Deadline) -> QueryMistake | None:
    with _failures(), transaction(connection, deadline, writes=True) as session:
        return statements.find_mistake(session, text, _prepare)


def _prepare(session: Session, text: str) -> Reach:
    for found in session.dialect.string_or_comment.finditer(text):
        if found[0].startswith(("/*!", "/*M!")):
            raise Unsupported(
                "It holds a /*! comment, which the server would run. Write that part as plain SQL."
            )
    code = placeholders.code_of(text, session.dialect)
    if writes.require_one_write(code) == "REPLACE" and re.search(r"\bRETURNING\b", code, re.IGNORECASE):
        raise Unsupported(
            "With RETURNING, the server does not say how many rows a REPLACE removes. "
            "Write INSERT … ON DUPLICATE KEY UPDATE instead."
        )
    if _UPDATE_IGNORE.search(code):
        raise Unsupported(
            "With IGNORE, the server counts the rows that an UPDATE skips as changed. Leave it out."
        )
    writes.refuse_calls(code, {"setval"})
    statements.prepare(session, text)
    return Reach(session, text)


def _count_rows(session: Session, text: str) -> int:
    """The server counts twice a row that an upsert updates, or that a REPLACE removes and writes."""
    reported: int = session.client.affected_rows()
    verb = writes.verb_of(placeholders.code_of(text, session.dialect))
    if verb not in ("INSERT", "REPLACE"):
        return reported
    records = re.search(rb"Records: (\d+)", session.client.summary)  # There is no summary for a single row.
    written = min(int(records[1]) if records else 1, reported)
    return max(written, reported - written) if verb == "REPLACE" else written


def _refuse_altered_values(warnings: list[list[str]]) -> None:
    for level, code, message in warnings:
        constraint = _CONSTRAINTS.get(int(code))
        # A mere note is about rounding. A warning that names no column is about a comparison.
        if level == "Warning" and constraint in _ALTERED_VALUE and "column " in message.lower():
            raise constraint.failure(message)


def _roll_back(session: Session, reach: Reach) -> None:
    """Raises if a change may remain. That can happen behind a trigger that the connection's user cannot see."""
    remains = bool(reach.hidden)  # If the session is lost, the server rolls back without a word.
    if not session.client.has_unread_rows:
        with contextlib.suppress(pymysql.Error):
            session.ask("ROLLBACK")
            remains = any(code == _INCOMPLETE_ROLLBACK for _, code, _ in session.warnings())
    if remains:
        message = "The statement was rolled back, but may have changed a table that has no transactions."
        raise Failure("outcome_unknown", message, started=True, delivery=Delivery.INTERRUPTED)


def _failed_rule(session: Session, error: pymysql.Error) -> str:
    """The server names only the check that failed, which tells a model little."""
    name = _FAILED_CHECK.search(error_text(error))
    if not name or _CONSTRAINTS[error_code(error)] is not Constraint.CHECK:
        return ""
    conditions = f"constraint_name = {literal(name[1])}"
    # MariaDB's names are unique only within a table, and a column's own check is reported as table.column.
    if table := re.search(r"failed for `.*`\.`(.+)`$", error_text(error)):
        check = name[1].removeprefix(f"{table[1]}.")
        conditions = f"table_name = {literal(table[1])} AND constraint_name = {literal(check)}"
    with contextlib.suppress(pymysql.Error):
        for [rule] in session.ask(
            f"SELECT check_clause FROM information_schema.check_constraints "
            f"WHERE constraint_schema = DATABASE() AND {conditions}"
        ):
            return f" (CHECK {rule})"
    return ""


@contextlib.contextmanager
def _failures() -> Iterator[None]:
    try:
        with statements.value_failures():
            yield
    except pymysql.Error as error:
        if error_code(error) in statements.BUSY_CODES:
            raise writes.conflict_failure() from None
        raise writes.statement_failure(statements.explain_error(error)) from None
