"""Schemas for providers' strict modes. One that would have to accept less than the tool does stays non-strict."""

from collections import Counter
from typing import Any

from executor.schemas.subschemas import map_subschemas

Schema = dict[str, Any]

_STRUCTURE = {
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
_KEPT = {
    "openai": _STRUCTURE
    | {
        "$ref",
        "$defs",
        "minimum",
        "maximum",
        "exclusiveMinimum",
        "exclusiveMaximum",
        "multipleOf",
        "minItems",
        "maxItems",
    },
    "anthropic": _STRUCTURE | {"default"},
}
_IMPOSSIBLE = {"allOf", "oneOf", "not", "if", "patternProperties", "prefixItems", "definitions"}
_FORMATS = {"date", "time", "date-time", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
_PER_TOOL = {"properties": 5000, "enum values": 1000}
PER_REQUEST = {
    "anthropic": {"strict tools": 20, "optional parameters": 24, "union parameters": 16},
    "openai": {},
}


class NotStrict(ValueError):
    pass


def strictened(schema: Schema, rules: str, null_means_omitted: bool) -> tuple[Schema, Counter[str]]:
    """Also counts what the provider limits."""
    counts = Counter({"strict tools": 1})

    def convert(part: Any, depth: int) -> Any:
        if not isinstance(part, dict) or part.keys().isdisjoint(("type", "enum", "const", "anyOf", "$ref")):
            raise NotStrict("a value has no type")
        if unfit := part.keys() & (_IMPOSSIBLE | ({"$ref"} - _KEPT[rules])):
            raise NotStrict(f"it uses {min(unfit)}")
        if depth > 10:
            raise NotStrict("it is nested too deeply")
        if "$ref" in part:
            return {"$ref": part["$ref"]}
        kept = {k: v for k, v in part.items() if k in _KEPT[rules] and (k != "format" or v in _FORMATS)}
        strict = map_subschemas(kept, lambda inner: convert(inner, depth + 1))
        counts["enum values"] += len(part.get("enum", ()))
        counts["union parameters"] += "anyOf" in part or isinstance(part.get("type"), list)
        if "object" in part.get("type", ""):
            close(part, strict)
        return strict

    def close(part: Schema, strict: Schema) -> None:
        properties = strict.setdefault("properties", {})
        if (
            part.get("additionalProperties", not properties) is not False
            or set(part.get("required", ())) - properties.keys()
        ):
            raise NotStrict("it has a free-form object")
        optional = [name for name in properties if name not in part.get("required", ())]
        counts.update({"properties": len(properties), "optional parameters": len(optional)})
        strict["additionalProperties"] = False
        if rules == "openai":  # Every property is required there, and null stands for one left out.
            if optional and not null_means_omitted:
                raise NotStrict("strict_arguments would refuse null for an optional parameter")
            properties |= {name: _or_null(properties[name]) for name in optional}
            strict["required"] = list(properties)

    converted = convert(schema, 0)
    if excess := [name for name, most in _PER_TOOL.items() if counts[name] > most]:
        raise NotStrict(f"it has too many {excess[0]}")
    return converted, counts


def _or_null(schema: Schema) -> Schema:
    if "null" in schema.get("type", "") or {"type": "null"} in schema.get("anyOf", ()):
        return schema
    if "type" not in schema or "const" in schema:
        return (schema if "anyOf" in schema else {}) | {
            "anyOf": [*schema.get("anyOf", [schema]), {"type": "null"}]
        }
    types = [schema["type"]] if isinstance(schema["type"], str) else schema["type"]
    return (
        schema | {"type": [*types, "null"]} | ({"enum": [*schema["enum"], None]} if "enum" in schema else {})
    )
