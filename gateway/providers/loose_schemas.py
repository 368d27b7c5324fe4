"""Schemas loosened until providers accept them. Toolcrib still enforces the original."""

import re
from typing import Any, NamedTuple

from executor.schemas.aliases import aliases_of
from executor.schemas.builders import Schema
from executor.schemas.outline import Outline
from executor.schemas.subschemas import map_subschemas

NOT_AT_THE_ROOT = (
    "anyOf",
    "oneOf",
    "allOf",
    "not",
    "enum",
    "const",
    "if",
    "then",
    "else",
    "$ref",
    "$dynamicRef",
)
_IDENTIFYING_KEYWORDS = (
    "$schema",
    "$id",
    "$anchor",
    "$dynamicAnchor",
    "$dynamicRef",
    "$comment",
    "$vocabulary",
)


class LooseSchema(NamedTuple):
    schema: Schema
    warnings: list[str]  # What had to be left out or changed.


def tidied(schema: Any) -> Any:
    """Returns the schema as clients expect it: arrays have `items`, and no property is a boolean."""
    if not isinstance(schema, dict):
        return schema
    tidy = map_subschemas(schema, tidied)
    tidy.pop("x-mcp-header", None)  # It would oblige clients to send headers that nothing checks.
    if "properties" in tidy:
        tidy["properties"] = {name: _as_object(item) for name, item in tidy["properties"].items()}
    if "array" in tidy.get("type", ""):
        tidy.setdefault("items", {})
    return tidy


def _as_object(schema: Any) -> Any:
    if isinstance(schema, bool):
        return {} if schema else {"not": {}}
    return schema


def loosen_schema(schema: Schema, legal_name: re.Pattern[str]) -> LooseSchema:
    """Returns a form of the schema that a provider accepts. Names that `legal_name` refuses get an alias."""
    warnings = []
    outline = Outline.of(schema)
    root = {keyword: value for keyword, value in schema.items() if keyword not in NOT_AT_THE_ROOT}
    if dropped := [keyword for keyword in NOT_AT_THE_ROOT if keyword in schema]:
        warnings.append(
            f"Providers refuse {', '.join(dropped)} at the top of a schema, so it is left out. It is still enforced."
        )
        root["properties"] = _all_properties(outline)
        always_required = Outline.of(_unconditional(schema)).all("required")
        if always_required:
            root["required"] = list(dict.fromkeys(always_required))
    root.setdefault("properties", {})
    names = outline.all("properties")
    aliases = {name: alias for name, alias in aliases_of(names).items() if not legal_name.fullmatch(name)}
    if aliases:
        warnings += [f"The parameter {name} is offered as {alias}." for name, alias in aliases.items()]
        root["properties"] = {aliases.get(name, name): item for name, item in root["properties"].items()}
        if "required" in root:
            root["required"] = [aliases.get(name, name) for name in root["required"]]
    followable_references = {
        "#",
        *(f"#/{holder}/{name}" for holder in ("$defs", "definitions") for name in root.get(holder, ())),
    }

    def loosen(part: Any) -> Any:
        if not isinstance(part, dict):
            return part
        loose = {
            keyword: value
            for keyword, value in map_subschemas(part, loosen).items()
            if keyword not in _IDENTIFYING_KEYWORDS
        }
        if loose.get("$ref", "#") not in followable_references:
            warnings.append(f"Providers cannot follow the reference {loose.pop('$ref')}, so it is left out.")
        if re.search(r"\(\?<?[=!]|\\[1-9]", loose.get("pattern", "")):
            warnings.append(f"Providers may refuse the pattern {loose.pop('pattern')}, so it is left out.")
        if not isinstance(loose.get("items", {}), dict):
            loose["items"] = {}
        for bound in ("exclusiveMinimum", "exclusiveMaximum"):  # In draft 4 these are booleans.
            if isinstance(loose.get(bound), bool):
                del loose[bound]
        return loose

    loosened = loosen(tidied(root))
    return LooseSchema(loosened, list(dict.fromkeys(warnings)))


def _all_properties(outline: Outline) -> Schema:
    """Merges the properties of every branch. Where the root declares one itself, that schema wins."""
    schemas_by_name: dict[str, list[Any]] = {}
    for part in outline.parts:
        for name, item in part.schema.get("properties", {}).items():
            schemas = schemas_by_name.setdefault(name, [])
            if item not in schemas:
                schemas.append(item)
    own = outline.parts[0].schema.get("properties", {})
    return {
        name: items[0] if len(items) == 1 or name in own else {"anyOf": items}
        for name, items in schemas_by_name.items()
    }


def _unconditional(schema: Any) -> Any:
    """Returns the schema without the branches that apply only to some values."""
    if not isinstance(schema, dict):
        return schema
    conditional = ("anyOf", "oneOf", "then", "else", "dependentSchemas")
    return {
        key: value for key, value in map_subschemas(schema, _unconditional).items() if key not in conditional
    }
