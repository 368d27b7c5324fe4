"""Reads and writes JSON text, keeping the order of keys, non-ASCII characters, and integers of any size."""

import json
import math
import re
import secrets
from decimal import Decimal
from typing import Any

from registry.json_adapter import compact

_MAX_INT_DIGITS = 4300  # Python's own limit for converting text to an int.
_MAX_EXACT_FLOAT = 2.0**53  # From here on, a float cannot tell an integer from its neighbours.


def loads(text: str) -> Any:
    """Parse JSON. A very long integer becomes a Decimal, because converting it to an int takes quadratic time."""
    try:
        return json.loads(text)
    except json.JSONDecodeError:
        raise
    except ValueError:
        return json.loads(text, parse_int=_parse_integer)


def _parse_integer(digits: str) -> int | Decimal:
    return int(digits) if len(digits) <= _MAX_INT_DIGITS else Decimal(digits)


def _parse_float(text: str) -> float | int:
    number = float(text)
    if abs(number) < _MAX_EXACT_FLOAT or math.isinf(number):
        return number
    written = Decimal(text)
    return number if written == Decimal(repr(number)) or written != int(written) else int(written)


_EXACT_DECODERS = {
    allowed: json.JSONDecoder(parse_float=_parse_float, strict=not allowed) for allowed in (False, True)
}


def loads_exactly(text: str, *, allow_control_characters: bool = False) -> Any:
    """Parse what a caller sent. A whole number such as 9007199254740993.0, which no float holds, becomes an int."""
    try:
        return _EXACT_DECODERS[allow_control_characters].decode(text)
    except json.JSONDecodeError:
        raise
    except ValueError:
        strict = not allow_control_characters
        return json.loads(text, parse_int=_parse_integer, parse_float=_parse_float, strict=strict)


def dumps(value: Any) -> str:
    """Return compact JSON. Raises ValueError for NaN and infinity."""
    try:
        return compact(value)
    except TypeError:
        return _dumps_with_long_integers(value, separators=(",", ":"))


def pretty(value: Any) -> str:
    return _dumps_with_long_integers(value, indent=2)


def canonical(value: Any) -> str:
    """Return text that is the same whatever the order of the keys, for use in hashes."""
    return json.dumps(value, sort_keys=True, default=str, separators=(",", ":"))


def _dumps_with_long_integers(value: Any, **layout: Any) -> str:
    # The encoder cannot emit raw text, so the digits travel as a marked string and are unquoted afterwards.
    marker = secrets.token_hex(8)

    def mark_digits(number: object) -> str:
        if not isinstance(number, Decimal):
            raise TypeError(f"{type(number).__name__} is not JSON")
        return f"{marker}{number}"

    text = json.dumps(value, ensure_ascii=False, allow_nan=False, default=mark_digits, **layout)
    return re.sub(rf'"{marker}([^"]*)"', r"\1", text)


def same(expected: Any, actual: Any) -> bool:
    """Compare as JSON does: 1 equals 1.0, but true does not equal 1."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        return expected.keys() == actual.keys() and all(
            same(item, actual[key]) for key, item in expected.items()
        )
    if isinstance(expected, list) and isinstance(actual, list):
        return len(expected) == len(actual) and all(map(same, expected, actual))
    return bool(expected == actual and isinstance(expected, bool) == isinstance(actual, bool))
