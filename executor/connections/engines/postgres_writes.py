"""Statements that write, on PostgreSQL."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

import psycopg

from executor.connections import placeholders
from executor.connections.engines import postgres, postgres_mistakes, writes
from executor.connections.engines.base import QueryMistake
from executor.connections.engines.lists import expand_lists
from executor.connections.engines.postgres_parameters import (
    Parameter,
    ParameterDumper,
    Statement,
    bind_by_asking,
    number_parameters,
)
from executor.connections.engines.postgres_reach import LASTING_FUNCTIONS, refuse_lasting_changes
from executor.connections.engines.postgres_sessions import recover, transaction
from executor.connections.engines.postgres_statements import describe_error, result_columns
from executor.connections.engines.postgres_types import Session, register_type
from executor.connections.engines.rows import too_deep_a_value, unsendable_text
from executor.connections.engines.writes import Change, Constraint, Unsupported, Write
from executor.connections.open_connection import OpenConnection
from executor.core.deadline import Deadline

# These are SQLSTATEs, or their first two characters.
_CONSTRAINTS = {
    "23505": Constraint.UNIQUE,
    "23001": Constraint.HAS_CHILDREN,
    "23502": Constraint.NOT_NULL,
    "23": Constraint.CHECK,
    "44": Constraint.CHECK,
    "22001": Constraint.TOO_LONG,
    "22003": Constraint.OUT_OF_RANGE,
    "22008": Constraint.OUT_OF_RANGE,
    "22": Constraint.WRONG_TYPE,
    "42804": Constraint.WRONG_TYPE,
    "P0001": Constraint.TRIGGER,
}
_CONFLICTS = ("40001", "40P01", "55P03")  # A serialization failure, a deadlock, and a lock that is taken.
_RULE_QUERY = """SELECT pg_catalog.pg_get_constraintdef(c.oid) FROM pg_catalog.pg_constraint AS c
    JOIN pg_catalog.pg_namespace AS n ON n.oid = c.connamespace LEFT JOIN pg_catalog.pg_class AS t ON t.oid = c.conrelid
    WHERE n.nspname = %s AND c.conname = %s AND t.relname IS NOT DISTINCT FROM %s"""
_IS_VIEW = """SELECT FROM pg_catalog.pg_views WHERE schemaname = %s AND viewname = %s"""


@contextlib.contextmanager
def change(connection: OpenConnection, write: Write, deadline: Deadline) -> Iterator[Change]:
    verb = _check_text(write.text)
    text, values = expand_lists(
        placeholders.without_final_semicolon(write.text), write.values, postgres.LISTS
    )
    if stray := postgres.stray_parameter(text):
        raise writes.statement_failure(stray.message)
    with _failures(), transaction(connection, deadline, writes=True) as database:
        database.adapters.register_dumper(Parameter, ParameterDumper)
        try:
            # The server parses it only if it is one statement.
            statement = bind_by_asking(database, text, values)
            _check_plan(database, statement, verb, is_trial=write.is_trial)
            affected, rows = _run(database, statement, write)
            database.execute("SET CONSTRAINTS ALL IMMEDIATE")  # A trial must meet the deferred ones too.
        except psycopg.Error as error:
            if constraint := _constraint_of(error):
                raise constraint.failure(_describe_violation(database, error)) from None
            if error.sqlstate in _CONFLICTS:
                raise writes.conflict_failure() from None
            raise
        yield Change(affected, rows, lambda: _commit(database))


def find_mistake(connection: OpenConnection, text: str, deadline: Deadline) -> QueryMistake | None:
    verb = _check_text(text)
    if stray := postgres.stray_parameter(text):
        return stray
    numbered, values = number_parameters(text, dict.fromkeys(placeholders.names_in(text)))
    # Nothing is run, so the transaction can be a read-only one.
    with _failures(), transaction(connection, deadline) as database:
        if mistake := postgres_mistakes.find_mistake(database, numbered, writes=True):
            return mistake
        database.adapters.register_dumper(Parameter, ParameterDumper)
        # A plan needs values. If NULLs will not do, the same check is still made for each call.
        with contextlib.suppress(psycopg.ProgrammingError, psycopg.DataError, psycopg.IntegrityError):
            _check_plan(database, Statement(numbered, [Parameter(0, None)] * len(values)), verb)
    return None


def _check_text(text: str) -> str:
    code = placeholders.code_of(text)
    writes.refuse_calls(code, LASTING_FUNCTIONS)
    return writes.require_one_write(code)


def _check_plan(database: Session, statement: Statement, verb: str, *, is_trial: bool = False) -> None:
    """Has the server say what the statement would do, and refuses it if its count of rows would mislead."""
    with psycopg.RawCursor(database) as cursor:
        explain = f"EXPLAIN (VERBOSE, COSTS OFF, FORMAT JSON) {statement.text}"
        [[plans]] = cursor.execute(explain.encode(database.info.encoding), statement.parameters).fetchall()
    plan = plans[0]["Plan"] if len(plans) == 1 and isinstance(plans[0], dict) else {}
    if plan.get("Node Type") != "ModifyTable" or plan["Operation"].upper() != verb:
        raise Unsupported("A rule rewrites it, so PostgreSQL would not count all the rows that it changes.")
    if _writes_below(plan):
        raise Unsupported(
            "It also writes in a WITH clause, whose rows PostgreSQL does not count. Make a tool of each write."
        )
    if database.execute(_IS_VIEW, [plan["Schema"], plan["Relation Name"]]).rowcount:
        raise Unsupported(
            f"{plan['Relation Name']} is a view, and PostgreSQL does not count the rows that its triggers change. "
            "Write to its table instead."
        )
    refuse_lasting_changes(database, plan["Schema"], plan["Relation Name"], statement.text, is_trial=is_trial)


def _writes_below(plan: dict[str, Any]) -> bool:
    return any(child["Node Type"] == "ModifyTable" or _writes_below(child) for child in plan.get("Plans", ()))


def _run(database: Session, statement: Statement, write: Write) -> tuple[int, list[dict[str, Any]]]:
    text, parameters = statement
    columns = result_columns(database, text, [parameter.oid for parameter in parameters])
    with psycopg.RawCursor(database) as cursor:
        if not columns:
            return cursor.execute(text.encode(database.info.encoding), parameters).rowcount, []
        for _, oid in columns:
            register_type(database, oid)
        checked = postgres.with_size_check(text).encode(database.info.encoding)
        with contextlib.closing(postgres.fitting_rows(cursor.stream(checked, parameters))) as rows:
            return writes.returned_rows([name for name, _ in columns], rows, write)


def _commit(database: Session) -> None:
    try:
        database.execute("COMMIT")
    except psycopg.Error as error:
        if database.info.transaction_status != psycopg.pq.TransactionStatus.IDLE:
            raise writes.commit_lost(str(error)) from None
        if error.sqlstate in _CONFLICTS:
            raise writes.conflict_failure() from None
        raise  # The server has answered that it rolled back.


def _constraint_of(error: psycopg.Error) -> Constraint | None:
    state = error.sqlstate or ""
    if state == "23503":
        by_wording = {"insert": Constraint.MISSING_PARENT, "update": Constraint.HAS_CHILDREN}
        return by_wording.get((error.diag.message_primary or "").partition(" ")[0], Constraint.FOREIGN_KEY)
    return _CONSTRAINTS.get(state) or _CONSTRAINTS.get(state[:2])


def _describe_violation(database: Session, error: psycopg.Error) -> str:
    diagnosis = error.diag
    message = f"{diagnosis.message_primary or error}"
    if error.sqlstate == "23514" and diagnosis.constraint_name:  # Its name alone tells a model little.
        recover(database)
        place = [diagnosis.schema_name, diagnosis.constraint_name, diagnosis.table_name]
        return " ".join([message, *(f"({rule})" for [rule] in database.execute(_RULE_QUERY, place))])
    # For a null or a check, the detail quotes the whole row, with columns that the caller was never meant to read.
    if diagnosis.message_detail and re.fullmatch(r"2350[35]|23001|22003|P0001", error.sqlstate or ""):
        return f"{message.rstrip('.')}. {diagnosis.message_detail}"
    return message


@contextlib.contextmanager
def _failures() -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise too_deep_a_value() from None
    except UnicodeEncodeError as error:
        raise unsendable_text(error) from None
    except psycopg.Error as error:
        raise writes.statement_failure(describe_error(error)) from None
