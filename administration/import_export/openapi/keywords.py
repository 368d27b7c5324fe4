"""Translates the keywords of one schema, from any version of OpenAPI or JSON Schema, into draft 2020-12.

A keyword that cannot be translated is dropped with a note. That can only make a schema accept more.
"""

import contextlib
import functools
import json
from typing import Any, NamedTuple

from administration.import_export.openapi.patterns import usable_pattern
from executor.core.errors import Failure, printable
from executor.schemas.check import schema_mistakes
from executor.schemas.values import check_json_value, json_type, short_json

LOWER_BOUNDS = ("minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties")
UPPER_BOUNDS = ("maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties")
ANNOTATIONS = ("description", "title", "default", "examples", "deprecated", "writeOnly")
# Each of these holds schemas, in a value of this type. Making one of them accept more does so for the whole.
SUBSCHEMAS: dict[str, Any] = {
    **dict.fromkeys(("properties", "patternProperties", "dependentSchemas"), dict),
    **dict.fromkeys(("allOf", "anyOf", "prefixItems"), list),
    **dict.fromkeys(("items", "additionalProperties", "propertyNames", "then", "else"), dict | bool),
}
_NUMBERS = (*LOWER_BOUNDS, *UPPER_BOUNDS, "multipleOf")
_FLAGS = ("uniqueItems", "deprecated", "writeOnly", "readOnly", "nullable")
# Making the schema under one of these accept more could refuse a valid value. So it is kept whole, or dropped.
_VERBATIM = ("not", "if", "contains", "oneOf")
_MAX_VERBATIM_CHARACTERS = 1000
_OTHERS = (
    *("type", "enum", "const", "format", "pattern", "required", "dependentRequired"),
    *("minContains", "maxContains", "contentMediaType", "contentEncoding", "$ref", "discriminator"),
)
_KNOWN = {*ANNOTATIONS, *SUBSCHEMAS, *_NUMBERS, *_FLAGS, *_VERBATIM, *_OTHERS, "$recursiveRef"}
_NEWER_NAMES = {
    "x-nullable": "nullable",
    "divisibleBy": "multipleOf",
    "$dynamicRef": "$ref",
    # The parts of an allOf are merged later, after which these two mean the same.
    "unevaluatedProperties": "additionalProperties",
}
_TYPES = ("string", "integer", "number", "boolean", "array", "object", "null")
_TYPE_SPELLINGS = {
    **dict.fromkeys(("int", "long", "int32", "int64"), "integer"),
    **dict.fromkeys(("float", "double", "decimal"), "number"),
    **dict.fromkeys(("str", "text", "date", "datetime", "date-time", "uuid"), "string"),
    "bool": "boolean",
    "none": "null",
}
_MAX_VALUE_DEPTH = 16  # A default or an example this deep still fits within a tool's limit on nesting.


class Translation(NamedTuple):
    """The subschemas are still the document's. `nullable`, `readOnly` and `discriminator` are still there."""

    keywords: dict[str, Any]
    notes: list[str]


def translate(schema: dict[str, Any]) -> Translation:
    keywords: dict[str, Any] = {}
    notes = []
    for name, written in _modernized(schema).items():
        if name not in _KNOWN or (written is None and name not in ("const", "default")):
            continue
        try:
            keywords[name] = _usable_value(name, written)
        except ValueError:
            if name not in ANNOTATIONS:
                notes.append(f"Left out {name}: {printable(json.dumps(written), 80)}, which cannot be used.")
    if keywords.get("format") == "password":
        keywords["writeOnly"] = True  # This makes it a secret, which the audit log masks.
    for name, companions in (("if", ("then", "else")), ("contains", ("minContains", "maxContains"))):
        if name not in keywords:
            keywords = {key: value for key, value in keywords.items() if key not in companions}
    if "patternProperties" in schema and "patternProperties" not in keywords:
        keywords.pop("additionalProperties", None)  # It would refuse the names that the patterns allowed.
    if "enum" in keywords and "type" in keywords:
        notes += _fit_enum_to_type(keywords)
    return Translation(keywords, notes)


def types_of(keywords: dict[str, Any]) -> list[str]:
    declared = keywords.get("type", [])
    return [declared] if isinstance(declared, str) else declared


def _modernized(written: dict[str, Any]) -> dict[str, Any]:
    """Return the schema with today's keyword in place of each older one."""
    schema = {_NEWER_NAMES.get(name, name): value for name, value in written.items()}
    # In OpenAPI 3.0 an exclusive bound is a boolean beside the plain bound. In JSON Schema it is the number.
    for bound, exclusive_bound in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(schema.get(exclusive_bound), bool):
            schema[exclusive_bound] = schema.pop(bound, None) if schema[exclusive_bound] else None
    if "example" in schema:
        schema.setdefault("examples", [schema["example"]])
    if isinstance(schema.get("items"), list):
        schema["prefixItems"], schema["items"] = schema["items"], schema.get("additionalItems")
    if isinstance(schema.get("dependencies"), dict):
        for name, dependent in schema["dependencies"].items():
            keyword = "dependentRequired" if isinstance(dependent, list) else "dependentSchemas"
            schema[keyword] = {**schema.get(keyword, {}), name: dependent}
    if isinstance(schema.get("discriminator"), str):
        schema["discriminator"] = {"propertyName": schema["discriminator"]}
    if isinstance(schema.get("oneOf"), list) and not all(map(_only_requires, schema["oneOf"])):
        # The branches of real documents overlap, so "exactly one" would refuse what the API accepts.
        if "anyOf" in schema:
            schema["allOf"] = [*schema.get("allOf", ()), {"anyOf": schema["anyOf"]}]
        schema["anyOf"] = schema.pop("oneOf")
    for name in ("required", "allOf", "anyOf", "oneOf", "prefixItems", "enum", "examples"):
        if schema.get(name) in ([], False):
            del schema[name]
    return schema


def _only_requires(branch: Any) -> bool:
    return isinstance(branch, dict) and branch.keys() == {"required"}


def _usable_value(name: str, value: Any) -> Any:
    """Return a keyword's value, mended if its meaning is plain. Raises ValueError otherwise."""
    if name in (*_NUMBERS, *_FLAGS, "additionalProperties") and isinstance(value, str):
        value = json.loads(value.lower())
    if name in SUBSCHEMAS:
        _require(isinstance(value, SUBSCHEMAS[name]))
        if name == "patternProperties":
            return {_usable_value("pattern", pattern): item for pattern, item in value.items()}
        return value
    if name == "discriminator":
        _require(isinstance(value, dict) and isinstance(value.get("propertyName"), str))
        return value
    if name == "type":
        return _usable_type(value)
    if name in _FLAGS:
        _require(isinstance(value, bool))
        return value
    _require(name != "$recursiveRef" and _is_storable(value))
    if name in ("description", "title", "format", "$ref", "pattern"):
        _require(isinstance(value, str))
        value = usable_pattern(value) if name == "pattern" else value
        _require(value is not None)
    elif name in ("enum", "examples"):
        _require(isinstance(value, list))
    elif name == "required":
        _require(isinstance(value, list))
        value = list(dict.fromkeys(map(_as_text, value)))
    elif name not in ("default", "const"):
        text = json.dumps({name: value})
        if name in _VERBATIM:
            _require(len(text) <= _MAX_VERBATIM_CHARACTERS and '"$' not in text and 'nullable"' not in text)
        _require(_compiles(text))
    return value


def _require(condition: bool) -> None:
    if not condition:
        raise ValueError


@functools.lru_cache(maxsize=1024)
def _compiles(schema_text: str) -> bool:
    return not schema_mistakes(json.loads(schema_text), "")


def _is_storable(value: Any) -> bool:
    if isinstance(value, str) and value.isascii():
        return True
    try:
        check_json_value(value)
    except Failure:
        return False
    return _depth(value) <= _MAX_VALUE_DEPTH


def _depth(value: Any) -> int:
    if not isinstance(value, dict | list):
        return 0
    return 1 + max(map(_depth, value.values() if isinstance(value, dict) else value), default=0)


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _usable_type(value: Any) -> str | list[str]:
    spellings = [str(each).lower() for each in (value if isinstance(value, list) else [value])]
    types = list(dict.fromkeys(_TYPE_SPELLINGS.get(spelling, spelling) for spelling in spellings))
    _require(bool(types) and all(each in _TYPES for each in types))
    return types if isinstance(value, list) else types[0]


def _fit_enum_to_type(keywords: dict[str, Any]) -> list[str]:
    """Mend options that no value of the type could equal, such as 1 for a string. Return any note."""
    options, types = keywords["enum"], types_of(keywords)
    if types == ["array"] and not any(isinstance(option, list) for option in options):
        keywords["items"] = {"allOf": [keywords.get("items", {}), {"enum": keywords.pop("enum")}]}
        return []
    allowed = {*types, "null", *(["integer"] if "number" in types else ["number"] * ("integer" in types))}

    def fitted(option: Any) -> Any:
        if json_type(option) in allowed:
            return option
        if "string" in types:
            return _as_text(option)
        with contextlib.suppress(ValueError, TypeError):
            if _is_storable(parsed := json.loads(option)):
                return parsed
        return option

    keywords["enum"] = [fitted(option) for option in options]
    if any(json_type(option) in allowed for option in keywords["enum"]):
        return []
    return [f"Left out enum: {short_json(keywords.pop('enum'))}, which is not of its type."]
