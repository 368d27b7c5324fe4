"""Read-only queries on PostgreSQL."""

import contextlib
from collections.abc import Generator, Iterator
from typing import Any, cast

import psycopg

from executor.connections import placeholders
from executor.connections.engines import postgres_mistakes
from executor.connections.engines.base import QueryMistake
from executor.connections.engines.lists import ListSyntax, expand_lists
from executor.connections.engines.postgres_parameters import (
    TYPE_ERRORS,
    Parameter,
    ParameterDumper,
    bind,
    bind_by_asking,
    number_parameters,
)
from executor.connections.engines.postgres_sessions import recover, transaction
from executor.connections.engines.postgres_sessions import url_problem as url_problem
from executor.connections.engines.postgres_statements import (
    as_only_reading,
    explain_error,
    parameter_places,
    parse,
    split_command,
)
from executor.connections.engines.postgres_types import Session, register_type
from executor.connections.engines.rows import collect_rows, query_failure, too_deep_a_value, unsendable_text
from executor.connections.open_connection import OpenConnection
from executor.core.config import config
from executor.core.deadline import Deadline
from executor.core.errors import Failure, too_big_a_result

PROBE_QUERY = "SELECT current_setting('is_superuser') AS super"

_CURSOR_NAME = "toolcrib"
_BATCH_ROWS = 100
# The driver takes in a whole row, of up to a gigabyte, before it can be refused. So the database measures each row,
# and sends NULLs in place of one that is too large. The first column tells the two apart.
_WITH_SIZE_CHECK = """WITH toolcrib_rows AS MATERIALIZED (
{query}
) SELECT fitting.* FROM toolcrib_rows LEFT JOIN LATERAL (
    SELECT true, toolcrib_rows.* WHERE octet_length(ROW(toolcrib_rows.*)::text) <= {max_bytes} OFFSET 0
) AS fitting ON true"""
LISTS = ListSyntax("= ANY('{}')", "<> ALL('{}')")


def describe_probe(row: dict[str, Any]) -> str:
    if row["super"] == "on":
        return (
            "Connected. Its user is a superuser, who can read the server's files; use one with fewer rights."
        )
    return "Connected."


def _bind_and_run(
    database: Session, query: str, values: dict[str, Any], max_rows: int
) -> list[dict[str, Any]]:
    database.adapters.register_dumper(Parameter, ParameterDumper)
    run = _run_command if split_command(query)[0] else _run_query
    if statement := bind(query, values):
        try:
            return run(database, *statement, max_rows)
        except TYPE_ERRORS:
            if not statement.parameters:
                raise
            recover(database)
    return run(database, *bind_by_asking(database, query, values), max_rows)


def with_size_check(query: str) -> str:
    """The rows of the query that this returns must be read through `fitting_rows`."""
    return _WITH_SIZE_CHECK.format(query=query, max_bytes=config.max_upstream_bytes)


def fitting_rows(stream: Iterator[tuple[Any, ...]]) -> Generator[list[Any], None, None]:
    # The stream holds the session's lock until it is closed.
    with contextlib.closing(cast(Generator[Any, None, None], stream)) as rows:
        for fits, *row in rows:
            if not fits:
                raise too_big_a_result(config.max_result_bytes)
            yield row


def _run_query(
    database: Session, text: str, parameters: list[Parameter], max_rows: int
) -> list[dict[str, Any]]:
    checked = with_size_check(placeholders.without_final_semicolon(text))
    # A cursor can only be declared for a single SELECT or VALUES, and sends rows as they are asked for.
    with psycopg.RawServerCursor(database, _CURSOR_NAME) as cursor:
        try:
            cursor.execute(checked.encode(database.info.encoding), parameters)
        except (psycopg.errors.SyntaxError, psycopg.errors.FeatureNotSupported):
            # The complaint may be about the words around the query, so ask for one about the query alone.
            recover(database)
            cursor.execute(text.encode(database.info.encoding), parameters)
            raise
        for column in cursor.description or ():
            register_type(database, column.type_code)
        _, *columns = (column.name for column in cursor.description or ())
        with contextlib.closing(_fetch_rows(database, max_rows)) as rows:
            return collect_rows(columns, rows)


def _run_command(
    database: Session, text: str, parameters: list[Parameter], max_rows: int
) -> list[dict[str, Any]]:
    """Runs EXPLAIN or SHOW, for which no cursor can be declared."""
    if error := parse(database, as_only_reading(text), [parameter.oid for parameter in parameters]):
        raise error
    with psycopg.RawCursor(database) as cursor:
        cursor.execute("".join(split_command(text)).encode(database.info.encoding), parameters)
        return collect_rows([column.name for column in cursor.description or ()], cursor.fetchmany(max_rows))


def _fetch_rows(database: Session, max_rows: int) -> Generator[list[Any], None, None]:
    """Yields the cursor's rows. They are asked for in batches, but the driver holds only one at a time."""
    fetched = 0
    while fetched < max_rows:
        wanted = min(fetched + _BATCH_ROWS, max_rows)
        statement = f"FETCH {wanted - fetched} FROM {_CURSOR_NAME}".encode()
        with contextlib.closing(fitting_rows(database.cursor().stream(statement))) as batch:
            for row in batch:
                fetched += 1
                yield row
        if fetched < wanted:
            return


def fetch(
    connection: OpenConnection, query: str, values: dict[str, Any], max_rows: int, deadline: Deadline
) -> list[dict[str, Any]]:
    query, values = expand_lists(query, values, LISTS)
    if stray := stray_parameter(query):
        raise query_failure(stray.message, bad_value=False)
    try:
        with transaction(connection, deadline) as database:
            return _bind_and_run(database, query, values, max_rows)
    except RecursionError:
        raise too_deep_a_value() from None
    except (psycopg.Error, UnicodeEncodeError) as error:
        raise _failure(error) from None


def find_mistake(connection: OpenConnection, query: str, deadline: Deadline) -> QueryMistake | None:
    if stray := stray_parameter(query):
        return stray
    text, _ = number_parameters(query, dict.fromkeys(placeholders.names_in(query)))
    try:
        with transaction(connection, deadline) as database:
            return postgres_mistakes.find_mistake(database, text)
    except (psycopg.Error, UnicodeEncodeError) as error:
        raise _failure(error) from None


def stray_parameter(query: str) -> QueryMistake | None:
    """Finds a $1 that has no value. PostgreSQL would report it as a fault of the connection."""
    places = parameter_places(query) if "$" in query else {}
    count = len(placeholders.names_in(query)) if places else 0
    for start, index in places.items():
        if index >= count:
            message = f"there is no parameter ${index + 1}. Write :name for each argument."
            return QueryMistake(message, query.count("\n", 0, start) + 1)
    return None


def _failure(error: psycopg.Error | UnicodeEncodeError) -> Failure:
    if isinstance(error, UnicodeEncodeError):
        return unsendable_text(error)
    message = explain_error(error)
    if isinstance(error, psycopg.errors.CharacterNotInRepertoire):
        advice = "If the database is SQL_ASCII, name its text's encoding in the URL, as in ?client_encoding=LATIN1."
        return query_failure(f"{message} {advice}", bad_value=False)
    return query_failure(message, bad_value=isinstance(error, psycopg.DataError | psycopg.IntegrityError))
