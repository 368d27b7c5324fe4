"""Helpers for JSON values: their types and paths, and the check that every value from outside passes first."""

import json
import math
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from executor.core.config import config
from executor.core.errors import Failure, invalid_input, printable

Path = tuple[str | int, ...]

_TYPE_NAMES = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    Decimal: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}


@dataclass(slots=True)
class Size:
    """What the cost of validating a value depends on."""

    parts: int = 0  # Each value is one part, and a long string, name or integer is several.
    long_integers: int = 0


def json_type(value: Any) -> str:
    return _TYPE_NAMES[type(value)]


def path_text(path: Path) -> str:
    """Write a path as a message shows it, such as `items[0].name`."""
    steps = (f"[{step}]" if isinstance(step, int) else f".{printable(step, 100)}" for step in path)
    return "".join(steps).removeprefix(".")


def short_json(value: Any, limit: int = 60) -> str:
    """Return the value as JSON for a message, cut to about `limit` characters."""
    return printable(
        json.dumps(value[:limit] if isinstance(value, str) else value, ensure_ascii=False), limit
    )


def too_deep() -> Failure:
    return Failure("too_large", f"The JSON is nested more than {config.max_nesting} levels deep.")


def check_json_value(value: Any) -> int:
    """Refuse what Python's parser accepts but JSON and UTF-8 cannot carry. Return the number of values in it."""
    problems: list[tuple[Path, str]] = []
    size = _check_value(value, (), problems)
    if problems:
        raise invalid_input(
            [{"path": path_text(path), "message": message} for path, message in problems[:50]]
        )
    return size


def _check_value(value: Any, path: Path, problems: list[tuple[Path, str]]) -> int:
    value_type = type(value)
    if value_type is dict or value_type is list:
        if len(path) >= config.max_nesting:
            raise too_deep()
        size = 1
        for key, item in value.items() if value_type is dict else enumerate(value):
            if isinstance(key, str) and not key.isascii():
                _check_value(key, (*path, key), problems)
            # An integer is always fine, and skipping the call is faster.
            size += 1 if type(item) is int else _check_value(item, (*path, key), problems)
        return size
    if value_type is str and not value.isascii():
        try:
            value.encode()
        except UnicodeEncodeError:
            problems.append((path, "Holds half of a surrogate pair. Send whole Unicode characters."))
    elif value_type is float and not math.isfinite(value):
        problems.append((path, "Must be a finite number; JSON has no NaN or infinity."))
    elif value_type is Decimal:
        problems.append((path, "Has more than 4,300 digits. Send a smaller number."))
    return 1
