"""Queries on a SQL connection."""

import re
from typing import Any, NamedTuple

from executor.connections import placeholders
from executor.connections.engines import engine_for
from executor.connections.engines.base import Engine
from executor.connections.engines.rows import query_failure
from executor.connections.open_connection import OpenConnection
from executor.core.deadline import Deadline
from executor.core.errors import Failure
from executor.telemetry import tracing

DEFAULT_MAX_ROWS = 1000
ROW_OPTIONS = {
    "rows": {"enum": ["one", "many"], "default": "many"},
    "max_rows": {"type": "integer", "minimum": 1, "maximum": 100_000, "default": DEFAULT_MAX_ROWS},
}


class QueryMistake(NamedTuple):
    message: str
    line: int


def engine_of(connection: OpenConnection) -> Engine:
    engine = engine_for(connection.url)
    assert engine, "A connection is saved only if an engine accepts its URL."
    return engine


def query(
    connection: OpenConnection, text: str, values: dict[str, Any], options: dict[str, Any], deadline: Deadline
) -> Any:
    """Runs a read-only query, and returns one row or a list of them. `options` may hold those of ROW_OPTIONS."""
    if "\0" in text:
        raise query_failure("it holds a NUL character.", bad_value=False)
    if not placeholders.code_of(text).replace(";", "").strip():
        raise query_failure("it is empty.", bad_value=False)
    if missing := [name for name in placeholders.names_in(text) if name not in values]:
        raise query_failure(f"there is no value for :{missing[0]}.", bad_value=False)
    wants_one = options.get("rows") == "one"
    max_rows = int(options.get("max_rows", DEFAULT_MAX_ROWS))
    rows_to_fetch = 1 if wants_one else max_rows + 1  # A spare row shows that the result is truncated.
    engine = engine_of(connection)
    span = tracing.Span(f"query {connection.name}", tracing.current(), "CLIENT")
    span.set_attributes({"db.system.name": engine.telemetry_name})
    with span, connection.scrubbing_failures(), connection.pool.slot(deadline):
        rows = engine.driver.fetch(connection, text, values, rows_to_fetch, deadline)
    rows = connection.scrubbed(rows, deadline)
    deadline.remaining()  # This raises if the query overran: one slow function in SQLite cannot be interrupted.
    if not wants_one:
        return {"rows": rows[:max_rows], "truncated": len(rows) > max_rows}
    if not rows:
        raise Failure(
            "not_found", "Nothing matches these arguments. Check them, or search first.", started=True
        )
    return rows[0]


def find_syntax_error(connection: OpenConnection, text: str) -> QueryMistake | None:
    """Returns the database's complaint about a word of the query, without fetching a row."""
    wrapped = f"SELECT * FROM (\n{placeholders.without_final_semicolon(text)}\n) AS checked LIMIT 0"
    try:
        query(connection, wrapped, dict.fromkeys(placeholders.names_in(text)), {}, Deadline(2))
    except TimeoutError:
        return None
    except Failure as failure:
        if complaint := engine_of(connection).driver.UNKNOWN_WORD.search(failure.message):
            word = re.escape(complaint[complaint.lastindex or 0])
            if place := re.search(rf"\b{word}\b" if word[0].isalnum() else word, text, re.IGNORECASE):
                line = text.count("\n", 0, place.start()) + 1
                return QueryMistake(f"The database says: {complaint[0]}.", line)
    return None
