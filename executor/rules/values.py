"""A call's arguments as a rule sees them: with their defaults, and with each number of its schema's type."""

from typing import Any

from executor.rules.comparisons import EXACT_AS_DOUBLE
from executor.rules.conditions import CannotEvaluate, Condition
from executor.schemas.outline import Outline

_INTEGERS = range(-(2**63), 2**64)


def arguments_for(
    condition: Condition, arguments: dict[str, Any], outline: Outline, code_defaults: dict[str, Any]
) -> dict[str, Any]:
    """Return only the arguments that the condition reads, so that the size of the others costs nothing."""
    given = outline.argument_defaults | code_defaults | arguments
    if condition.argument_names is not None:
        given = {name: given[name] for name in condition.argument_names if name in given}
    try:
        return _object(given, outline, condition.tested_arguments, condition.tested_fields)
    except RecursionError:
        raise CannotEvaluate("the defaults in the tool's schema contain each other without end") from None


def _object(
    value: dict[str, Any], outline: Outline, tested_here: frozenset[str], tested_below: frozenset[str]
) -> dict[str, Any]:
    # A null is left out where `has()` asks for it, since that is how Python spells a missing argument.
    return {
        exact_text(name): _value(item, outline.child(name), tested_below)
        for name, item in value.items()
        if item is not None or name not in tested_here
    }


def _value(value: Any, outline: Outline, tested_below: frozenset[str]) -> Any:
    if type(value) is str:
        return exact_text(value)
    if type(value) is int:
        if "number" in outline.types and abs(value) <= EXACT_AS_DOUBLE:
            return float(value)
        if value not in _INTEGERS:
            raise CannotEvaluate("it reads an integer that does not fit in 64 bits")
    elif isinstance(value, list):
        return [_value(item, outline.child(index), tested_below) for index, item in enumerate(value)]
    elif isinstance(value, dict):
        return _object(outline.defaults | value, outline, tested_below, tested_below)
    return value


def exact_text(text: str) -> str:
    if "\0" in text:  # The library would cut the text there, and the tool would get what the rule never saw.
        raise CannotEvaluate("it reads text that holds a NUL character")
    return text
