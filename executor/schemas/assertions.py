"""Checks the keywords that have no subschema, the cheap ones first."""

from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from executor.schemas import patterns
from executor.schemas.budget import STEP, Budget, TooCostly
from executor.schemas.costs import enum_weight, multiple_weight
from executor.schemas.graph import Node
from executor.schemas.problems import Problem
from executor.schemas.values import BITS_PER_PART, CHARACTERS_PER_PART, Path

_NUMBER_BOUNDS = {"minimum": "exclusiveMinimum", "maximum": "exclusiveMaximum"}
_COUNT_BOUNDS: dict[type, tuple[str, str]] = {
    str: ("minLength", "maxLength"),
    list: ("minItems", "maxItems"),
    dict: ("minProperties", "maxProperties"),
}
_NAME_COST = STEP // 50  # Looking up one name.
_COMPARISON_COST = STEP // 8  # Making one value comparable for `uniqueItems`.


def failed_assertions(node: Node, value: Any, path: Path, budget: Budget) -> Iterator[Problem]:
    keywords = node.keywords
    if "type" in keywords and not node.passes("type", value):
        types = keywords["type"]
        yield Problem(path, "type", {"types": [types] if isinstance(types, str) else types}, value)
    if "const" in keywords and not node.passes("const", value):
        yield Problem(path, "enum", {"options": [keywords["const"]]}, value)
    if "enum" in keywords:
        budget.spend(enum_weight(node))
        if not node.passes("enum", value):
            yield Problem(path, "enum", {"options": keywords["enum"]}, value)
    if bounds := _COUNT_BOUNDS.get(type(value)):
        least, most = bounds
        if len(value) < keywords.get(least, 0):
            yield Problem(path, least, {"limit": int(keywords[least])}, value)
        if most in keywords and len(value) > keywords[most]:
            yield Problem(path, most, {"limit": int(keywords[most])}, value)
    if isinstance(value, str):
        yield from _of_string(node, value, path, budget)
    elif isinstance(value, dict):
        yield from _missing_names(node, value, path, budget)
    elif isinstance(value, list):
        if keywords.get("uniqueItems") and len({_comparable(item, budget) for item in value}) < len(value):
            yield Problem(path, "uniqueItems", {}, value)
    else:
        yield from _of_number(node, value, path, budget)


def _of_number(node: Node, value: Any, path: Path, budget: Budget) -> Iterator[Problem]:
    keywords = node.keywords
    parts = 1 + value.bit_length() // BITS_PER_PART if isinstance(value, int) else 1
    budget.spend((parts - 1) * STEP + parts * multiple_weight(node))
    for inclusive, exclusive in _NUMBER_BOUNDS.items():
        if node.draft == 4:  # There the exclusive keyword is a flag on the inclusive one.
            if inclusive in keywords and not node.passes(inclusive, value, exclusive):
                keyword = exclusive if keywords.get(exclusive) else inclusive
                yield Problem(path, keyword, {"limit": keywords[inclusive]}, value)
            continue
        for keyword in (inclusive, exclusive):
            if keyword in keywords and not node.passes(keyword, value):
                yield Problem(path, keyword, {"limit": keywords[keyword]}, value)
    if "multipleOf" in keywords and not node.passes("multipleOf", value):
        yield Problem(path, "multipleOf", {"multiple_of": keywords["multipleOf"]}, value)


def _of_string(node: Node, text: str, path: Path, budget: Budget) -> Iterator[Problem]:
    keywords = node.keywords
    budget.spend(len(text) // CHARACTERS_PER_PART)
    if "format" in keywords and not node.passes("format", text):
        yield Problem(path, "format", {"format": keywords["format"]}, text)
    if "contentEncoding" in keywords and not node.passes("contentEncoding", text):
        yield Problem(path, "contentEncoding", {}, text)
    elif "contentMediaType" in keywords and not node.passes("contentMediaType", text, "contentEncoding"):
        yield Problem(path, "contentMediaType", {}, text)
    if (pattern := keywords.get("pattern")) is None:
        return
    # A text that is too long fails anyway, and its length is what makes backtracking costly.
    if len(text) > keywords.get("maxLength", len(text)) and not patterns.is_linear(pattern):
        return
    if not matches_at(path, pattern, text, budget):
        yield Problem(path, "pattern", {"pattern": pattern}, text)


class PatternTooCostly(TooCostly):
    def __init__(self, problem: Problem) -> None:
        self.problem = problem


def matches_at(path: Path, pattern: str, text: str, budget: Budget) -> bool:
    """Return whether the text matches. If that is too costly to tell, the error says where the text is."""
    try:
        return patterns.matches(pattern, text, budget)
    except TooCostly:
        if patterns.is_linear(pattern):
            raise
        raise PatternTooCostly(Problem(path, "tooCostly", {"pattern": pattern}, text)) from None


def _missing_names(node: Node, value: dict[str, Any], path: Path, budget: Budget) -> Iterator[Problem]:
    budget.spend(len(node.dependent_required) * _NAME_COST)
    dependent = [names for trigger, names in node.dependent_required if trigger in value]
    for names in (node.keywords.get("required", ()), *dependent):
        budget.spend(len(names) * _NAME_COST)
        yield from (Problem((*path, name), "required", {}, None) for name in names if name not in value)


def _comparable(value: Any, budget: Budget) -> Any:
    """Return a hashable value that is equal for two values just when JSON holds them equal.

    A number becomes text, because it is easy to send many integers with one hash.
    """
    budget.spend(_COMPARISON_COST)
    if isinstance(value, dict):
        return frozenset((key, _comparable(item, budget)) for key, item in value.items())
    if isinstance(value, list):
        return tuple(_comparable(item, budget) for item in value)
    if isinstance(value, float):
        return (hex(int(Decimal(repr(value)))) if value.is_integer() else value.hex()).encode()
    return hex(value).encode() if type(value) is int else value
