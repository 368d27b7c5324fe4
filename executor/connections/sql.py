"""Queries on a SQL connection."""

from typing import Any

from executor.connections import placeholders
from executor.connections.engines import engine_for
from executor.connections.engines.base import Engine, QueryMistake
from executor.connections.engines.rows import missing_value, query_failure
from executor.connections.engines.writes import Unsupported
from executor.connections.open_connection import OpenConnection
from executor.connections.sql_files import with_files
from executor.core.deadline import Deadline
from executor.core.errors import Failure
from executor.telemetry import tracing

DEFAULT_MAX_ROWS = 1000
ROW_OPTIONS = {
    "rows": {"enum": ["one", "many"], "default": "many"},
    "max_rows": {"type": "integer", "minimum": 1, "maximum": 100_000, "default": DEFAULT_MAX_ROWS},
}
_CHECK_SECONDS = 5


def engine_of(connection: OpenConnection) -> Engine:
    engine = engine_for(connection.url)
    assert engine, "A connection is saved only if an engine accepts its URL."
    return engine


def dialect_of(url: str, text: str) -> placeholders.Dialect:
    engine = engine_for(url)
    return engine.dialect_of(text) if engine else placeholders.STANDARD


def require_runnable(connection: OpenConnection, text: str, values: dict[str, Any]) -> None:
    if problem := _text_problem(connection, text):
        raise query_failure(problem, bad_value=False)
    for name in placeholders.names_in(text, dialect_of(connection.url, text)):
        if name not in values:
            raise missing_value(name)


def query(
    connection: OpenConnection, text: str, values: dict[str, Any], options: dict[str, Any], deadline: Deadline
) -> Any:
    """Runs a read-only query, and returns one row or a list of them. `options` may hold those of ROW_OPTIONS."""
    require_runnable(connection, text, values)
    wants_one = options.get("rows") == "one"
    max_rows = int(options.get("max_rows", DEFAULT_MAX_ROWS))
    rows_to_fetch = 1 if wants_one else max_rows + 1  # A spare row shows that the result is truncated.
    engine = engine_of(connection)
    span = tracing.Span(f"query {connection.name}", tracing.current(), "CLIENT")
    span.set_attributes({"db.system.name": engine.telemetry_name})
    with span, connection.scrubbing_failures(), connection.pool.slot(deadline):
        rows = engine.driver.fetch(connection, text, values, rows_to_fetch, deadline)
    if columns := options.get("attachments"):
        rows[:max_rows] = [with_files(connection, row, columns, deadline) for row in rows[:max_rows]]
    rows = connection.scrubbed(rows, deadline)
    deadline.remaining()  # This raises if the query overran: one slow function in SQLite cannot be interrupted.
    if not wants_one:
        return {"rows": rows[:max_rows], "truncated": len(rows) > max_rows}
    if not rows:
        raise Failure(
            "not_found", "Nothing matches these arguments. Check them, or search first.", started=True
        )
    return rows[0]


def find_syntax_error(connection: OpenConnection, text: str, *, writes: bool = False) -> QueryMistake | None:
    """Returns why the database would refuse the query: its syntax, an unknown name, or that it writes.

    With `writes`, the text must be a statement instead.
    The query is not run, and a complaint that some arguments would mend is not returned.
    Raises a Failure if the database cannot be asked.
    """
    if problem := _text_problem(connection, text):
        return QueryMistake(f"The {'statement' if writes else 'query'} cannot run: {problem}", 1)
    engine = engine_of(connection)
    deadline = Deadline(_CHECK_SECONDS)
    try:
        with connection.scrubbing_failures(), connection.pool.slot(deadline):
            found = (engine.writer if writes else engine.driver).find_mistake(connection, text, deadline)
    except Unsupported as reason:
        return QueryMistake(connection.scrubber.text(str(reason)), 1)
    except TimeoutError:
        raise connection.unreachable(f"It gave no answer in {_CHECK_SECONDS} seconds.") from None
    if found is None:
        return None
    return QueryMistake(f"The database says: {connection.scrubber.text(found.message)}", found.line)


def _text_problem(connection: OpenConnection, text: str) -> str | None:
    if "\0" in text:
        return "it holds a NUL character."
    code = placeholders.code_of(text, dialect_of(connection.url, text))
    return None if code.replace(";", "").strip() else "it is empty."
