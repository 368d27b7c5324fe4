"""A query's rows as JSON, within the caps on their number and size."""

from collections.abc import Iterable, Sequence
from typing import Any

from executor.core.config import config
from executor.core.errors import Failure, too_big_a_result
from executor.sdk.results import NotJSON, to_json
from registry import jsontext


def collect_rows(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> list[dict[str, Any]]:
    """Returns each row as a JSON object. Raises as soon as the rows are too large for a result."""
    names = _unique_names(columns)
    collected = []
    size = 0
    for row in rows:
        # JSON is never shorter than the text or bytes in it, so such a row is refused without being converted.
        if size + sum(len(cell) for cell in row if isinstance(cell, str | bytes)) > config.max_result_bytes:
            raise too_big_a_result(config.max_result_bytes)
        collected.append(dict(zip(names, map(_cell_to_json, row), strict=True)))
        size += len(jsontext.dumps(collected[-1]))
        if size > config.max_result_bytes:
            raise too_big_a_result(config.max_result_bytes)
    return collected


def _unique_names(columns: Sequence[str]) -> list[str]:
    """Numbers the repeats of a name, as in id and id_2. A join often yields these, and neither may be lost."""
    names: dict[str, None] = {}  # An ordered set.
    for column in columns:
        name = column
        number = 1
        while name in names or (number > 1 and name in columns):
            number += 1
            name = f"{column}_{number}"
        names[name] = None
    return list(names)


def _cell_to_json(value: Any) -> Any:
    try:
        return to_json(value, config.max_nesting - 3)  # The result, its list and the row enclose a cell.
    except NotJSON:
        raise too_deep_a_value() from None


def too_deep_a_value() -> Failure:
    return Failure(
        "resource_limit", "A value is nested too deeply for a result. Cast it to text.", started=True
    )


def unsendable_text(error: UnicodeEncodeError) -> Failure:
    return query_failure(f"{error.object[error.start]!a} cannot be sent as {error.encoding}.", bad_value=True)


def missing_value(name: str) -> Failure:
    return query_failure(f"there is no value for :{name}.", bad_value=False)


def query_failure(message: str, *, bad_value: bool) -> Failure:
    """`bad_value` blames the caller's argument. Otherwise the tool's query is at fault."""
    if bad_value:
        return Failure(
            "upstream_error", f"The database refused a value: {message}", fault="caller", started=True
        )
    return Failure("tool_error", f"The database refused the query: {message}", started=True)
