"""OpenAPI's schemas as self-contained JSON Schema."""

import re
from collections import Counter
from typing import Any
from urllib.parse import unquote

from executor.schemas.subschemas import LIST_KEYWORDS, SUBSCHEMA_KEYWORDS, map_subschemas

_DROPPED = (
    "nullable",
    "example",
    "discriminator",
    "xml",
    "externalDocs",
    "$id",
    "$schema",
    "$anchor",
    "$defs",
    "definitions",
)


class Inexpressible(ValueError):
    """Why an operation cannot become a tool."""


def look_up(document: Any, reference: Any) -> Any:
    if not isinstance(reference, str) or not reference.startswith("#/"):
        raise Inexpressible(f"It refers to another file ({reference}). Bundle the document into one first.")
    found = document
    for step in unquote(reference).split("/")[1:]:
        try:
            found = found[
                int(step) if isinstance(found, list) else step.replace("~1", "/").replace("~0", "~")
            ]
        except (LookupError, TypeError, ValueError):
            raise Inexpressible(f"It refers to {reference}, which the document does not have.") from None
    return found


def resolved(document: Any, part: Any) -> Any:
    """What a chain of $ref leads to. Fields beside a $ref win."""
    for _ in range(32):
        if not (isinstance(part, dict) and "$ref" in part):
            return part
        target = look_up(document, part["$ref"])
        part = (
            target | {key: item for key, item in part.items() if key != "$ref"}
            if isinstance(target, dict)
            else target
        )
    raise Inexpressible("Its references go round in a circle.")


class SchemaConverter:
    """For one tool. What is used once is written in place, which models read best; the rest goes to $defs."""

    def __init__(self, document: dict[str, Any]) -> None:
        self.document = document
        self.uses: Counter[str] = Counter()
        self.names: dict[str, str] = {}

    def self_contained(self, schema: dict[str, Any]) -> dict[str, Any]:
        pending = [schema]
        while pending:
            if isinstance(part := pending.pop(), dict):
                map_subschemas(_modern(self.writable(part)), pending.append)
                if "$ref" in part:
                    target = look_up(self.document, part["$ref"])
                    self.uses[part["$ref"]] += 1
                    pending += [target] if self.uses[part["$ref"]] == 1 else []
        converted = self.convert(schema)
        definitions: dict[str, Any] = {}
        while waiting := [(ref, name) for ref, name in self.names.items() if name not in definitions]:
            definitions |= {name: self.convert(look_up(self.document, ref)) for ref, name in waiting}
        return dict(converted | ({"$defs": definitions} if definitions else {}))

    def writable(self, schema: dict[str, Any]) -> dict[str, Any]:
        """Without the properties that only replies have."""
        read_only = self.read_only(schema)
        return _without(schema, read_only) if read_only else schema

    def read_only(self, schema: Any, depth: int = 0) -> set[str]:
        schema = resolved(self.document, schema) if depth else schema
        if not isinstance(schema, dict) or depth > 4:
            return set()
        targets = {name: resolved(self.document, item) for name, item in schema.get("properties", {}).items()}
        names = {name for name, item in targets.items() if isinstance(item, dict) and item.get("readOnly")}
        return names.union(*(self.read_only(part, depth + 1) for part in schema.get("allOf", ())))

    def convert(self, schema: Any, depth: int = 0) -> Any:
        if not isinstance(schema, dict):
            return schema
        plain = map_subschemas(_modern(self.writable(schema)), lambda part: self.convert(part, depth + 1))
        if reference := plain.pop("$ref", None):
            target = look_up(self.document, reference)
            is_leaf = not isinstance(target, dict) or target.keys().isdisjoint(("$ref", *SUBSCHEMA_KEYWORDS))
            if is_leaf or (self.uses[reference] == 1 and depth < 12):
                inner = self.convert(target, depth + 1)
                clash = not isinstance(inner, dict) or (plain.keys() & inner.keys()) - {
                    "description",
                    "title",
                    "default",
                }
                plain = plain | {"allOf": [inner, *plain.get("allOf", ())]} if clash else inner | plain
            else:
                plain["$ref"] = f"#/$defs/{self.name_of(reference)}"
        return _or_null(plain) if schema.get("nullable") is True else plain

    def name_of(self, reference: str) -> str:
        name = re.sub(r"[^\w.-]", "_", reference.rpartition("/")[2], flags=re.ASCII)
        taken = name in self.names.values()
        return self.names.setdefault(reference, f"{name}_{len(self.names)}" if taken else name)


def _without(schema: Any, names: set[str]) -> Any:
    if not isinstance(schema, dict):
        return schema
    kept = dict(schema)
    if "properties" in schema:
        kept["properties"] = {name: item for name, item in schema["properties"].items() if name not in names}
    if isinstance(schema.get("required"), list):
        kept["required"] = [name for name in schema["required"] if name not in names]
    if "allOf" in schema:
        kept["allOf"] = [_without(part, names) for part in schema["allOf"]]
    return kept


def _modern(schema: dict[str, Any]) -> dict[str, Any]:
    modern = {key: value for key, value in schema.items() if key not in _DROPPED and not key.startswith("x-")}
    for bound in ("Minimum", "Maximum"):  # In 3.0 these are switches.
        if (
            isinstance(modern.get(f"exclusive{bound}"), bool)
            and modern.pop(f"exclusive{bound}")
            and bound.lower() in modern
        ):
            modern[f"exclusive{bound}"] = modern.pop(bound.lower())
    if "example" in schema:
        modern.setdefault("examples", [schema["example"]])
    if modern.get("format") == "password":
        modern["writeOnly"] = True
    # Two common slips that need not cost the whole operation.
    for keyword in ("required", "examples"):
        if not (isinstance(modern.get(keyword), list) and modern[keyword]):
            modern.pop(keyword, None)
    return modern


def _or_null(schema: dict[str, Any]) -> dict[str, Any]:
    if isinstance(schema.get("type"), str) and schema.keys().isdisjoint(("$ref", *LIST_KEYWORDS)):
        options = {"enum": [*schema["enum"], None]} if None not in schema.get("enum", [None]) else {}
        return schema | {"type": [schema["type"], "null"]} | options
    return {"anyOf": [schema, {"type": "null"}]}
