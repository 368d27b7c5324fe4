"""Which parts of a schema speak about which part of a value."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jsonschema_rs
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from executor.schemas.values import Path

PATTERNS = jsonschema_rs.FancyRegexOptions(backtrack_limit=100_000)


class _Part(NamedTuple):
    schema: dict[str, Any]
    resolver: Any


class Outline:
    """Every subschema that might apply at one place, whichever branch of a combinator holds."""

    def __init__(self, parts: list[_Part]) -> None:
        self.parts = parts
        self._children: dict[str | int | None, Outline] = {}
        self._names = {name for part in parts for name in part.schema.get("properties", ())}
        self._positions = max((len(_positional(part.schema)) for part in parts), default=0)

    @classmethod
    def of(cls, schema: Any) -> "Outline":
        resolver = Registry().resolver_with_root(Resource.from_contents(schema, DRAFT202012))
        return cls(list(_expand(schema, resolver, set(), entered=True)))

    def at(self, path: Path) -> "Outline":
        outline = self
        for step in path:
            outline = outline.child(step)
        return outline

    def child(self, step: str | int) -> "Outline":
        # All unnamed properties share one outline, and so do all items past the positional ones.
        slot = min(step, self._positions) if isinstance(step, int) else step if step in self._names else None
        if slot not in self._children:
            seen: set[int] = set()
            self._children[slot] = Outline(
                [
                    found
                    for part in self.parts
                    for schema in _child_schemas(part.schema, slot)
                    for found in _expand(schema, part.resolver, seen)
                ]
            )
        return self._children[slot]

    def first(self, keyword: str) -> Any:
        return next((part.schema[keyword] for part in self.parts if keyword in part.schema), None)

    def all(self, keyword: str) -> list[Any]:
        """The members of every `properties`, `required`, `enum` or `type` here, in order."""
        found = [part.schema[keyword] for part in self.parts if keyword in part.schema]
        return [item for value in found for item in ([value] if isinstance(value, str | bool) else value)]

    @property
    def secret(self) -> bool:
        return any(part.schema.get("writeOnly") is True for part in self.parts)


def _positional(schema: dict[str, Any]) -> list[Any]:
    items = schema.get("prefixItems", schema.get("items"))
    return items if isinstance(items, list) else []


def _matches(pattern: str, name: str | None) -> bool:
    return jsonschema_rs.validator_for({"pattern": pattern}, pattern_options=PATTERNS).is_valid(name)


def _child_schemas(schema: dict[str, Any], slot: str | int | None) -> list[Any]:
    if isinstance(slot, int):
        rest = [
            schema.get(keyword) for keyword in ("items", "additionalItems", "unevaluatedItems", "contains")
        ]
        return _positional(schema)[slot : slot + 1] or rest
    if slot in schema.get("properties", ()):
        patterns = schema.get("patternProperties", {})
        return [
            schema["properties"][slot],
            *(item for pattern, item in patterns.items() if _matches(pattern, slot)),
        ]
    # All unnamed properties share this answer, so each pattern is taken to match.
    patterned = schema.get("patternProperties", {}).values()
    return [*patterned, schema.get("additionalProperties"), schema.get("unevaluatedProperties")]


def _expand(schema: Any, resolver: Any, seen: set[int], entered: bool = False) -> Iterator[_Part]:
    if not isinstance(schema, dict) or id(schema) in seen:
        return
    seen.add(id(schema))
    if not entered:
        resolver = resolver.in_subresource(Resource.from_contents(schema, DRAFT202012))
    yield _Part(schema, resolver)
    for keyword in ("$ref", "$dynamicRef"):
        if keyword in schema:
            try:
                target = resolver.lookup(schema[keyword])
            except Unresolvable:  # Such as a meta-schema. What it says is unknown, so assume the worst.
                yield _Part({"writeOnly": True}, resolver)
                continue
            yield from _expand(target.contents, target.resolver, seen, entered=True)
    branches = [branch for keyword in ("allOf", "anyOf", "oneOf") for branch in schema.get(keyword, ())]
    branches += [schema.get("then"), schema.get("else"), *schema.get("dependentSchemas", {}).values()]
    for branch in branches:
        yield from _expand(branch, resolver, seen)
