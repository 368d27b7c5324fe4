"""Asks PostgreSQL about a statement without running it."""

import re

import psycopg
from psycopg import generators
from psycopg.pq import ExecStatus
from psycopg.pq.abc import PGresult

from executor.connections import placeholders
from executor.connections.engines.postgres_sessions import recover
from executor.connections.engines.postgres_types import Session

OPEN_TYPE = 0  # This lets the database infer the type of a parameter.

# Only one SELECT or VALUES may follow this. INSENSITIVE also rules out FOR UPDATE.
_AS_CURSOR = "DECLARE toolcrib INSENSITIVE CURSOR FOR "
# PostgreSQL refuses a statement that is not one SELECT with one of these.
_NOT_A_SELECT_STATES = ("42601", "0A000", "25006", "42P11")
_EXPLAIN = re.compile(
    r"""\s*+EXPLAIN\b\s*+(?:
        \((?!\s*+(?:SELECT|VALUES|TABLE|WITH)\b)[\w\s,]++\)
        | (?:ANALY[SZ]E\b\s*+)?(?:VERBOSE\b)?
    )""",
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)
_PARAMETER = re.compile(r"(?<![\w$])\$([1-9]\d{0,4})\b")
_MAX_PARAMETERS = 65_535
_SHOW = re.compile(r"\s*+SHOW\b", re.IGNORECASE | re.ASCII)


def split_command(query: str) -> tuple[str, str]:
    """Returns a leading SHOW, or EXPLAIN with its options, and the rest. The former is empty for a plain query.

    The command comes without its comments, so the database cannot read more into it than was matched here.
    """
    code = placeholders.code_of(query)
    command = _EXPLAIN.match(code) or _SHOW.match(code)
    return (command[0], query[command.end() :]) if command else ("", query)


def as_only_reading(query: str) -> str:
    """Returns a statement with the same ending, which PostgreSQL parses only if the query does nothing but read.

    A read-only transaction is not enough, because it lets EXPLAIN ANALYZE create a table.
    """
    command, rest = split_command(query)
    return (command if _SHOW.match(command) else _AS_CURSOR) + rest


def parameter_places(statement: str) -> dict[int, int]:
    """Maps the offset of each $1, $2 and so on to its index in the list of parameters."""
    found = _PARAMETER.finditer(placeholders.code_of(statement))
    return {use.start(): int(use[1]) - 1 for use in found if int(use[1]) <= _MAX_PARAMETERS}


def parse(database: Session, statement: str, types: list[int]) -> psycopg.Error | None:
    """Has the statement's words, names and types checked, and returns the complaint."""
    # A statement without a name does not stay in a pooler's session.
    return _complaint(database, database.pgconn.prepare(b"", statement.encode(database.info.encoding), types))


def parameter_types(database: Session, statement: str, types: list[int]) -> list[int]:
    """Returns the types, with those that the database infers in place of the open ones."""
    description = _describe(database, statement, types)
    return [description.param_type(index) for index in range(description.nparams)]


def result_columns(database: Session, statement: str, types: list[int]) -> list[tuple[str, int]]:
    """Returns the name and the type of each column that the statement would return."""
    description = _describe(database, statement, types)
    return [
        ((description.fname(index) or b"").decode(database.info.encoding), description.ftype(index))
        for index in range(description.nfields)
    ]


def _describe(database: Session, statement: str, types: list[int]) -> PGresult:
    if error := parse(database, statement, types):
        raise error
    # The blocking describe_prepared holds the GIL, so a silent server would freeze the whole process.
    database.pgconn.send_describe_prepared(b"")
    description: PGresult = database.wait(generators.execute(database.pgconn))[0]
    if error := _complaint(database, description):
        raise error
    return description


def _complaint(database: Session, result: PGresult) -> psycopg.Error | None:
    if result.status == ExecStatus.COMMAND_OK:
        return None
    error = psycopg.errors.error_from_result(result, database.info.encoding)
    if error.sqlstate is None:
        raise psycopg.OperationalError(str(error))
    if isinstance(error, psycopg.OperationalError):  # This says nothing about the statement.
        raise error
    recover(database)
    return error


def describe_error(error: psycopg.Error) -> str:
    return " ".join(filter(None, [f"{error.diag.message_primary or error}.", error.diag.message_hint]))


def explain_error(error: psycopg.Error) -> str:
    """Describes an error about a query, which may be that it does more than read."""
    message = describe_error(error)
    if error.sqlstate in _NOT_A_SELECT_STATES:
        message += " It must be one SELECT that only reads."
    return message
