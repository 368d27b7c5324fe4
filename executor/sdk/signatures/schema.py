"""Derives the JSON Schema of a function's parameters from its annotations and docstring."""

import enum
import inspect
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from types import NoneType
from typing import Any, Literal, Union
from uuid import UUID

from executor.sdk import pydantic_types
from executor.sdk.file_arguments import inlined
from executor.sdk.files import File, Image, argument_schema
from executor.sdk.results import NotJSON, to_json
from executor.sdk.signatures.annotations import (
    MAPPINGS,
    MISSING,
    SEQUENCES,
    SETS,
    Evaluate,
    Member,
    ResolvedType,
    is_context,
    is_record,
    make_member,
    members_of,
    names_of,
    resolve_type,
)
from executor.sdk.signatures.docstrings import read_docstring

Schema = dict[str, Any]

DURATION = r"^(-?)P(?:([0-9]+)W)?(?:([0-9]+)D)?(?:T(?:([0-9]+)H)?(?:([0-9]+)M)?(?:([0-9]+(?:\.[0-9]+)?)S)?)?$"

_SCALARS: dict[Any, Schema] = {
    Any: {},
    NoneType: {"type": "null"},
    bool: {"type": "boolean"},
    int: {"type": "integer"},
    float: {"type": "number"},
    str: {"type": "string"},
    bytes: {"type": "string", "contentEncoding": "base64"},
    Decimal: {"type": ["number", "string"], "pattern": r"^-?[0-9]+(\.[0-9]+)?$"},
    UUID: {"type": "string", "format": "uuid"},
    date: {"type": "string", "format": "date"},
    datetime: {"type": "string", "format": "date-time"},
    time: {
        "type": "string",
        "pattern": r"^([01][0-9]|2[0-3]):[0-5][0-9](:[0-5][0-9](\.[0-9]+)?)?(Z|[+-].+)?$",
    },
    # The format "duration" would refuse fractions and signs, which results have.
    timedelta: {"type": "string", "pattern": DURATION, "examples": ["PT1H30M"]},
}
_KEYWORD_BY_ATTRIBUTE = {
    "gt": "exclusiveMinimum",
    "ge": "minimum",
    "lt": "exclusiveMaximum",
    "le": "maximum",
    "multiple_of": "multipleOf",
    "pattern": "pattern",
    "description": "description",
    "documentation": "description",
    "title": "title",
    "examples": "examples",
}
_LENGTH_KEYWORD_SUFFIXES = {"string": "Length", "array": "Items", "object": "Properties"}
_MAX_DEPTH = 32


class Unsupported(TypeError):
    """An annotation asks for something that JSON Schema cannot express."""


def describe(function: Callable[..., Any], evaluate: Evaluate) -> dict[str, Any]:
    """Return a function's description, the schema of its parameters, and which of them take the `Context`.

    "aliases" maps the other names of a parameter to the one in the schema.
    "mistakes" maps each parameter that cannot be described to the reason, so that all are reported at once.
    """
    docs = read_docstring(function.__doc__)
    writer = _SchemaWriter(evaluate)
    schema: Schema = {"type": "object", "properties": {}, "required": [], "additionalProperties": False}
    context_parameters = []
    aliases: dict[str, str] = {}
    mistakes = {}
    parameters = inspect.signature(function).parameters
    taken = {name for name, parameter in parameters.items() if parameter.kind is not parameter.VAR_KEYWORD}
    for parameter in parameters.values():
        try:
            if is_context(parameter.annotation, evaluate):
                context_parameters.append(parameter.name)
            elif parameter.kind is parameter.VAR_KEYWORD:
                schema["additionalProperties"] = writer.schema(parameter.annotation) or True
            elif parameter.kind in (parameter.VAR_POSITIONAL, parameter.POSITIONAL_ONLY):
                raise Unsupported("arguments arrive by name; use a plain parameter, or a list for many")
            else:
                member = make_member(parameter.name, parameter.annotation, parameter.default, evaluate)
                shown, *others = writer.add_member(schema, member, docs.members, taken)
                aliases |= dict.fromkeys(others, shown)
        except (TypeError, NameError, SyntaxError, AttributeError, NotJSON) as error:
            mistakes[parameter.name] = str(error)
    if writer.definitions:
        schema["$defs"] = writer.definitions
    return {
        "description": docs.description,
        "parameters": _without_empty_required(schema),
        "context_parameters": context_parameters,
        "aliases": aliases,
        "mistakes": mistakes,
    }


def schema_of(annotation: Any, evaluate: Evaluate) -> Schema:
    return _SchemaWriter(evaluate).schema(annotation)


class _SchemaWriter:
    """Writes each class's schema inline, because models read that best. Only a recursive class goes in $defs."""

    def __init__(self, evaluate: Evaluate) -> None:
        self.evaluate = evaluate
        self.definitions: dict[str, Schema] = {}
        self.records_in_progress: list[type] = []
        self.recursive: set[type] = set()

    def add_member(
        self, parent: Schema, field: Member, descriptions: dict[str, str], taken: set[str]
    ) -> list[str]:
        """Return the member's names. `taken` has those of all the parent's members, and gains these."""
        names = names_of(field, self.evaluate)
        if shared := taken.intersection(names) - {field.name}:
            raise Unsupported(
                f"the alias {min(shared)} of {field.name} is already in use; rename one of the two"
            )
        taken.update(names)
        schema = self.schema(field.annotation)
        if field.default is None:
            schema = _nullable(schema)
        for name in names:
            if name in descriptions:
                schema.setdefault("description", descriptions[name])
        if field.default is not MISSING and not schema.get("writeOnly"):
            try:
                schema["default"] = inlined(to_json(field.default, _MAX_DEPTH))
            except NotJSON:
                schema.pop("default", None)  # The default is a sentinel object, which cannot be shown.
        parent["properties"][names[0]] = schema
        if field.required:
            parent["required"].append(names[0])
        return names

    def schema(self, annotation: Any) -> Schema:
        resolved = resolve_type(annotation, self.evaluate)
        schema = self.schema_without_metadata(resolved)
        for item in resolved.metadata:
            _apply_metadata(schema, item)
        return schema

    def schema_without_metadata(self, resolved: ResolvedType) -> Schema:
        origin, arguments = resolved.origin, resolved.arguments
        if origin in _SCALARS:
            return dict(_SCALARS[origin])
        if origin is File or origin is Image:
            return argument_schema()
        if origin is Literal:
            return _enum_schema(arguments)
        if isinstance(origin, enum.EnumType):
            return _enum_schema(tuple(origin))
        if origin is Union:
            return _union_schema([self.schema(option) for option in arguments])
        if origin is tuple and arguments and arguments[-1] is not ...:
            items = [self.schema(item) for item in arguments]
            same = all(item == items[0] for item in items)
            layout = {"items": items[0]} if same else {"prefixItems": items}
            return {"type": "array", **layout, "minItems": len(items), "maxItems": len(items)}
        if origin in SEQUENCES or origin in SETS:
            unique = {"uniqueItems": True} if origin in SETS else {}
            return {"type": "array", "items": self.schema(arguments[0] if arguments else Any), **unique}
        if origin in MAPPINGS:
            return self.mapping(*arguments)
        if pydantic_types.is_pydantic_type(origin):
            return pydantic_types.schema_of(origin, self.definitions)
        if is_record(origin):
            return self.record(origin)
        raise Unsupported(
            f"{getattr(origin, '__name__', origin)} cannot be sent as JSON; use str, int, float, bool, "
            "a list, a dict, a date, a Literal, an Enum, a dataclass or a TypedDict"
        )

    def mapping(self, key: Any = str, value: Any = Any) -> Schema:
        schema: Schema = {"type": "object"}
        names = self.schema(key)
        if names.get("type") == "integer":
            listed = {"enum": [str(number) for number in names["enum"]]} if "enum" in names else {}
            schema["propertyNames"] = listed or {"pattern": "^-?[0-9]+$"}
        elif names.get("type", "string") != "string":
            raise Unsupported("the keys of a dict must be str or int")
        elif names.keys() - {"type"}:
            schema["propertyNames"] = names
        if values := self.schema(value):
            schema["additionalProperties"] = values
        return schema

    def record(self, record: type) -> Schema:
        reference = {"$ref": f"#/$defs/{record.__name__}"}
        if record in self.records_in_progress or record.__name__ in self.definitions:
            self.recursive.add(record)
            return reference
        # Without a docstring, dataclasses and named tuples make one up from their signature.
        is_generated = (record.__doc__ or "").startswith(f"{record.__name__}(")
        docs = read_docstring(None if is_generated else record.__doc__)
        schema: Schema = {"type": "object", "properties": {}, "required": [], "additionalProperties": False}
        self.records_in_progress.append(record)
        try:
            members = members_of(record, self.evaluate)
            taken = {field.name for field in members}
            for field in members:
                self.add_member(schema, field, docs.members, taken)
        finally:
            self.records_in_progress.pop()
        if record not in self.recursive:
            return _without_empty_required(schema)
        self.definitions[record.__name__] = _without_empty_required(schema)
        return reference


def _without_empty_required(schema: Schema) -> Schema:
    return {keyword: value for keyword, value in schema.items() if keyword != "required" or value}


def _types(schema: Schema) -> list[str]:
    declared = schema.get("type", [])
    return [declared] if isinstance(declared, str) else list(declared)


def _enum_schema(options: tuple[Any, ...]) -> Schema:
    values = [to_json(option, _MAX_DEPTH) for option in options]
    types = list(dict.fromkeys(_SCALARS.get(type(value), {}).get("type") for value in values))
    if not types or None in types:
        return {"enum": values}
    return {"type": types[0] if len(types) == 1 else types, "enum": values}


def _union_schema(options: list[Schema]) -> Schema:
    not_null = [option for option in options if option != _SCALARS[NoneType]]
    if not all(options):  # An empty schema allows anything, and then so does the union.
        return {}
    if len(not_null) == 1:
        return _nullable(not_null[0]) if len(options) > 1 else not_null[0]
    if all(option.keys() == {"type"} for option in options):
        return {"type": list(dict.fromkeys(name for option in options for name in _types(option)))}
    return {"anyOf": options}


def _nullable(schema: Schema) -> Schema:
    null = {"type": "null"}
    if not schema or "null" in _types(schema) or null in schema.get("anyOf", ()):
        return schema
    if "$ref" in schema:
        return {"anyOf": [schema, null]}
    widened = dict(schema)
    for keyword, addition in (("anyOf", null), ("enum", None)):
        if keyword in schema:
            widened[keyword] = [*schema[keyword], addition]
    if "type" in schema:
        widened["type"] = [*_types(schema), "null"]
    return widened


def _apply_metadata(schema: Schema, item: Any) -> None:
    """Apply one extra argument of Annotated: text, schema keywords, an annotated_types bound or a Field."""
    if isinstance(item, str):
        schema["description"] = item
        return
    if isinstance(item, dict):
        schema.update(to_json(item, _MAX_DEPTH))
        return
    if type(item).__name__ in ("Predicate", "Timezone", "Not") or type(item).__name__.endswith("Validator"):
        raise Unsupported(f"a schema cannot express {type(item).__name__}; check this in the function")
    for attribute, keyword in _KEYWORD_BY_ATTRIBUTE.items():
        if (value := getattr(item, attribute, None)) is not None:
            schema[keyword] = float(value) if isinstance(value, Decimal) else to_json(value, _MAX_DEPTH)
            if attribute in ("gt", "ge", "lt", "le") and not isinstance(value, int | float | Decimal):
                raise Unsupported("a schema can bound only numbers; check this one in the function")
    for prefix in ("min", "max"):
        if (length := getattr(item, f"{prefix}_length", None)) is not None:
            for name in _types(schema) or _LENGTH_KEYWORD_SUFFIXES:
                if name in _LENGTH_KEYWORD_SUFFIXES:
                    schema[prefix + _LENGTH_KEYWORD_SUFFIXES[name]] = length
    if extra := getattr(item, "json_schema_extra", None):
        _apply_metadata(schema, extra)
