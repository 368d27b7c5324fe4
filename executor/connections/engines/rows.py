"""A query's rows as JSON, within the caps on their number and size."""

from collections.abc import Iterable, Sequence
from typing import Any

from executor.core.config import config
from executor.core.errors import Failure, too_big_a_result
from executor.sdk.results import NotJSON, to_json
from registry import jsontext


def collect(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> list[dict[str, Any]]:
    names: dict[str, None] = {}
    for column in columns:  # A join often yields two columns of one name; neither may be lost.
        candidates = (column if n == 1 else f"{column}_{n}" for n in range(1, len(columns) + 2))
        names[
            next(name for name in candidates if name not in names and (name == column or name not in columns))
        ] = None
    collected, size = [], 0
    for row in rows:
        collected.append(dict(zip(names, map(_cell, row), strict=True)))
        size += len(jsontext.dumps(collected[-1]))
        if size > config.max_result_bytes:
            raise too_big_a_result(config.max_result_bytes)
    return collected


def _cell(value: Any) -> Any:
    try:
        return to_json(value, config.max_nesting - 3)
    except NotJSON:
        return str(value)  # Ranges, network addresses and the like.


def query_failure(message: str, *, bad_value: bool) -> Failure:
    if bad_value:
        return Failure(
            "upstream_error", f"The database refused a value: {message}", fault="caller", started=True
        )
    return Failure("tool_error", f"The database refused the query: {message}", started=True)
