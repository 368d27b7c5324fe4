"""The keywords under which a schema holds other schemas, and a way to transform those."""

from collections.abc import Callable
from typing import Any

_SINGLE_KEYWORDS = (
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
_MAP_KEYWORDS = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")


def map_subschemas(schema: dict[str, Any], transform: Callable[[Any], Any]) -> dict[str, Any]:
    """Return a copy with each direct subschema transformed. A property named like a keyword is not taken for
    one.
    """
    mapped = dict(schema)
    for keyword, value in schema.items():
        if keyword in LIST_KEYWORDS or (keyword == "items" and isinstance(value, list)):
            mapped[keyword] = [transform(item) for item in value]
        elif keyword in _SINGLE_KEYWORDS:
            mapped[keyword] = transform(value)
        elif keyword in _MAP_KEYWORDS:
            mapped[keyword] = {name: transform(item) for name, item in value.items()}
    return mapped
