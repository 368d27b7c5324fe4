from collections.abc import Callable
from typing import Any

_ONE = (
    "items",
    "additionalProperties",
    "not",
    "if",
    "then",
    "else",
    "contains",
    "propertyNames",
    "unevaluatedItems",
    "unevaluatedProperties",
)
LIST_KEYWORDS = ("allOf", "anyOf", "oneOf", "prefixItems")
_MAPS = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
SUBSCHEMA_KEYWORDS = (*_ONE, *LIST_KEYWORDS, *_MAPS)


def map_subschemas(schema: dict[str, Any], change: Callable[[Any], Any]) -> dict[str, Any]:
    """A copy with each direct subschema changed. A property that is named like a keyword is not mistaken for one."""
    mapped = dict(schema)
    for keyword, value in schema.items():
        if keyword in LIST_KEYWORDS or (keyword == "items" and isinstance(value, list)):
            mapped[keyword] = [change(item) for item in value]
        elif keyword in _ONE:
            mapped[keyword] = change(value)
        elif keyword in _MAPS:
            mapped[keyword] = {name: change(item) for name, item in value.items()}
    return mapped
