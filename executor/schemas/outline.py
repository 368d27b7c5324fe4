"""Finds the subschemas that apply to each part of a value."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import jsonschema_rs
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from executor.schemas.values import Path

# The limit keeps a pattern from taking exponential time.
PATTERNS = jsonschema_rs.FancyRegexOptions(backtrack_limit=100_000)
_SECRET = {"writeOnly": True}


class _Subschema(NamedTuple):
    schema: dict[str, Any]
    resolver: Any  # It resolves the references that this subschema holds.


class Outline:
    """All the subschemas that may apply at one place in a value, with references and combinators flattened.

    For example, `Outline.of(schema).child("card").secret` says whether any branch of the schema marks the
    property `card` as `writeOnly`.
    """

    def __init__(self, parts: list[_Subschema], known: "dict[tuple[int, ...], Outline]") -> None:
        self.parts = parts
        self.secret = any(part.schema.get("writeOnly") is True for part in parts)
        # Places with the same subschemas share an outline, or a recursive schema would get one for every path.
        self._known = known
        self._children: dict[str | int | None, Outline] = {}
        self._property_names = {name for part in parts for name in part.schema.get("properties", ())}
        self._positional_count = max((len(_positional_items(part.schema)) for part in parts), default=0)

    @classmethod
    def of(cls, schema: Any) -> "Outline":
        resolver = Registry().resolver_with_root(Resource.from_contents(schema, DRAFT202012))
        return cls(list(_expand(schema, resolver, set(), resolver_is_inside=True)), {})

    def at(self, path: Path) -> "Outline":
        outline = self
        for step in path:
            outline = outline.child(step)
        return outline

    def child(self, step: str | int) -> "Outline":
        """Return the outline of the property with this name, or of the item at this index."""
        # All unnamed properties share one outline, and so do all items past the positional ones.
        slot: str | int | None
        if isinstance(step, int):
            slot = min(step, self._positional_count)
        else:
            slot = step if step in self._property_names else None
        if slot not in self._children:
            seen: set[int] = set()
            parts = [
                subschema
                for part in self.parts
                for schema in _child_schemas(part.schema, slot)
                for subschema in _expand(schema, part.resolver, seen)
            ]
            identity = tuple(id(part.schema) for part in parts)
            self._children[slot] = self._known.setdefault(identity, Outline(parts, self._known))
        return self._children[slot]

    def has_property(self, name: str) -> bool:
        """Return whether any of the subschemas names this property."""
        return name in self._property_names

    def declares(self, name: str) -> bool:
        """Return whether any of the subschemas names or requires this property, or has a pattern for it."""
        if self.has_property(name) or name in self.all("required"):
            return True
        return any(_matches(pattern, name) for pattern in self.all("patternProperties"))

    def first(self, keyword: str) -> Any:
        """Return the keyword's value in the first subschema that has it, or None."""
        return next((part.schema[keyword] for part in self.parts if keyword in part.schema), None)

    def all(self, keyword: str) -> list[Any]:
        """Return the members of `properties`, `required`, `enum` or `type` from all the subschemas, in order."""
        values = [part.schema[keyword] for part in self.parts if keyword in part.schema]
        return [item for value in values for item in ([value] if isinstance(value, str | bool) else value)]

    @cached_property
    def optional_names(self) -> frozenset[str]:
        return frozenset(self._property_names).difference(self.all("required"))

    @cached_property
    def defaults(self) -> dict[str, Any]:
        """The default of each property that has one, unless the subschemas disagree about it."""
        found = {
            name: [part.schema["default"] for part in self.child(name).parts if "default" in part.schema]
            for name in self._property_names
        }
        return {name: each[0] for name, each in found.items() if each and each.count(each[0]) == len(each)}

    @cached_property
    def argument_defaults(self) -> dict[str, Any]:
        """For a tool's parameters. A default that is written on the parameter itself settles a disagreement."""
        properties = self.parts[0].schema.get("properties", {}) if self.parts else {}
        return self.defaults | {
            name: schema["default"]
            for name, schema in properties.items()
            if isinstance(schema, dict) and "default" in schema
        }

    @cached_property
    def types(self) -> frozenset[str]:
        return frozenset(self.all("type"))


def _positional_items(schema: dict[str, Any]) -> list[Any]:
    items = schema.get("prefixItems", schema.get("items"))
    return items if isinstance(items, list) else []


def _matches(pattern: str, name: str | None) -> bool:
    return jsonschema_rs.validator_for({"pattern": pattern}, pattern_options=PATTERNS).is_valid(name)


def _child_schemas(schema: dict[str, Any], slot: str | int | None) -> list[Any]:
    """Return the schemas of an item (by index), a named property, or any other property (for None)."""
    if isinstance(slot, int):
        rest = [
            schema.get(keyword) for keyword in ("items", "additionalItems", "unevaluatedItems", "contains")
        ]
        return _positional_items(schema)[slot : slot + 1] or rest
    if slot in schema.get("properties", ()):
        patterns = schema.get("patternProperties", {})
        return [
            schema["properties"][slot],
            *(item for pattern, item in patterns.items() if _matches(pattern, slot)),
        ]
    # All unnamed properties share this answer, so each pattern is taken to match.
    pattern_schemas = schema.get("patternProperties", {}).values()
    return [*pattern_schemas, schema.get("additionalProperties"), schema.get("unevaluatedProperties")]


def _expand(
    schema: Any, resolver: Any, seen: set[int], resolver_is_inside: bool = False
) -> Iterator[_Subschema]:
    """Yield a schema, and every schema that it applies to the same value through references and combinators."""
    if not isinstance(schema, dict) or id(schema) in seen:
        return
    seen.add(id(schema))
    if not resolver_is_inside:
        resolver = resolver.in_subresource(Resource.from_contents(schema, DRAFT202012))
    yield _Subschema(schema, resolver)
    for keyword in ("$ref", "$dynamicRef"):
        if keyword in schema:
            try:
                target = resolver.lookup(schema[keyword])
            except Unresolvable:  # The target, such as a meta-schema, is unknown, so treat it as secret.
                yield _Subschema(_SECRET, resolver)
                continue
            yield from _expand(target.contents, target.resolver, seen, resolver_is_inside=True)
    branches = [branch for keyword in ("allOf", "anyOf", "oneOf") for branch in schema.get(keyword, ())]
    branches += [schema.get("then"), schema.get("else"), *schema.get("dependentSchemas", {}).values()]
    for branch in branches:
        yield from _expand(branch, resolver, seen)
