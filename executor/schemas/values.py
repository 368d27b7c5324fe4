"""Paths into JSON values, and the screening that every value from outside passes first."""

import json
import math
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


def json_type(value: Any) -> str:
    return _TYPE_NAMES[type(value)]


def path_text(path: Path) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{printable(step, 100)}" for step in path)
    return "".join(steps).removeprefix(".")


def short_json(value: Any, limit: int = 60) -> str:
    return printable(
        json.dumps(value[:limit] if isinstance(value, str) else value, ensure_ascii=False), limit
    )


def too_deep() -> Failure:
    return Failure("too_large", f"The JSON is nested more than {config.max_nesting} levels deep.")


def check_json_value(value: Any) -> int:
    """Refuse what Python's parser admits but JSON and UTF-8 cannot carry. Returns a count of values."""
    faults: list[tuple[Path, str]] = []
    size = _check_value(value, (), faults)
    if faults:
        raise invalid_input([{"path": path_text(path), "message": message} for path, message in faults[:50]])
    return size


def _check_value(value: Any, path: Path, faults: list[tuple[Path, str]]) -> int:
    kind = type(value)
    if kind is dict or kind is list:
        if len(path) >= config.max_nesting:
            raise too_deep()
        size = 1
        for key, item in value.items() if kind is dict else enumerate(value):
            if isinstance(key, str) and not key.isascii():
                _check_value(key, (*path, key), faults)
            size += 1 if type(item) is int else _check_value(item, (*path, key), faults)
        return size
    if kind is str and not value.isascii():
        try:
            value.encode()
        except UnicodeEncodeError:
            faults.append((path, "Holds half of a surrogate pair. Send whole Unicode characters."))
    elif kind is float and not math.isfinite(value):
        faults.append((path, "Must be a finite number; JSON has no NaN or infinity."))
    elif kind is Decimal:
        faults.append((path, "Has more than 4,300 digits. Send a smaller number."))
    return 1
