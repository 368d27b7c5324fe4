"""Queries on a SQL connection."""

import importlib
import re
from typing import Any

from executor.connections import placeholders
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


def engine_of(url: str) -> str | None:
    """SQLAlchemy's form of URL; any +driver in it is ignored."""
    if re.match(r"sqlite(\+\w+)?:///[^?]", url):
        return "sqlite"
    return "postgres" if re.match(r"postgres(ql)?(\+\w+)?://", url) else None


def query(
    link: OpenConnection, text: str, values: dict[str, Any], options: dict[str, Any], deadline: Deadline
) -> Any:
    """`options` may hold those of ROW_OPTIONS."""
    if "\0" in text:
        raise query_failure("it holds a NUL character.", bad_value=False)
    if missing := [name for name in placeholders.names_in(text) if name not in values]:
        raise query_failure(f"there is no value for :{missing[0]}.", bad_value=False)
    one, cap = options.get("rows") == "one", int(options.get("max_rows", DEFAULT_MAX_ROWS))
    engine_name = engine_of(link.fields["url"])
    engine = importlib.import_module(f"executor.connections.engines.{engine_name}")
    span = tracing.Span(f"query {link.name}", tracing.current(), "CLIENT")
    span.set_attributes({"db.system.name": "sqlite" if engine_name == "sqlite" else "postgresql"})
    with span, link.scrubbing_failures(), link.pool.slot(deadline):
        rows = link.scrubbed(engine.fetch(link, text, values, 1 if one else cap + 1, deadline))
    deadline.remaining()  # One slow function inside SQLite cannot be interrupted.
    if not one:
        return {"rows": rows[:cap], "truncated": len(rows) > cap}
    if not rows:
        raise Failure(
            "not_found", "Nothing matches these arguments. Check them, or search first.", started=True
        )
    return rows[0]


# What SQLite and PostgreSQL say of a word that they cannot place.
_MISPLACED = re.compile(
    r'near "([^"]+)": syntax error|no such (?:column|table|function): (\S+)|unrecognized token: "(.)'
    r'|syntax error at or near "([^"]+)"|(?:column|relation|function) "?([^\s"(]+)\S* does not exist'
)


def find_syntax_error(link: OpenConnection, text: str) -> tuple[str, int] | None:
    """The database's complaint about a query and its line, found without fetching a row."""
    wrapped = f"SELECT * FROM (\n{text.rstrip().rstrip(';')}\n) AS checked LIMIT 0"
    try:
        query(link, wrapped, dict.fromkeys(placeholders.names_in(text)), {}, Deadline(2))
    except TimeoutError:
        return None
    except Failure as failure:
        if found := _MISPLACED.search(failure.message):
            word = re.escape(found[found.lastindex or 0])
            if place := re.search(rf"\b{word}\b" if word[0].isalnum() else word, text, re.IGNORECASE):
                return f"The database says: {found[0]}.", text.count("\n", 0, place.start()) + 1
    return None
