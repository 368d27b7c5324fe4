"""Problems put into words that tell the sender what to send instead."""

import difflib
from typing import Any

from executor.core.errors import Detail, printable
from executor.schemas.outline import Outline
from executor.schemas.validator import Problem
from executor.schemas.values import json_type, path_text, short_json

_MOST_DETAILS = 100
_TYPES = {
    "string": "a string",
    "integer": "an integer",
    "number": "a number",
    "boolean": "true or false",
    "array": "an array",
    "object": "an object",
    "null": "null",
}
_FORMATS = {
    "date": "2030-01-31",
    "date-time": "2030-01-31T09:30:00Z, with its time zone",
    "time": "09:30:00Z, with its time zone",
    "duration": "P1DT2H30M",
    "email": "name@example.com",
    "uri": "https://example.com/page",
    "uuid": "123e4567-e89b-42d3-a456-426614174000",
}
_RULES = {
    "minimum": "Must be at least {limit}",
    "maximum": "Must be at most {limit}",
    "exclusiveMinimum": "Must be greater than {limit}",
    "exclusiveMaximum": "Must be less than {limit}",
    "multipleOf": "Must be a multiple of {multiple_of}",
}
_CONTAINS = "items of the form that the schema gives under `contains`"
_COUNTS = {"Length": "characters", "Items": "items", "Properties": "properties"}
_FIXED = {
    "uniqueItems": "Must not hold the same item twice.",
    "falseSchema": "Not allowed here. Leave it out.",
    "ambiguous": "Fits more than one of the allowed forms. Make it fit exactly one.",
    "contains": "Must hold an item of the form that the schema gives under `contains`.",
    "additionalItems": "Has too many items.",
    "unevaluatedItems": "Has items that the schema does not allow.",
}


def explain(problems: list[Problem], outline: Outline, hide_values: bool = False) -> list[Detail]:
    """With `discreet`, no value is quoted: a secret may have been put anywhere."""
    # A list of allowed values says all that a wrong type would.
    listed = {problem.path for problem in problems if problem.keyword == "enum"}
    told = [problem for problem in problems if problem.keyword != "type" or problem.path not in listed]
    pairs = dict.fromkeys(
        (path_text(problem.path), _words(problem, outline, hide_values)) for problem in told[:_MOST_DETAILS]
    )
    details = [{"path": path, "message": message} for path, message in pairs]
    if len(told) > _MOST_DETAILS:
        details.append({"path": "", "message": f"There are {len(told) - _MOST_DETAILS:,} more problems."})
    return details


def _words(problem: Problem, outline: Outline, secret: bool) -> str:
    keyword, facts, path = problem.keyword, problem.facts, problem.path
    sent = _TYPES[json_type(problem.value)] if secret else _shown(problem.value)
    if keyword in ("type", "enum"):
        return f"Must be {_expected(facts.get('types', []), facts.get('options', []))}, not {sent}."
    if keyword == "required":
        return _required(outline.at(path))
    if keyword == "unknown":
        return unknown_name(str(path[-1]), outline.at(path[:-1]).all("properties"))
    if keyword in _RULES:
        return _RULES[keyword].format(**facts) + ("." if secret else f", not {sent}.")
    if keyword[3:] == "Contains":
        return (
            f"Must have at {'least' if keyword.startswith('min') else 'most'} {facts['limit']} {_CONTAINS}."
        )
    if keyword[3:] in _COUNTS:
        bound = "least" if keyword.startswith("min") else "most"
        return f"Must have at {bound} {facts['limit']} {_COUNTS[keyword[3:]]}, not {len(problem.value)}."
    if keyword == "format":
        example = f", such as {_FORMATS[facts['format']]}" if facts["format"] in _FORMATS else ""
        return f"Must be a valid {facts['format']}{example}" + ("." if secret else f"; got {sent}.")
    if keyword == "pattern":
        if "pattern" not in facts:
            return "Is too costly to match against its pattern. Send a shorter, simpler value."
        examples = outline.at(path).first("examples")
        example = f", such as {short_json(examples[0])}" if examples else ""
        return f"Must match the pattern {facts['pattern']}{example}" + ("." if secret else f"; got {sent}.")
    if keyword == "propertyNames":
        return f"This name is not allowed: {printable(facts['reason'], 200)}."
    if keyword == "not":
        return f"Must not match {short_json(facts['schema'], 200)}."
    if keyword == "alternatives":
        return _alternatives(facts["branches"], outline, secret)
    return _FIXED.get(keyword, f"Breaks the schema's `{keyword}` rule.")


def _shown(value: Any) -> str:
    if isinstance(value, list | dict):
        return _TYPES[json_type(value)]
    return f"the string {short_json(value)}" if isinstance(value, str) else short_json(value)


def _expected(types: list[str], options: list[Any]) -> str:
    forms = [words for name, words in _TYPES.items() if name in types]
    if options:
        listed = ", ".join(short_json(option) for option in options[:50])
        more = f" and {len(options) - 50} more" if len(options) > 50 else ""
        forms.insert(0, listed if len(options) == 1 else f"one of {listed}{more}")
    return " or ".join(forms) or "left out"


def _required(outline: Outline) -> str:
    options, description = outline.all("enum"), outline.first("description")
    types = [] if options else outline.all("type")
    message = "Required, but missing."
    if types or options:
        message += f" Send {_expected(types, options)}."
    if description:
        message += f" ({printable(' '.join(description.split()), 200)})"
    return message


def unknown_name(name: str, known: list[str]) -> str:
    known = list(dict.fromkeys(known))
    by_folded = {candidate.casefold(): candidate for candidate in known}
    if close := difflib.get_close_matches(name[:100].casefold(), by_folded, 1):
        return f"Unknown name. Did you mean {by_folded[close[0]]}?"
    return "Unknown name. Leave it out" + (f"; the names are {', '.join(known[:50])}." if known else ".")


def _alternatives(branches: list[list[Problem]], outline: Outline, hide_values: bool) -> str:
    ways = [
        f"({number}) "
        + " ".join(
            f"{d['path']}: {d['message']}".lstrip(": ") for d in explain(branch[:3], outline, hide_values)
        )
        for number, branch in enumerate(branches[:5], 1)
    ]
    return printable("Fits none of the allowed forms. Mend one of these: " + " ".join(ways), 1500)
