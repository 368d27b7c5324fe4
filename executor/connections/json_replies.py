"""Parses the JSON that an upstream sent, within the deadline of the call."""

import json
import math
import re
from typing import Any

from executor.core.config import config
from executor.core.deadline import Deadline

_BETWEEN_VALUES = re.compile(r"[ \t\r\n\x1e]*")  # RFC 7464 puts 0x1E before each value.


def parse(text: str, deadline: Deadline) -> Any:
    """Returns a value that JSON can carry: NaN and infinity become strings, as in a tool's result.

    Raises JSONDecodeError if the text is malformed, ValueError or RecursionError if it is nested too deeply or holds
    too long a number, and TimeoutError at the deadline.
    """
    value = _decoder(deadline).decode(text)
    _check_nesting(value, deadline)
    return value


def parse_sequence(text: str, deadline: Deadline) -> list[Any]:
    """Returns the values of JSON Lines, or of a JSON text sequence. Raises what `parse` does."""
    decoder = _decoder(deadline)
    values = []
    position = _skip_separators(text, 0)
    while position < len(text):
        deadline.remaining()
        value, end = decoder.raw_decode(text, position)
        values.append(value)
        position = _skip_separators(text, end)
        if position == end < len(text):  # Otherwise 2024-01 would be read as two numbers.
            raise json.JSONDecodeError("Extra data", text, end)
    _check_nesting(values, deadline)
    return values


def _skip_separators(text: str, position: int) -> int:
    separators = _BETWEEN_VALUES.match(text, position)
    return separators.end() if separators else position


def _decoder(deadline: Deadline) -> json.JSONDecoder:
    # The parser holds the interpreter, so other threads too get their turn only while this runs.
    def check_deadline(parsed: dict[str, Any]) -> dict[str, Any]:
        deadline.remaining()
        return parsed

    return json.JSONDecoder(object_hook=check_deadline, parse_constant=str, parse_float=_parse_float)


def _parse_float(digits: str) -> float | str:
    number = float(digits)
    return number if math.isfinite(number) else json.dumps(number)


def _check_nesting(value: Any, deadline: Deadline) -> None:
    containers: list[Any] = [[value]]  # These are all the objects and arrays at one depth.
    for _ in range(config.max_nesting + 1):
        deadline.remaining()
        containers = [
            item
            for container in containers
            for item in (container.values() if type(container) is dict else container)
            if type(item) is dict or type(item) is list
        ]
        if not containers:
            return
    raise ValueError("The JSON is nested too deeply.")
