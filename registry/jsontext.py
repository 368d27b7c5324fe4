"""JSON text in and out, with key order kept, non-ASCII unescaped and integers exact at any size."""

import json
import re
import secrets
from decimal import Decimal
from typing import Any

# Made once, where json.dumps would make it for each value. What holds itself ends in RecursionError.
_pieces = json.encoder.c_make_encoder(  # type: ignore[attr-defined]
    None, json.JSONEncoder().default, json.encoder.encode_basestring, None, ":", ",", False, False, False
)
_CHEAP_DIGITS = 4300


def loads(text: str) -> Any:
    """Converting a very long integer takes quadratic time, so one stays a Decimal, which holds its digits."""
    try:
        return json.loads(text)
    except json.JSONDecodeError:
        raise
    except ValueError:
        return json.loads(text, parse_int=_integer)


def _integer(digits: str) -> int | Decimal:
    return int(digits) if len(digits) <= _CHEAP_DIGITS else Decimal(digits)


def dumps(value: Any) -> str:
    try:
        return "".join(_pieces(value, 0))
    except TypeError:
        return _dumps_with_long_integers(value, separators=(",", ":"))


def pretty(value: Any) -> str:
    return _dumps_with_long_integers(value, indent=2)


def canonical(value: Any) -> str:
    """The same text whatever the order of the keys."""
    return json.dumps(value, sort_keys=True, default=str, separators=(",", ":"))


def _dumps_with_long_integers(value: Any, **layout: Any) -> str:
    # The encoder cannot emit raw text, so the digits travel as a marked string and are unquoted afterwards.
    mark = secrets.token_hex(8)

    def marked(number: object) -> str:
        if not isinstance(number, Decimal):
            raise TypeError(f"{type(number).__name__} is not JSON")
        return f"{mark}{number}"

    text = json.dumps(value, ensure_ascii=False, allow_nan=False, default=marked, **layout)
    return re.sub(rf'"{mark}([^"]*)"', r"\1", text)


def same(expected: Any, actual: Any) -> bool:
    """Equal as JSON: 1 equals 1.0, but true does not equal 1."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        return expected.keys() == actual.keys() and all(
            same(item, actual[key]) for key, item in expected.items()
        )
    if isinstance(expected, list) and isinstance(actual, list):
        return len(expected) == len(actual) and all(map(same, expected, actual))
    return bool(expected == actual and isinstance(expected, bool) == isinstance(actual, bool))
