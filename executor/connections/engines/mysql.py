"""Read-only queries on MySQL and MariaDB."""

import contextlib
import itertools
import re
from collections.abc import Iterator
from typing import Any

import pymysql

from executor.connections import placeholders
from executor.connections.engines import mysql_statements as statements
from executor.connections.engines.base import QueryMistake
from executor.connections.engines.mysql_sessions import Session, error_code, is_lost, transaction
from executor.connections.engines.mysql_types import read_rows
from executor.connections.engines.mysql_urls import InvalidUrlError, parse_url
from executor.connections.engines.rows import collect_rows, query_failure
from executor.connections.open_connection import OpenConnection
from executor.core.deadline import Deadline

PROBE_QUERY = """SELECT VERSION() AS version, EXISTS (
    SELECT 1 FROM information_schema.user_privileges
    WHERE privilege_type IN ('FILE', 'SUPER') AND REPLACE(grantee, '''', '') = CURRENT_USER()
) AS super"""

_ONLY_READING = "It must be one SELECT that only reads."
_SHOW = re.compile(r"\s*+SHOW\b", re.IGNORECASE | re.ASCII)
_DESCRIBE_TABLE = re.compile(r"\s*+(?:DESC(?:RIBE)?|EXPLAIN)\s++(?:[\w$.]|'++)++\s*+\Z", re.IGNORECASE)
_EXPLAIN = re.compile(
    r"\s*+(?:(?:EXPLAIN|DESC(?:RIBE)?|ANALYZE|EXTENDED|FORMAT\s*+=\s*+\w++)\b\s*+)++",
    re.IGNORECASE | re.ASCII,
)
_INTERRUPTED = 1317
_READ_ONLY_TRANSACTION = 1792
_BAD_VALUE_CODES = (1210, 1264, 1267, 1292, 1366, 1411, 1525, 1690, 3140, 3141, 3143, 3854, 3988)


class _NotASelectError(Exception):
    """The server takes the text as a statement, but not as a subquery."""


def describe_probe(row: dict[str, Any]) -> str:
    connected = f"Connected to version {row['version']}."
    if row["super"]:
        return f"{connected} Its user may read the server's files or change its settings; use one with fewer rights."
    return connected


def url_problem(connection: OpenConnection) -> str | None:
    try:
        parse_url(connection.url)
    except InvalidUrlError as error:
        return str(error)
    return None


def _prepare_query(session: Session, text: str) -> None:
    """Prepares the text, if the server agrees that it only reads.

    A read-only transaction is not enough: it allows INTO OUTFILE, SET GLOBAL and KILL. A subquery can be none
    of those. Text that parses alone as well cannot be closing the parenthesis that is put around it.
    """
    code = placeholders.code_of(text, session.dialect)
    if _DESCRIBE_TABLE.match(code) and "/*" not in text:
        return statements.prepare(session, text)
    # A command goes without its comments, since the server runs what is in some of them.
    if command := _SHOW.match(code):
        return statements.prepare(session, command[0] + text[command.end() :])
    command = _EXPLAIN.match(code)
    if command and command[0].split()[0].upper() == "ANALYZE" and not session.is_mariadb:
        raise _NotASelectError  # It could be ANALYZE TABLE, and MySQL takes "TABLE name" for a query.
    query = text[command.end() :] if command else text
    text = command[0] + query if command else text
    statements.prepare(session, text)
    try:
        statements.prepare(session, f"SELECT EXISTS ({query}\n)")
    except pymysql.Error as error:
        if is_lost(error):
            raise
        raise _NotASelectError from None
    return statements.prepare(session, text)


def fetch(
    connection: OpenConnection, query: str, values: dict[str, Any], max_rows: int, deadline: Deadline
) -> list[dict[str, Any]]:
    with _query_failures(), transaction(connection, deadline, max_rows=max_rows) as session:
        statement = statements.bind(session, query, values)
        _prepare_query(session, statement.text)
        statements.execute(session, statement.values)
        names = [column.name for column in session.client.columns]
        rows = collect_rows(names, itertools.islice(read_rows(session), max_rows))
        if session.client.next_row() is None:  # The warnings come after the last row.
            statements.refuse_if_misleading(session.warnings(), statement.values)
        elif (
            statement.values
        ):  # The query's own LIMIT is higher, and an argument may have matched by accident.
            _stop_early(session)
            statements.refuse_if_misleading(session.warnings(), statement.values)
        return rows


def _stop_early(session: Session) -> None:
    """Stops the query, and drops the rows that are already on their way."""
    session.cancel()
    try:
        while session.client.next_row() is not None:
            pass
    except pymysql.Error as error:
        if error_code(error) != _INTERRUPTED:
            raise


def find_mistake(connection: OpenConnection, query: str, deadline: Deadline) -> QueryMistake | None:
    with _query_failures(), transaction(connection, deadline) as session:
        try:
            return statements.find_mistake(session, query, _prepare_query, _explain_error)
        except _NotASelectError:
            return QueryMistake(_ONLY_READING, 1)


@contextlib.contextmanager
def _query_failures() -> Iterator[None]:
    try:
        with statements.value_failures():
            yield
    except _NotASelectError:
        raise query_failure(_ONLY_READING.replace("It", "it", 1), bad_value=False) from None
    except pymysql.Error as error:
        raise query_failure(_explain_error(error), bad_value=error_code(error) in _BAD_VALUE_CODES) from None


def _explain_error(error: pymysql.Error) -> str:
    message = statements.explain_error(error)
    is_about_its_form = error_code(error) in (statements.SYNTAX_ERROR, _READ_ONLY_TRANSACTION)
    return f"{message} {_ONLY_READING}" if is_about_its_form else message
