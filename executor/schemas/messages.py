"""Turns validation problems into messages that tell the sender what to send instead."""

import difflib
from typing import Any

from executor.core.errors import Detail, printable
from executor.schemas.outline import Outline
from executor.schemas.validator import Problem
from executor.schemas.values import json_type, path_text, short_json

_MAX_DETAILS = 100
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
}


def explain(problems: list[Problem], outline: Outline, hide_values: bool = False) -> list[Detail]:
    """Return a path and a message for each problem.

    Pass `hide_values` if the schema takes secrets. Then no value is quoted, since a secret may have been put
    anywhere.
    """
    # A list of allowed values says all that a wrong type would.
    enum_paths = {problem.path for problem in problems if problem.keyword == "enum"}
    reported = [
        problem for problem in problems if problem.keyword != "type" or problem.path not in enum_paths
    ]
    pairs = dict.fromkeys(
        (path_text(problem.path), _message(problem, outline, hide_values))
        for problem in reported[:_MAX_DETAILS]
    )
    details = [{"path": path, "message": message} for path, message in pairs]
    if len(reported) > _MAX_DETAILS:
        details.append({"path": "", "message": f"There are {len(reported) - _MAX_DETAILS:,} more problems."})
    return details


def _message(problem: Problem, outline: Outline, hide_values: bool) -> str:
    keyword = problem.keyword
    facts = problem.facts
    path = problem.path
    sent = _TYPE_PHRASES[json_type(problem.value)] if hide_values else _describe_value(problem.value)
    if keyword in ("type", "enum"):
        return f"Must be {_describe_allowed(facts.get('types', []), facts.get('options', []))}, not {sent}."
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
    if keyword == "pattern":
        if "pattern" not in facts:  # The match was given up at the limit on backtracking.
            return "Is too costly to match against its pattern. Send a shorter, simpler value."
        examples = outline.at(path).first("examples")
        example = f", such as {short_json(examples[0])}" if examples else ""
        return f"Must match the pattern {facts['pattern']}{example}" + (
            "." if hide_values else f"; got {sent}."
        )
    if keyword == "propertyNames":
        return f"This name is not allowed: {printable(facts['reason'], 200)}."
    if keyword == "not":
        return f"Must not match {short_json(facts['schema'], 200)}."
    if keyword == "alternatives":
        return _alternatives_message(facts["branches"], outline, hide_values)
    return _FIXED_MESSAGES.get(keyword, f"Breaks the schema's `{keyword}` rule.")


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
    if close := difflib.get_close_matches(name[:100].casefold(), by_lowercase, 1):
        return f"Unknown name. Did you mean {by_lowercase[close[0]]}?"
    return "Unknown name. Leave it out" + (f"; the names are {', '.join(known[:50])}." if known else ".")


def _alternatives_message(branches: list[list[Problem]], outline: Outline, hide_values: bool) -> str:
    ways = []
    for number, branch in enumerate(branches[:5], 1):
        details = explain(branch[:3], outline, hide_values)
        sentences = [f"{detail['path']}: {detail['message']}".lstrip(": ") for detail in details]
        ways.append(f"({number}) {' '.join(sentences)}")
    return printable("Fits none of the allowed forms. Mend one of these: " + " ".join(ways), 1500)
