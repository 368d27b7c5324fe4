"""Schemas for providers' strict modes. One that would have to accept less than the tool does stays non-strict."""

import re
from collections import Counter
from typing import Any, NamedTuple

from executor.connections.providers.base import StrictMode
from executor.schemas.builders import Schema
from executor.schemas.subschemas import map_subschemas

_COMMON_KEYWORDS = {
    "type",
    "properties",
    "required",
    "items",
    "anyOf",
    "enum",
    "const",
    "description",
    "title",
    "pattern",
    "format",
}
_UNSUPPORTED_KEYWORDS = {"allOf", "oneOf", "not", "if", "patternProperties", "prefixItems", "definitions"}
_FORMATS = {"date", "time", "date-time", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
_LIMITS_PER_TOOL = {"properties": 5000, "enum values": 1000}
_ANNOTATIONS = {"description", "title", "default"}
_COSTLY_PATTERN = re.compile(r"\\[bB]|\{(\d*,)?\d{3,},?\}")  # Word boundaries, and repeats by the hundred.
_SCALAR_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}


class NotStrict(ValueError):
    """The schema has no strict form. The message completes "Offered as non-strict, because ..."."""


class StrictSchema(NamedTuple):
    schema: Schema
    counts: Counter[str]  # How much it uses of each thing that a provider limits.


def make_strict(schema: Schema, mode: StrictMode, null_means_omitted: bool) -> StrictSchema:
    """Converts a schema for a strict mode, or raises NotStrict."""
    keywords = _COMMON_KEYWORDS | mode.extra_keywords
    counts = Counter({"strict tools": 1})

    def convert(part: Any, depth: int) -> Any:
        if not isinstance(part, dict) or part.keys().isdisjoint(("type", "enum", "const", "anyOf", "$ref")):
            raise NotStrict("a value has no type")
        if unsupported := part.keys() & (_UNSUPPORTED_KEYWORDS | ({"$ref"} - keywords)):
            raise NotStrict(f"it uses {min(unsupported)}")
        if depth > 10:
            raise NotStrict("it is nested too deeply")
        if "$ref" in part:
            return {"$ref": part["$ref"]}
        kept = {
            keyword: value
            for keyword, value in part.items()
            if keyword in keywords and (keyword != "format" or value in _FORMATS)
        }
        strict = map_subschemas(kept, lambda inner: convert(inner, depth + 1))
        counts["enum values"] += len(part.get("enum", ()))
        if "anyOf" in part or isinstance(part.get("type"), list):
            counts["union parameters"] += 1
        if "object" in part.get("type", ""):
            close_object(part, strict)
        return _for_plain_grammar(strict) if mode.has_plain_grammar else strict

    def close_object(part: Schema, strict: Schema) -> None:
        """Forbids further properties in `strict`, the converted form of `part`."""
        properties = strict.setdefault("properties", {})
        if (
            part.get("additionalProperties", not properties) is not False
            or set(part.get("required", ())) - properties.keys()
        ):
            raise NotStrict("it has a free-form object")
        optional = [name for name in properties if name not in part.get("required", ())]
        counts.update({"properties": len(properties), "optional parameters": len(optional)})
        strict["additionalProperties"] = False
        if mode.requires_every_property:
            if optional and not null_means_omitted:
                raise NotStrict("strict_arguments would refuse null for an optional parameter")
            properties |= {name: _or_null(properties[name]) for name in optional}
            strict["required"] = list(properties)

    converted = convert(schema, 0)
    if excess := [name for name, limit in _LIMITS_PER_TOOL.items() if counts[name] > limit]:
        raise NotStrict(f"it has too many {excess[0]}")
    return StrictSchema(converted, counts)


def _for_plain_grammar(schema: Schema) -> Schema:
    """Returns one level of a schema in the form that Anthropic compiles, or raises NotStrict."""
    if _COSTLY_PATTERN.search(schema.get("pattern", "")):
        schema = {keyword: value for keyword, value in schema.items() if keyword != "pattern"}
    if "anyOf" in schema and (others := schema.keys() - _ANNOTATIONS - {"anyOf"}):
        raise NotStrict(f"it uses anyOf beside {min(others)}")
    values = [schema["const"]] if "const" in schema else schema.get("enum", [])
    if any(type(value) not in _SCALAR_TYPES for value in values):
        raise NotStrict("it has an array or an object as a fixed value")
    if not (values and isinstance(schema.get("type"), list)):
        return schema
    values_by_type: dict[str, list[Any]] = {}
    for value in values:
        values_by_type.setdefault(_SCALAR_TYPES[type(value)], []).append(value)
    branches = [
        {"type": name} if name == "null" else {"type": name, "enum": members}
        for name, members in values_by_type.items()
    ]
    return {keyword: value for keyword, value in schema.items() if keyword in _ANNOTATIONS} | {
        "anyOf": branches
    }


def _or_null(schema: Schema) -> Schema:
    """Returns a schema that also accepts null."""
    if {"type": "null"} in schema.get("anyOf", ()):
        return schema
    if "anyOf" in schema and ("type" not in schema or "const" in schema):
        return schema | {"anyOf": [*schema["anyOf"], {"type": "null"}]}
    if "type" not in schema or "const" in schema:
        return {"anyOf": [schema, {"type": "null"}]}
    types = [schema["type"]] if isinstance(schema["type"], str) else schema["type"]
    nullable = schema if "null" in types else schema | {"type": [*types, "null"]}
    if None not in schema.get("enum", [None]):
        return nullable | {"enum": [*schema["enum"], None]}
    return nullable
