"""Repairs the mistakes that models often make in arguments, such as sending a number as text.

A value is changed only where the schema has rejected it, and only if it can be read in just one way.
"""

import contextlib
import json
import re
from typing import Any

from executor.core.errors import Detail, Failure, invalid_input, printable
from executor.schemas.integers import as_integer, is_whole_float
from executor.schemas.problems import Problem
from executor.schemas.validator import Validator
from executor.schemas.values import check_json_value, json_type, path_text, too_deep
from registry import jsontext

_MAX_NESTED_ENCODINGS = 3
_MAX_ROUNDS = 8
_MAX_REPAIRS = 20_000
_MAX_NOTES = 100
_MAX_NOTED_PATH_LENGTH = 200
_OPENING_FENCE = re.compile(r"```(?:json)?", re.IGNORECASE)
_LEAVE_OUT: Any = object()
_NO_REPAIR: Any = object()


def _strip_code_fence(text: str) -> str:
    opening = _OPENING_FENCE.match(text)
    if opening and text[opening.end() :].endswith("```"):
        return text[opening.end() :].removesuffix("```").strip()
    return text


def parse_arguments(sent: Any, strict: bool, repairs: list[Detail]) -> dict[str, Any]:
    """Return the arguments as an object, whether they were sent as one or as JSON text.

    Unless `strict`, text that is fenced, empty, encoded twice or has unescaped control characters in its strings
    is accepted too, and noted in `repairs`.
    """
    value = sent
    for depth in range(1 if strict else _MAX_NESTED_ENCODINGS + 1):
        if not isinstance(value, str):
            break
        text = value.strip()
        if not strict and (unfenced := _strip_code_fence(text)) != text:
            text = unfenced
            repairs.append({"path": "", "repair": "Removed a Markdown code fence."})
        if not text and not strict:
            repairs.append({"path": "", "repair": "Read empty text as no arguments."})
            return {}
        try:
            value = jsontext.loads_exactly(text) if strict else _parse_leniently(text, repairs)
        except json.JSONDecodeError as error:
            if depth:
                break
            raise Failure(
                "bad_json",
                f"The arguments are not valid JSON: {error.msg} (line {error.lineno}, column {error.colno}). "
                'Send one complete object, such as {"name": "value"}.',
            ) from None
        except RecursionError:
            raise too_deep() from None
        if depth:
            repairs.append({"path": "", "repair": "Decoded JSON that had been encoded twice."})
    if value is None and sent is not None and not strict:
        repairs.append({"path": "", "repair": "Read the text null as no arguments."})
        return {}
    if sent is None:
        return {}
    if not isinstance(value, dict):
        message = f'The arguments must be a JSON object, such as {{"name": "value"}}; got {json_type(value)}.'
        raise invalid_input([{"path": "", "message": message}])
    return value


def _parse_leniently(text: str, repairs: list[Detail]) -> Any:
    try:
        return jsontext.loads_exactly(text)
    except json.JSONDecodeError:
        value = jsontext.loads_exactly(text, allow_control_characters=True)
    repairs.append({"path": "", "repair": "Read an unescaped control character in a string as itself."})
    return value


def repair(
    arguments: dict[str, Any], problems: list[Problem], validator: Validator, repairs: list[Detail]
) -> list[Problem]:
    """Repair `arguments` in place, note the first changes in `repairs`, and return the problems that remain."""
    budget = None
    count = 0
    for _ in range(_MAX_ROUNDS):  # Reading a list from text can reveal numbers as text inside it.
        count_before = count
        for problem in problems[: _MAX_REPAIRS - count]:
            replacement = _replacement(problem, validator)
            if replacement is not _NO_REPAIR and _replace(arguments, problem, replacement):
                count += 1
                if count <= _MAX_NOTES:
                    path = printable(path_text(problem.path), _MAX_NOTED_PATH_LENGTH)
                    repairs.append({"path": path, "repair": _describe(problem, replacement)})
        if count == count_before:
            break
        size = check_json_value(arguments)
        # All the rounds share one budget. They look past the problems that can be reported, to repair them too.
        budget = budget or validator.budget_for(size)
        problems = validator.problems(arguments, size, limit=_MAX_REPAIRS, budget=budget)
    if count > _MAX_NOTES:
        repairs.append({"path": "", "repair": f"Made {count - _MAX_NOTES:,} more repairs."})
    return problems


def _describe(problem: Problem, replacement: Any) -> str:
    if isinstance(problem.value, float):
        return "Read a whole number as an integer."
    if replacement is _LEAVE_OUT:
        return "Left out an optional value that was null."
    return f"Read text as JSON of type {json_type(replacement)}."


def _replacement(problem: Problem, validator: Validator) -> Any:
    """Return the value to use in place of the rejected one, or `_LEAVE_OUT`, or `_NO_REPAIR`."""
    if problem.keyword not in ("type", "enum") or not problem.path:
        return _NO_REPAIR
    if problem.value is None:
        parent = validator.outline.at(problem.path[:-1])
        name = problem.path[-1]
        optional = name in parent.optional_names
        return _LEAVE_OUT if optional else _NO_REPAIR
    allowed_types = problem.facts.get("types", ())
    options = problem.facts.get("options", [])
    if is_whole_float(problem.value) and "integer" in allowed_types:  # Only draft 4 rejects it.
        return as_integer(problem.value)
    if not isinstance(problem.value, str):
        return _NO_REPAIR
    value = _decode_text(problem.value)
    if value is _NO_REPAIR:
        return value
    value_type = json_type(value)
    if value_type in allowed_types or (value_type == "integer" and "number" in allowed_types):
        return value
    is_scalar = value_type not in ("array", "object")
    if is_scalar and _is_among(value, options):
        return value
    # Text such as "12e3" is as likely to be a code as a number.
    if is_whole_float(value) and "e" not in problem.value.lower():
        integer = as_integer(value)
        return integer if "integer" in allowed_types or _is_among(integer, options) else _NO_REPAIR
    return _NO_REPAIR


def _is_among(value: Any, options: list[Any]) -> bool:
    """Return whether an option has the same value and type. Python takes 1, 1.0 and True to be equal."""
    position = -1
    with contextlib.suppress(ValueError):
        while True:
            position = options.index(value, position + 1)
            if type(options[position]) is type(value):
                return True
    return False


def _decode_text(text: str) -> Any:
    """Return the value other than a string that the text holds as JSON, or `_NO_REPAIR`."""
    for _ in range(_MAX_NESTED_ENCODINGS):
        text = _strip_code_fence(text.strip())
        try:
            spelled = text.lower() if text.lower() in ("true", "false") else text
            value = jsontext.loads_exactly(spelled, allow_control_characters=True)
            check_json_value(value)
        except (ValueError, RecursionError, Failure):
            break
        if not isinstance(value, str):
            return value
        text = value
    return _NO_REPAIR


def _replace(arguments: dict[str, Any], problem: Problem, replacement: Any) -> bool:
    """Put the replacement at the problem's path, and return whether the rejected value was still there."""
    parent: Any = arguments
    *steps, last = problem.path
    try:
        for step in steps:
            parent = parent[step]
        # Two rules may have rejected the same value, and the first has already repaired it.
        if type(parent[last]) is not type(problem.value) or parent[last] != problem.value:
            return False
    except (LookupError, TypeError):
        return False
    if replacement is _LEAVE_OUT:
        del parent[last]
    else:
        parent[last] = replacement
    return True
