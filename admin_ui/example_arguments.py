"""Arguments with which a tool can be tried: those of a saved test, or else values that its schema accepts."""

import math
from typing import Any, NamedTuple

from executor.schemas.masking import MASK, mask
from executor.schemas.outline import Outline
from executor.schemas.validator import Validator
from executor.schemas.values import check_json_value
from registry import jsontext
from registry.definitions import Definition

_MAX_DEPTH = 6
_MAX_SIZE = 20  # No example has more items, or needs more characters, than this.
_TEXT_BY_FORMAT = {
    "date": "2030-01-31",
    "date-time": "2030-01-31T09:30:00Z",
    "time": "09:30:00Z",
    "duration": "PT1H",
    "email": "someone@example.com",
    "hostname": "example.com",
    "ipv4": "192.0.2.1",
    "ipv6": "2001:db8::1",
    "uri": "https://example.com/",
    "uuid": "3f2b8c1e-7d4a-4e9b-9c55-0a1b2c3d4e5f",
}


class Example(NamedTuple):
    arguments: dict[str, Any]
    labels: dict[str, str]  # The user_id and session_id that the call needs.
    to_replace: list[str]  # No value could be found for these parameters.


def example_for(definition: Definition, *, may_read_tests: bool) -> Example:
    labels = {source: "someone" for source in definition.bind.values() if source in ("user_id", "session_id")}
    validator = Validator(definition.public_parameters)
    for test in definition.tests if may_read_tests else ():
        arguments = test.get("arguments", {})
        holds_secret = MASK in jsontext.dumps(mask(arguments, validator.outline, set(), checked=False))
        if "error" not in test and not holds_secret:
            return Example(arguments, {source: test.get(source, text) for source, text in labels.items()}, [])
    arguments = _object(validator.outline, 0)
    problems = validator.problems(arguments, check_json_value(arguments))
    names = dict.fromkeys(str(problem.path[0]) if problem.path else "the arguments" for problem in problems)
    return Example(arguments, labels, list(names))


def _object(outline: Outline, depth: int) -> dict[str, Any]:
    return {name: _value(outline.child(name), depth + 1) for name in outline.all("required")}


def _value(outline: Outline, depth: int) -> Any:
    given = [part.schema[key] for part in outline.parts for key in ("const", "default") if key in part.schema]
    given = [*outline.all("examples"), *given, *outline.all("enum")]
    if given and not outline.secret:
        return given[0]
    if depth > _MAX_DEPTH:
        return None
    match next(iter(outline.all("type")), "string"):
        case "object":
            return _object(outline, depth)
        case "array":
            count = min(int(outline.first("minItems") or 0), _MAX_SIZE if depth == 1 else 1)
            return [_value(outline.child(index), depth + 1) for index in range(count)]
        case "integer" | "number":
            return _number(outline)
        case "string":
            text = "text".ljust(min(int(outline.first("minLength") or 0), _MAX_SIZE), "x")
            longest = outline.first("maxLength")
            return _TEXT_BY_FORMAT.get(
                outline.first("format"), text if longest is None else text[: int(longest)]
            )
        case "boolean":
            return False
    return None


def _number(outline: Outline) -> float:
    """Returns 1, or a number within the bounds if that is not."""

    def bound(keyword: str, absent: float) -> float:
        value = outline.first(keyword)
        return absent if value is None or isinstance(value, bool) else value  # Draft 4 has booleans here.

    above, below = bound("exclusiveMinimum", -math.inf), bound("exclusiveMaximum", math.inf)
    number = min(
        max(bound("multipleOf", 1), bound("minimum", -math.inf), above + 1), bound("maximum", math.inf)
    )
    if number < below:
        return number
    lowest = max(above, bound("minimum", -math.inf))
    return below - 1 if below - 1 > lowest else (lowest + below) / 2
