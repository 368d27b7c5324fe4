"""Schemas loosened until providers accept them. Toolcrib still enforces the original."""

import re
from typing import Any

from executor.schemas.aliases import aliases_of
from executor.schemas.outline import Outline
from executor.schemas.subschemas import map_subschemas

Schema = dict[str, Any]

_NOT_AT_THE_ROOT = (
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
_IDENTITY = ("$schema", "$id", "$anchor", "$dynamicAnchor", "$dynamicRef", "$comment", "$vocabulary")


def tidied(schema: Any) -> Any:
    """The same meaning, in the forms that clients expect: `items` on every array, and properties as objects."""
    if not isinstance(schema, dict):
        return schema
    tidy = map_subschemas(schema, tidied)
    tidy.pop("x-mcp-header", None)  # It would oblige clients to send headers that nothing checks.
    if "properties" in tidy:
        tidy["properties"] = {
            k: {} if v is True else {"not": {}} if v is False else v for k, v in tidy["properties"].items()
        }
    if "array" in tidy.get("type", ""):
        tidy.setdefault("items", {})
    return tidy


def adapted(schema: Schema, legal_name: re.Pattern[str]) -> tuple[Schema, list[str]]:
    """Also says what had to be left out or changed."""
    warnings = []
    outline = Outline.of(schema)
    root = {keyword: value for keyword, value in schema.items() if keyword not in _NOT_AT_THE_ROOT}
    if dropped := [keyword for keyword in _NOT_AT_THE_ROOT if keyword in schema]:
        warnings.append(
            f"Providers refuse {', '.join(dropped)} at the top of a schema, so it is left out. It is still enforced."
        )
        root["properties"] = _all_properties(outline)
        certain = Outline.of(_unconditional(schema)).all("required")
        root |= {"required": list(dict.fromkeys(certain))} if certain else {}
    root.setdefault("properties", {})
    names = outline.all("properties")
    aliases = {name: alias for name, alias in aliases_of(names).items() if not legal_name.fullmatch(name)}
    if aliases:
        warnings += [f"The parameter {name} is offered as {alias}." for name, alias in aliases.items()]
        root["properties"] = {aliases.get(name, name): item for name, item in root["properties"].items()}
        root |= (
            {"required": [aliases.get(name, name) for name in root["required"]]} if "required" in root else {}
        )
    targets = {
        "#",
        *(f"#/{holder}/{name}" for holder in ("$defs", "definitions") for name in root.get(holder, ())),
    }

    def loosen(part: Any) -> Any:
        if not isinstance(part, dict):
            return part
        loose = {
            keyword: value
            for keyword, value in map_subschemas(part, loosen).items()
            if keyword not in _IDENTITY
        }
        if loose.get("$ref", "#") not in targets:
            warnings.append(f"Providers cannot follow the reference {loose.pop('$ref')}, so it is left out.")
        if re.search(r"\(\?<?[=!]|\\[1-9]", loose.get("pattern", "")):
            warnings.append(f"Providers may refuse the pattern {loose.pop('pattern')}, so it is left out.")
        if not isinstance(loose.get("items", {}), dict):
            loose["items"] = {}
        for bound in ("exclusiveMinimum", "exclusiveMaximum"):  # Draft 4 has switches here.
            if isinstance(loose.get(bound), bool):
                del loose[bound]
        return loose

    return loosen(tidied(root)), list(dict.fromkeys(warnings))


def _all_properties(outline: Outline) -> Schema:
    found: dict[str, list[Any]] = {}
    for part in outline.parts:
        for name, item in part.schema.get("properties", {}).items():
            found.setdefault(name, []).extend([item] if item not in found.get(name, ()) else [])
    own = outline.parts[0].schema.get("properties", {})
    return {
        name: items[0] if len(items) == 1 or name in own else {"anyOf": items}
        for name, items in found.items()
    }


def _unconditional(schema: Any) -> Any:
    if not isinstance(schema, dict):
        return schema
    conditional = ("anyOf", "oneOf", "then", "else", "dependentSchemas")
    return {
        key: value for key, value in map_subschemas(schema, _unconditional).items() if key not in conditional
    }
