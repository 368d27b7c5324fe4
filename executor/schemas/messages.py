"""Turns validation problems into messages that tell the sender what to send instead."""

import difflib
import heapq
from collections.abc import Iterator
from typing import Any

from executor.core.errors import Detail, printable
from executor.schemas.outline import Outline
from executor.schemas.problems import MAX_REPORTED, Problem
from executor.schemas.values import MORE_PROBLEMS, json_type, path_text, short_json, within_size

_MAX_MESSAGE_LENGTH = 4000
_MAX_ALTERNATIVES_LENGTH = 1500
_MAX_NAMES_COMPARED = 20  # An unknown name is compared closely with this many of the known ones.
_TYPE_PHRASES = {
    "string": "a string",
    "integer": "an integer",
    "number": "a number",
    "boolean": "true or false",
    "array": "an array",
    "object": "an object",
    "null": "null",
}
_FORMAT_EXAMPLES = {
    "date": "2030-01-31",
    "date-time": "2030-01-31T09:30:00Z, with its time zone",
    "time": "09:30:00Z, with its time zone",
    "duration": "P1DT2H30M",
    "email": "name@example.com",
    "uri": "https://example.com/page",
    "uuid": "123e4567-e89b-42d3-a456-426614174000",
}
_NUMBER_RULES = {
    "minimum": "Must be at least {limit}",
    "maximum": "Must be at most {limit}",
    "exclusiveMinimum": "Must be greater than {limit}",
    "exclusiveMaximum": "Must be less than {limit}",
    "multipleOf": "Must be a multiple of {multiple_of}",
}
_CONTAINS = "items of the form that the schema gives under `contains`"
_COUNTED_UNITS = {"Length": "characters", "Items": "items", "Properties": "properties"}
_FIXED_MESSAGES = {
    "uniqueItems": "Must not hold the same item twice.",
    "falseSchema": "Not allowed here. Leave it out.",
    "ambiguous": "Fits more than one of the allowed forms. Make it fit exactly one.",
    "contains": "Must hold an item of the form that the schema gives under `contains`.",
    "additionalItems": "Has too many items.",
    "unevaluatedItems": "Has items that the schema does not allow.",
    "more": MORE_PROBLEMS,
}


def explain(problems: list[Problem], outline: Outline, hide_values: bool = False) -> list[Detail]:
    """Return a path and a message for each of the first problems.

    Pass `hide_values` if the schema takes secrets. Then no value is quoted, since a secret may have been put
    anywhere.
    """
    if not problems:
        return []
    if len(problems) > MAX_REPORTED:
        problems = [*problems[:MAX_REPORTED], Problem((), "more", {}, None)]
    return within_size(_details(problems, outline, hide_values))


def _without_needless_types(problems: list[Problem]) -> list[Problem]:
    """A list of allowed values says all that a wrong type would."""
    enum_paths = {problem.path for problem in problems if problem.keyword == "enum"}
    return [problem for problem in problems if problem.keyword != "type" or problem.path not in enum_paths]


def _details(problems: list[Problem], outline: Outline, hide_values: bool) -> Iterator[Detail]:
    told = []
    for problem in _without_needless_types(problems):
        message = printable(
            _message(problem, outline, hide_values, _MAX_ALTERNATIVES_LENGTH), _MAX_MESSAGE_LENGTH
        )
        detail = {"path": path_text(problem.path), "message": message}
        if detail not in told:
            told.append(detail)
            yield detail


def _message(problem: Problem, outline: Outline, hide_values: bool, room: int) -> str:
    """`room` is how many characters a list of alternatives may take."""
    keyword = problem.keyword
    facts = problem.facts
    path = problem.path
    sent = _TYPE_PHRASES[json_type(problem.value)] if hide_values else _describe_value(problem.value)
    if keyword in ("type", "enum"):
        allowed = _describe_allowed(facts.get("types", []), facts.get("options", []))
        # Naming only the type of a wrong choice would suggest that the type is what is wrong.
        return f"Must be {allowed}" + ("." if hide_values and facts.get("options") else f", not {sent}.")
    if keyword == "required":
        return _missing_message(outline.at(path))
    if keyword == "unknown":
        return _unknown_name_message(str(path[-1]), outline.at(path[:-1]).all("properties"))
    if keyword in _NUMBER_RULES:
        return _NUMBER_RULES[keyword].format(**facts) + ("." if hide_values else f", not {sent}.")
    if keyword.startswith(("min", "max")):
        bound = "least" if keyword.startswith("min") else "most"
        counted = keyword.removeprefix("min").removeprefix("max")
        if counted == "Contains":
            return f"Must have at {bound} {facts['limit']} {_CONTAINS}."
        if counted in _COUNTED_UNITS:
            return (
                f"Must have at {bound} {facts['limit']} {_COUNTED_UNITS[counted]}, not {len(problem.value)}."
            )
    if keyword == "format":
        example = (
            f", such as {_FORMAT_EXAMPLES[facts['format']]}" if facts["format"] in _FORMAT_EXAMPLES else ""
        )
        return f"Must be a valid {facts['format']}{example}" + ("." if hide_values else f"; got {sent}.")
    if keyword == "tooCostly":
        return _too_costly_message(facts.get("pattern"))
    if keyword == "pattern":
        examples = outline.at(path).first("examples")
        example = f", such as {short_json(examples[0])}" if examples else ""
        return f"Must match the pattern {facts['pattern']}{example}" + (
            "." if hide_values else f"; got {sent}."
        )
    if keyword == "propertyNames":
        return f"This name is not allowed. {_message(facts['reason'], outline, hide_values, room)}"
    if keyword == "not":
        return f"Must not match {short_json(facts['schema'], 200)}."
    if keyword == "alternatives":
        return _alternatives_message(facts["branches"], outline, hide_values, room)
    return _FIXED_MESSAGES.get(keyword, f"Breaks the schema's `{keyword}` rule.")


def _too_costly_message(pattern: str | None) -> str:
    if pattern is None:
        return "The value is too costly to check against its schema. Send less at a time, or nest it less deeply."
    return f"Is too costly to match against the pattern {printable(pattern, 200)}. Send a shorter, simpler value."


def _describe_value(value: Any) -> str:
    if isinstance(value, list | dict):
        return _TYPE_PHRASES[json_type(value)]
    return f"the string {short_json(value)}" if isinstance(value, str) else short_json(value)


def _describe_allowed(types: list[str], options: list[Any]) -> str:
    forms = [words for name, words in _TYPE_PHRASES.items() if name in types]
    if options:
        listed = ", ".join(short_json(option) for option in options[:50])
        more = f" and {len(options) - 50} more" if len(options) > 50 else ""
        forms.insert(0, listed if len(options) == 1 else f"one of {listed}{more}")
    return " or ".join(forms) or "left out"


def _missing_message(outline: Outline) -> str:
    options = outline.all("enum")
    description = outline.first("description")
    types = [] if options else outline.all("type")
    message = "Required, but missing."
    if types or options:
        message += f" Send {_describe_allowed(types, options)}."
    if description:
        message += f" ({printable(' '.join(description.split()), 200)})"
    return message


def _unknown_name_message(name: str, known: list[str]) -> str:
    known = list(dict.fromkeys(known))
    by_lowercase = {candidate.casefold(): candidate for candidate in known}
    wanted = name[:100].casefold()
    letters = set(wanted)
    likeliest = heapq.nsmallest(
        _MAX_NAMES_COMPARED, by_lowercase, key=lambda candidate: len(letters.symmetric_difference(candidate))
    )
    if close := difflib.get_close_matches(wanted, likeliest, 1):
        return f"Unknown name. Did you mean {by_lowercase[close[0]]}?"
    return "Unknown name. Leave it out" + (f"; the names are {', '.join(known[:50])}." if known else ".")


def _alternatives_message(
    branches: list[list[Problem]], outline: Outline, hide_values: bool, room: int
) -> str:
    """Alternatives can hold alternatives, so only as many are put into words as there is room for."""
    message = "Fits none of the allowed forms. Mend one of these:"
    for number, branch in enumerate(branches[:5], 1):
        message += f" ({number})"
        for problem in _without_needless_types(branch[:3]):
            path = path_text(problem.path)
            message += f" {path}: " if path else " "
            if len(message) >= room:
                return printable(f"{message}…", room)
            message += _message(problem, outline, hide_values, room - len(message))
    return printable(message, room)
