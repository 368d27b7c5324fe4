"""A schema as a graph of nodes, with its references resolved and the differences between drafts removed."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import jsonschema_rs
from jsonschema_specifications import REGISTRY as META_SCHEMAS
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT4, DRAFT6, DRAFT7, DRAFT201909, DRAFT202012, specification_with

_SPECIFICATIONS = {4: DRAFT4, 6: DRAFT6, 7: DRAFT7, 2019: DRAFT201909, 2020: DRAFT202012}
_LIBRARY_CLASSES = {
    4: jsonschema_rs.Draft4Validator,
    6: jsonschema_rs.Draft6Validator,
    7: jsonschema_rs.Draft7Validator,
    2019: jsonschema_rs.Draft201909Validator,
    2020: jsonschema_rs.Draft202012Validator,
}
# A draft ignores the keywords that came after it.
_FIRST_DRAFTS = {
    **dict.fromkeys(("const", "contains", "propertyNames"), 6),
    **dict.fromkeys(("if", "then", "else"), 7),
    **dict.fromkeys(("dependentRequired", "dependentSchemas", "minContains", "maxContains"), 2019),
    **dict.fromkeys(("unevaluatedItems", "unevaluatedProperties", "$recursiveRef"), 2019),
    **dict.fromkeys(("prefixItems", "$dynamicRef"), 2020),
}
_SINGLE_KEYWORDS = (
    *("not", "if", "then", "else"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
    *("items", "additionalItems", "unevaluatedItems", "contains"),
)
_MAX_TAGS = 3


@dataclass(eq=False, repr=False)
class Node:
    """One subschema, and the nodes of the subschemas that it applies."""

    schema: Any
    draft: int
    keywords: dict[str, Any] = field(default_factory=dict)  # Those of the schema that its draft heeds.
    single: dict[str, "Node"] = field(default_factory=dict)  # By keyword, such as "not" or "items".
    all_of: list["Node"] = field(default_factory=list)  # The targets of references are among these.
    unions: dict[str, list["Node"]] = field(default_factory=dict)  # By keyword: "anyOf" or "oneOf".
    properties: dict[str, "Node"] = field(default_factory=dict)
    pattern_properties: dict[str, "Node"] = field(default_factory=dict)
    dependent_schemas: list["DependentSchema"] = field(default_factory=list)
    dependent_required: list[tuple[str, list[str]]] = field(default_factory=list)
    prefix_items: list["Node"] = field(default_factory=list)
    compound_options: int = 0  # How many members of its `enum` are arrays, objects or fractions.
    is_referenced: bool = False
    _compiled: dict[str, jsonschema_rs.Validator] = field(default_factory=dict)

    def passes(self, keyword: str, value: Any, *companions: str) -> bool:
        """Ask the library about one keyword. `companions` are the keywords that change its meaning."""
        if keyword not in self._compiled:
            fragment = {name: self.keywords[name] for name in (keyword, *companions) if name in self.keywords}
            self._compiled[keyword] = _LIBRARY_CLASSES[self.draft](
                fragment, validate_formats=True, offline=True
            )
        return self._compiled[keyword].is_valid(value)

    def under(self, *keywords: str) -> list["Node"]:
        return [self.single[keyword] for keyword in keywords if keyword in self.single]

    def rules_out(self, value: Any) -> bool:
        """Return whether a property such as {"kind": {"const": "circle"}} shows at once that a value fails."""
        if self._tags and isinstance(value, dict):
            for name, tag in self._tags:
                if name in value and value[name] != tag:
                    return True
        return False

    @cached_property
    def takes_only_integers(self) -> bool:
        """Whether its `type` allows integers, and no other numbers."""
        declared = self.keywords.get("type", [])
        types = [declared] if isinstance(declared, str) else declared
        return "integer" in types and "number" not in types

    @cached_property
    def integer_options(self) -> frozenset[int]:
        """The integers in its `enum` or `const`."""
        options = [*self.keywords.get("enum", ()), self.keywords.get("const")]
        return frozenset(option for option in options if type(option) is int)

    @cached_property
    def _tags(self) -> list[tuple[str, str]]:
        tags = [
            (name, options[0])
            for part in (self, *self.all_of)
            for name, child in part.properties.items()
            if len(options := child.keywords.get("enum", [child.keywords.get("const")])) == 1
            and isinstance(options[0], str)
        ]
        return tags[:_MAX_TAGS]


class DependentSchema(NamedTuple):
    trigger: str  # The schema applies to an object that has this property.
    node: Node
    evaluates: bool  # `unevaluatedProperties` does not see into the older keyword, `dependencies`.


class Graph:
    def __init__(self, schema: Any) -> None:
        self._nodes: dict[int, Node] = {}
        self._unlinked: list[tuple[Node, Any]] = []  # Each comes with the resolver for its references.
        self._has_dynamic_references = False
        self._has_unresolved_references = False
        self.has_several_resources = False
        draft = _draft_of(schema, 2020)
        resolver = META_SCHEMAS.resolver_with_root(_SPECIFICATIONS[draft].create_resource(schema))
        self.root = self._node(schema, draft, resolver)
        while self._unlinked:
            self._link(*self._unlinked.pop())
        self.nodes = list(self._nodes.values())

    @property
    def is_exact(self) -> bool:
        """Whether every reference has one known target. That of a dynamic one can depend on the way to it."""
        is_scoped = self._has_dynamic_references and self.has_several_resources
        return not (is_scoped or self._has_unresolved_references)

    @cached_property
    def may_ask_for_integers(self) -> bool:
        return any(
            node.takes_only_integers
            or node.integer_options
            or node.compound_options
            or isinstance(node.keywords.get("const"), dict | list)
            for node in self.nodes
        )

    def _node(self, schema: Any, draft: int, resolver: Any) -> Node:
        if id(schema) not in self._nodes:
            node = self._nodes[id(schema)] = Node(schema, _draft_of(schema, draft))
            if isinstance(schema, dict):
                self._unlinked.append((node, resolver))
        return self._nodes[id(schema)]

    def _link(self, node: Node, resolver: Any) -> None:
        def child(schema: Any) -> Node:
            if not isinstance(schema, dict) or ("$id" not in schema and "id" not in schema):
                return self._node(schema, node.draft, resolver)
            resource = _SPECIFICATIONS[_draft_of(schema, node.draft)].create_resource(schema)
            self.has_several_resources |= resource.id() is not None
            return self._node(schema, node.draft, resolver.in_subresource(resource))

        keywords = node.keywords = _heeded_keywords(node.schema, node.draft)
        node.compound_options = sum(
            type(option) in (list, dict, float) for option in keywords.get("enum", ())
        )
        node.single = {name: child(keywords[name]) for name in _SINGLE_KEYWORDS if name in keywords}
        node.all_of = [*self._targets(node, resolver), *map(child, keywords.get("allOf", ()))]
        node.unions = {name: [*map(child, keywords[name])] for name in ("anyOf", "oneOf") if name in keywords}
        node.properties = {name: child(item) for name, item in keywords.get("properties", {}).items()}
        node.pattern_properties = {
            pattern: child(item) for pattern, item in keywords.get("patternProperties", {}).items()
        }
        node.prefix_items = [*map(child, keywords.get("prefixItems", ()))]
        for keyword in ("dependencies", "dependentRequired", "dependentSchemas"):
            for name, dependent in keywords.get(keyword, {}).items():
                if isinstance(dependent, list):
                    node.dependent_required.append((name, dependent))
                else:
                    evaluates = keyword == "dependentSchemas"
                    node.dependent_schemas.append(DependentSchema(name, child(dependent), evaluates))

    def _targets(self, node: Node, resolver: Any) -> list[Node]:
        targets = []
        for keyword in ("$ref", "$dynamicRef", "$recursiveRef"):
            if keyword not in node.keywords or (keyword == "$recursiveRef" and node.draft != 2019):
                continue
            reference = node.keywords[keyword]
            self._has_dynamic_references |= keyword != "$ref"
            try:
                resolved = resolver.lookup(reference)
                resource = resolved.resolver.lookup("#").contents  # It may declare another draft.
            except Unresolvable:
                self._has_unresolved_references = True
                continue
            self.has_several_resources |= resource is not self.root.schema
            target = self._node(resolved.contents, _draft_of(resource, node.draft), resolved.resolver)
            target.is_referenced = True
            targets.append(target)
        return targets


def _draft_of(schema: Any, default: int) -> int:
    if not isinstance(schema, dict) or not isinstance(schema.get("$schema"), str):
        return default
    declared = specification_with(schema["$schema"], _SPECIFICATIONS[default])
    return next((draft for draft, known in _SPECIFICATIONS.items() if known is declared), default)


def _heeded_keywords(schema: dict[str, Any], draft: int) -> dict[str, Any]:
    """Return the keywords that count in this draft, with positional items always under `prefixItems`."""
    if draft <= 7 and "$ref" in schema:
        return {"$ref": schema["$ref"]}
    keywords = {name: value for name, value in schema.items() if _FIRST_DRAFTS.get(name, 0) <= draft}
    if isinstance(keywords.get("items"), list):
        keywords["prefixItems"] = keywords.pop("items")
    else:
        keywords.pop("additionalItems", None)
    return keywords
