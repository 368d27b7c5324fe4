"""Parses the JSON that an upstream sent, within the deadline of the call."""

import json
import math
from typing import Any

from executor.core.config import config
from executor.core.deadline import Deadline


def parse(text: str, deadline: Deadline) -> Any:
    """Returns a value that JSON can carry: NaN and infinity become strings, as in a tool's result.

    Raises JSONDecodeError if the text is malformed, ValueError or RecursionError if it is nested too deeply or holds
    too long a number, and TimeoutError at the deadline.
    """

    # The parser holds the interpreter, so other threads too get their turn only while this runs.
    def check_deadline(parsed: dict[str, Any]) -> dict[str, Any]:
        deadline.remaining()
        return parsed

    value = json.loads(text, object_hook=check_deadline, parse_constant=str, parse_float=_parse_float)
    _check_nesting(value, deadline)
    return value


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
