"""Helpers for JSON values: their types and paths, and the check that every value from outside passes first."""

import json
import math
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from executor.core.config import config
from executor.core.errors import Detail, Failure, invalid_input, printable

Path = tuple[str | int, ...]

CHARACTERS_PER_PART = 16
BITS_PER_PART = 53  # A float holds an integer of this many bits exactly.
MORE_PROBLEMS = "There may be more problems. Mend these first."
_MAX_PROBLEMS = 50
_MAX_DETAILS_CHARACTERS = 8000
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
    has_whole_floats: bool = False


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


def check_json_value(value: Any) -> Size:
    """Refuse what Python's parser accepts but JSON and UTF-8 cannot carry. Return the value's size."""
    problems: list[tuple[Path, str]] = []
    size = Size()
    size.parts = _check_value(value, (), problems, size)
    if problems:
        raise invalid_input(
            within_size({"path": path_text(path), "message": message} for path, message in problems)
        )
    return size


def _check_value(value: Any, path: Path, problems: list[tuple[Path, str]], size: Size) -> int:
    """Return the number of parts in the value."""
    value_type = type(value)
    if value_type is dict or value_type is list:
        if len(path) >= config.max_nesting:
            raise too_deep()
        parts = 1 + len(value)
        characters = 0
        for key, item in value.items() if value_type is dict else enumerate(value):
            if type(key) is str:
                characters += len(key)
                if not key.isascii():
                    _check_value(key, (*path, key), problems, size)
            # Most scalars are plainly fine, and skipping the call is faster.
            item_type = type(item)
            if item_type is int:
                if item.bit_length() <= BITS_PER_PART:
                    continue
            elif item_type is str:
                if item.isascii():
                    characters += len(item)
                    continue
            elif item is None or item_type is bool:
                continue
            elif item_type is float and math.isfinite(item):
                if item.is_integer():
                    size.has_whole_floats = True
                continue
            parts += _check_value(item, (*path, key), problems, size) - 1
        return parts + characters // CHARACTERS_PER_PART
    if value_type is str:
        try:
            value.encode()
        except UnicodeEncodeError:
            _note(problems, path, "Holds half of a surrogate pair. Send whole Unicode characters.")
        return 1 + len(value) // CHARACTERS_PER_PART
    if value_type is int and value.bit_length() > BITS_PER_PART:
        size.long_integers += 1
        return 1 + int(value.bit_length()) // BITS_PER_PART
    if value_type is float and not math.isfinite(value):
        _note(problems, path, "Must be a finite number; JSON has no NaN or infinity.")
    elif value_type is Decimal:
        _note(problems, path, "Has more than 4,300 digits. Send a smaller number.")
    return 1


def _note(problems: list[tuple[Path, str]], path: Path, message: str) -> None:
    if len(problems) < _MAX_PROBLEMS:
        problems.append((path, message))


def within_size(details: Iterable[Detail]) -> list[Detail]:
    """Return the first details, as many as fit, and then one that says if there are more."""
    kept: list[Detail] = []
    characters = 0
    for detail in details:
        characters += len(detail["path"]) + len(detail["message"])
        if kept and characters > _MAX_DETAILS_CHARACTERS:
            return [*kept, {"path": "", "message": MORE_PROBLEMS}]
        kept.append(detail)
    return kept
