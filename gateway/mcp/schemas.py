"""A tool's schemas in forms that every MCP client can use. Toolcrib still enforces the originals."""

import re
from typing import Any

from executor.schemas.builders import Schema
from executor.schemas.outline import Outline
from executor.schemas.subschemas import map_subschemas
from gateway.mcp.protocol import NEWEST
from gateway.providers.loose_schemas import NOT_AT_THE_ROOT, loosen_schema, tidied

# Many clients pass the list to Claude unchanged, and Anthropic refuses the whole request over one other name.
_PARAMETER_NAME = re.compile(r"[A-Za-z0-9_.-]{1,64}")
# The 2026 revision requires a server to pass on these conditions on the declared properties.
_CONDITIONS = {"allOf", "if", "then", "else"}

# All validators read these alike. They differ on patterns, formats, fractions and the keywords of older drafts.
_PORTABLE_KEYWORDS = {
    *("title", "description", "type", "enum", "const", "anyOf", "allOf"),
    *("properties", "required", "additionalProperties", "minProperties", "maxProperties"),
    *("items", "minItems", "maxItems", "minimum", "maximum", "minLength", "maxLength"),
}
_DEFINITION_KEYWORDS = ("$defs", "definitions")
_PLAIN_NAME = re.compile(r"[\w.-]+", re.ASCII)
# A validator in JavaScript finds these on every object, even if the result does not have them.
_INHERITED_NAME = re.compile(
    r"constructor|to(Locale)?String|valueOf|hasOwnProperty|isPrototypeOf|propertyIsEnumerable|__\w+__"
)


def input_schema(parameters: Schema, revision: str) -> Schema:
    """Returns the schema as it is, unless a model's provider would refuse it."""
    refused = parameters.keys() & NOT_AT_THE_ROOT
    if revision == NEWEST:
        refused -= _CONDITIONS
    if refused or not all(map(_PARAMETER_NAME.fullmatch, Outline.of(parameters).all("properties"))):
        dialect = {"$schema": parameters["$schema"]} if "$schema" in parameters else {}
        return dialect | loosen_schema(parameters, _PARAMETER_NAME).schema
    tidy: Schema = tidied(parameters)
    return {"properties": {}} | tidy


def output_schema(returns: Schema) -> Schema:
    """Returns a schema that accepts every result that `returns` accepts.

    A client compiles it with a validator of its own. If that fails, the client loses the whole list of tools,
    and if it is stricter than ours, the client refuses a correct result.
    """
    definitions = {
        keyword: {name: part for name, part in returns[keyword].items() if _PLAIN_NAME.fullmatch(name)}
        for keyword in _DEFINITION_KEYWORDS
        if keyword in returns
    }
    references = {"#", *(f"#/{keyword}/{name}" for keyword, parts in definitions.items() for name in parts)}

    def portable(part: Any) -> Any:
        if not isinstance(part, dict):
            return part
        if part is not returns and "$id" in part:
            return {}  # Its references are relative to itself.
        kept = _portable_keywords(part)
        if part.get("$ref") in references:
            # Older drafts ignore what stands beside a reference.
            kept = {key: part[key] for key in ("$ref", "type", "title", "description") if key in part}
        return map_subschemas(kept, portable)

    schema: Schema = tidied(portable(returns) | map_subschemas(definitions, portable))
    return schema


def _portable_keywords(schema: Schema) -> Schema:
    """Leaves out the other keywords, and those that would be stricter without them."""
    kept = {keyword: value for keyword, value in schema.items() if keyword in _PORTABLE_KEYWORDS}
    if "oneOf" in schema:
        kept.setdefault("anyOf", schema["oneOf"])
    if "patternProperties" in schema:
        kept.pop("additionalProperties", None)
    if "prefixItems" in schema or isinstance(kept.get("items"), list):
        kept.pop("items", None)
    if kept.get("enum") == []:
        del kept["enum"]
    if "properties" in kept:
        kept["properties"] = {
            name: {} if _INHERITED_NAME.fullmatch(name) else part for name, part in kept["properties"].items()
        }
    return kept
