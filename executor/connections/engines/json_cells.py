"""Reads a JSON column, whose numbers may have more digits than Python's."""

import json
import math
import re
from decimal import Decimal
from typing import Any

_MAX_ROUNDING = Decimal("0.000001")


def load_json(text: str | bytes) -> Any:
    return json.loads(text, parse_float=_float_or_text, parse_int=_integer_or_text)


def _float_or_text(text: str) -> float | str:
    """Keeps as text a number of which a float would lose more than the last digits of a long fraction."""
    number = float(text)
    if number == 0:
        return text if re.match(r"[-0.]*[1-9]", text) else number
    is_close = math.isfinite(number) and abs(Decimal(repr(number)) - Decimal(text)) < _MAX_ROUNDING
    return number if is_close else text


def _integer_or_text(text: str) -> int | str:
    try:
        return int(text)
    except ValueError:  # Python reads only some thousands of digits.
        return text
