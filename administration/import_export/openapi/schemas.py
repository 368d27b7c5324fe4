"""Converts the schemas of an OpenAPI document into self-contained JSON Schema."""

import re
from collections import Counter
from typing import Any, NamedTuple
from urllib.parse import unquote

from executor.schemas.subschemas import LIST_KEYWORDS, SUBSCHEMA_KEYWORDS, map_subschemas

_DROPPED_KEYWORDS = (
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
# When both a $ref and its target have one of these, the one beside the $ref wins.
_ANNOTATION_KEYWORDS = {"description", "title", "default"}
_MAX_REFERENCE_CHAIN = 32
_MAX_ALL_OF_DEPTH = 4
_MAX_INLINE_DEPTH = 12


class UnsupportedOperation(ValueError):
    """An operation cannot become a tool. The message says why."""


def look_up(document: Any, reference: Any) -> Any:
    """Return the part of the document that a reference such as "#/components/schemas/Pet" points to."""
    if not isinstance(reference, str) or not reference.startswith("#/"):
        raise UnsupportedOperation(
            f"It refers to another file ({reference}). Bundle the document into one first."
        )
    target = document
    for step in unquote(reference).split("/")[1:]:
        try:
            key = int(step) if isinstance(target, list) else step.replace("~1", "/").replace("~0", "~")
            target = target[key]
        except (LookupError, TypeError, ValueError):
            raise UnsupportedOperation(
                f"It refers to {reference}, which the document does not have."
            ) from None
    return target


def resolved(document: Any, part: Any) -> Any:
    """Follow a chain of $ref to its end. Fields beside a $ref win over those of its target."""
    for _ in range(_MAX_REFERENCE_CHAIN):
        if not (isinstance(part, dict) and "$ref" in part):
            return part
        target = look_up(document, part["$ref"])
        siblings = {key: item for key, item in part.items() if key != "$ref"}
        part = target | siblings if isinstance(target, dict) else target
    raise UnsupportedOperation("Its references go round in a circle.")


class _Placement(NamedTuple):
    """Where one use of a $ref put its target."""

    reference: str
    depth: int
    def_name: str | None  # With None, the target was written in place.


class _Conversion(NamedTuple):
    schema: Any
    placements: list[_Placement]  # It holds for any tool that places these references in the same way.


class DocumentSchemas:
    """The schemas of one document, with the work on them that its operations share."""

    def __init__(self, document: dict[str, Any]) -> None:
        self.document = document
        # Both of these are keyed by reference.
        self.conversions: dict[str, _Conversion] = {}
        self._references_in_targets: dict[str, list[str]] = {}

    def references_in(self, schema: Any) -> list[str]:
        """Return each $ref in a schema and its subschemas, as often as it is used, without following it."""
        references = []
        pending = [schema]
        while pending:
            part = pending.pop()
            if isinstance(part, dict):
                map_subschemas(_to_json_schema(self.without_read_only(part)), pending.append)
                if "$ref" in part:
                    look_up(self.document, part["$ref"])  # This raises if the reference cannot be used.
                    references.append(part["$ref"])
        return references

    def references_in_target(self, reference: str) -> list[str]:
        if reference not in self._references_in_targets:
            self._references_in_targets[reference] = self.references_in(look_up(self.document, reference))
        return self._references_in_targets[reference]

    def is_leaf(self, reference: str) -> bool:
        """Return whether the reference's target holds no other schema."""
        target = look_up(self.document, reference)
        return not isinstance(target, dict) or target.keys().isdisjoint(("$ref", *SUBSCHEMA_KEYWORDS))

    def without_read_only(self, schema: dict[str, Any]) -> dict[str, Any]:
        """Return the schema without its readOnly properties, which only replies have."""
        read_only = self.read_only_names(schema)
        return _without_properties(schema, read_only) if read_only else schema

    def read_only_names(self, schema: Any, depth: int = 0) -> set[str]:
        """Return the names of the readOnly properties of a schema and of the parts of its allOf."""
        schema = resolved(self.document, schema) if depth else schema
        if not isinstance(schema, dict) or depth > _MAX_ALL_OF_DEPTH:
            return set()
        targets = {name: resolved(self.document, item) for name, item in schema.get("properties", {}).items()}
        names = {name for name, item in targets.items() if isinstance(item, dict) and item.get("readOnly")}
        return names.union(*(self.read_only_names(part, depth + 1) for part in schema.get("allOf", ())))


class SchemaConverter:
    """Converts the parameters of one tool.

    A schema that is used once is written in place, which models read best. The others go under $defs.
    """

    def __init__(self, schemas: DocumentSchemas) -> None:
        self.schemas = schemas
        self.use_counts: Counter[str] = Counter()
        self.def_names: dict[str, str] = {}  # The name under $defs of each reference that goes there.

    def self_contained(self, schema: dict[str, Any]) -> dict[str, Any]:
        """Return the schema converted, with everything that it refers to inside it."""
        self.count_references(schema)
        converted = self.convert(schema, [])
        definitions: dict[str, Any] = {}
        # Converting one definition can add the names of more.
        while missing := {ref: name for ref, name in self.def_names.items() if name not in definitions}:
            definitions |= {name: self.definition(ref) for ref, name in missing.items()}
        return dict(converted | {"$defs": definitions} if definitions else converted)

    def count_references(self, schema: dict[str, Any]) -> None:
        """Count how often each $ref is used, in the schema and in all that it leads to."""
        pending = self.schemas.references_in(schema)
        while pending:
            reference = pending.pop()
            self.use_counts[reference] += 1
            if self.use_counts[reference] == 1:
                pending += self.schemas.references_in_target(reference)

    def definition(self, reference: str) -> Any:
        """Return what goes under $defs for a reference. Tools share it, so it must not be changed."""
        known = self.schemas.conversions.get(reference)
        if known is None or any(self.place(used.reference, used.depth) != used for used in known.placements):
            placements: list[_Placement] = []
            converted = self.convert(look_up(self.schemas.document, reference), placements)
            known = self.schemas.conversions[reference] = _Conversion(converted, placements)
        return known.schema

    def convert(self, schema: Any, placements: list[_Placement], depth: int = 0) -> Any:
        """Convert a schema and its subschemas. Each $ref is inlined or pointed at $defs, as `placements` notes."""
        if not isinstance(schema, dict):
            return schema
        converted = map_subschemas(
            _to_json_schema(self.schemas.without_read_only(schema)),
            lambda part: self.convert(part, placements, depth + 1),
        )
        if reference := converted.pop("$ref", None):
            placement = self.place(reference, depth)
            placements.append(placement)
            if placement.def_name is None:
                target = look_up(self.schemas.document, reference)
                converted = _inline(self.convert(target, placements, depth + 1), converted)
            else:
                converted["$ref"] = f"#/$defs/{placement.def_name}"
        return _allowing_null(converted) if schema.get("nullable") is True else converted

    def place(self, reference: str, depth: int) -> _Placement:
        is_used_once = self.use_counts[reference] == 1 and depth < _MAX_INLINE_DEPTH
        if is_used_once or (reference not in self.def_names and self.schemas.is_leaf(reference)):
            return _Placement(reference, depth, None)
        return _Placement(reference, depth, self.def_name(reference))

    def def_name(self, reference: str) -> str:
        """Return the reference's name under $defs, choosing a free one on its first use."""
        if reference not in self.def_names:
            name = re.sub(r"[^\w.-]", "_", reference.rpartition("/")[2], flags=re.ASCII)
            is_taken = name in self.def_names.values()
            self.def_names[reference] = f"{name}_{len(self.def_names)}" if is_taken else name
        return self.def_names[reference]


def _inline(target: Any, siblings: dict[str, Any]) -> dict[str, Any]:
    """Merge a $ref's target with the keywords beside the $ref. If they overlap, allOf keeps both in force."""
    if isinstance(target, dict) and (siblings.keys() & target.keys()) <= _ANNOTATION_KEYWORDS:
        return target | siblings
    return siblings | {"allOf": [target, *siblings.get("allOf", ())]}


def _without_properties(schema: Any, names: set[str]) -> Any:
    if not isinstance(schema, dict):
        return schema
    kept = dict(schema)
    if "properties" in schema:
        kept["properties"] = {name: item for name, item in schema["properties"].items() if name not in names}
    if isinstance(schema.get("required"), list):
        kept["required"] = [name for name in schema["required"] if name not in names]
    if "allOf" in schema:
        kept["allOf"] = [_without_properties(part, names) for part in schema["allOf"]]
    return kept


def _to_json_schema(schema: dict[str, Any]) -> dict[str, Any]:
    """Translate OpenAPI's own keywords at the top level of a schema, and drop those that have no use."""
    converted = {
        key: value
        for key, value in schema.items()
        if key not in _DROPPED_KEYWORDS and not key.startswith("x-")
    }
    # In OpenAPI 3.0 an exclusive bound is a boolean beside the plain bound. In JSON Schema it is the number.
    for bound, exclusive_bound in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(converted.get(exclusive_bound), bool):
            is_exclusive = converted.pop(exclusive_bound)
            if is_exclusive and bound in converted:
                converted[exclusive_bound] = converted.pop(bound)
    if "example" in schema:
        converted.setdefault("examples", [schema["example"]])
    if converted.get("format") == "password":
        converted["writeOnly"] = True  # This makes it a secret, which the audit log masks.
    # Documents often give these two as something other than a list, which need not fail the operation.
    for keyword in ("required", "examples"):
        if not (isinstance(converted.get(keyword), list) and converted[keyword]):
            converted.pop(keyword, None)
    return converted


def _allowing_null(schema: dict[str, Any]) -> dict[str, Any]:
    """Return a schema that also accepts null, which is what OpenAPI 3.0 means by `nullable`."""
    if isinstance(schema.get("type"), str) and schema.keys().isdisjoint(("$ref", *LIST_KEYWORDS)):
        nullable = schema | {"type": [schema["type"], "null"]}
        if "enum" in schema and None not in schema["enum"]:
            nullable["enum"] = [*schema["enum"], None]
        return nullable
    return {"anyOf": [schema, {"type": "null"}]}
