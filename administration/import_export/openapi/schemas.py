"""The schemas of an OpenAPI document as a graph of JSON Schemas for requests.

Each is converted when a tool first needs it, and only once. So the work follows the operations that are chosen.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from administration.import_export.openapi.discriminators import Choice, Discriminators, tag_values
from administration.import_export.openapi.keywords import (
    ANNOTATIONS,
    SUBSCHEMAS,
    Translation,
    translate,
    types_of,
)
from administration.import_export.openapi.merging import merged
from administration.import_export.openapi.references import References, UnsupportedOperation, name_in
from executor.schemas.subschemas import map_subschemas
from registry import jsontext

_MAX_ALIAS_CHAIN = 32
# Keywords beside a $ref that say something about this use of it, and leave its target as it is.
_PER_USE = {*ANNOTATIONS, "nullable", "readOnly"}


class _Variant(dict[str, Any]):
    """A schema that a discriminator has chosen, with the values of the property that choose it."""

    def __init__(self, parts: list[Any], name: str | None, tag: str, values: list[Any] | None) -> None:
        super().__init__(allOf=parts)
        self.name = name
        self.tag = tag
        self.values_of_tag = values


@dataclass(eq=False)
class Node:
    """One schema, with its references followed and its allOf merged."""

    schemas: "DocumentSchemas"
    name: str | None
    assertions: dict[str, Any]  # The keywords that hold no schema to be converted.
    written_subschemas: dict[str, Any]
    per_use: dict[str, Any]
    notes: list[str]

    @cached_property
    def subschemas(self) -> dict[str, Any]:
        """The keywords that hold schemas, with a `Use` for each of those."""
        return map_subschemas(self.written_subschemas, self.schemas.use)

    @cached_property
    def uses(self) -> list["Use"]:
        uses: list[Use] = []
        map_subschemas(self.subschemas, uses.append)
        return uses

    @cached_property
    def size(self) -> int:
        """The characters that it takes as JSON, without its annotations and the insides of its subschemas."""
        return len(jsontext.dumps(self.assertions | map_subschemas(self.written_subschemas, lambda _: 0)))

    def may_be(self, kind: str, depth: int = 0) -> bool:
        """Return whether it, or a branch of it, describes an "object" or an "array"."""
        if types := types_of(self.assertions):
            return kind in types
        hints = ("properties", "additionalProperties") if kind == "object" else ("items", "prefixItems")
        if any(hint in self.written_subschemas for hint in hints):
            return True
        return depth < 3 and any(use.node.may_be(kind, depth + 1) for use in self.subschemas.get("anyOf", ()))


@dataclass(eq=False)
class Use:
    """One place where a schema applies. Several can share a node, each with a description of its own."""

    written: Any
    node: Node
    annotations: dict[str, Any] = field(default_factory=dict)
    nullable: bool = False


class DocumentSchemas:
    def __init__(self, references: References) -> None:
        self.references = references
        self._discriminators = Discriminators(references)
        # These are keyed by the id of a schema as it is written. The first keeps each alive, and so its id unique.
        self._translations: dict[int, tuple[Any, Translation]] = {}
        self._uses: dict[int, Use] = {}
        self._nodes: dict[int, Node] = {}
        self._choices: dict[int, list[Choice]] = {}
        self._variants: dict[int, list[_Variant]] = {}
        self._secrecy: dict[int, bool] = {}
        self._read_only: dict[int, bool] = {}

    def use(self, written: Any) -> Use:
        if id(written) not in self._uses:
            target, name = written, None
            per_use: dict[str, Any] = {}
            for _ in range(_MAX_ALIAS_CHAIN):
                keywords, notes = self._translation(target)
                bases = self._bases(target, [])
                is_alias = len(bases) == 1 and keywords.keys() <= {"$ref", "allOf", *_PER_USE} and not notes
                if not is_alias or isinstance(target, _Variant):
                    break
                per_use = {key: value for key, value in keywords.items() if key in _PER_USE} | per_use
                target, name = bases[0], name_in(keywords["$ref"]) if "$ref" in keywords else name
            if id(target) not in self._nodes:
                self._nodes[id(target)] = self._node(target, name)
            node = self._nodes[id(target)]
            per_use = node.per_use | per_use
            annotations = {key: value for key, value in per_use.items() if key in ANNOTATIONS}
            self._uses[id(written)] = Use(written, node, annotations, per_use.get("nullable", False))
        return self._uses[id(written)]

    def holds_secret(self, written: Any) -> bool:
        """Return whether a value of this schema can hold a `writeOnly` part, at any depth."""
        parents: dict[int, int | None] = {id(written): None}
        reached = [written]
        for schema in reached:
            keywords = self._translation(schema).keywords
            if self._secrecy.get(id(schema), keywords.get("writeOnly")):
                step: int | None = id(schema)
                while step is not None:
                    self._secrecy[step], step = True, parents[step]
                return True
            if id(schema) not in self._secrecy and (schema is written or not keywords.get("readOnly")):
                inside = self._bases(schema, []) + [choice.schema for choice in self._choices_of(schema)]
                map_subschemas({key: keywords[key] for key in keywords if key in SUBSCHEMAS}, inside.append)
                for each in inside:
                    if id(each) not in parents:
                        parents[id(each)] = id(schema)
                        reached.append(each)
        self._secrecy |= dict.fromkeys(parents, False)
        return False

    def _translation(self, written: Any) -> Translation:
        if id(written) not in self._translations:
            if isinstance(written, dict):
                translation = translate(written)
            else:
                translation = Translation({"not": {}} if written is False else {}, [])
            self._translations[id(written)] = written, translation
        return self._translations[id(written)][1]

    def _bases(self, written: Any, notes: list[str]) -> list[Any]:
        """Return the target of a schema's $ref, and the parts of its allOf."""
        keywords = self._translation(written).keywords
        bases = list(keywords.get("allOf", ()))
        if "$ref" in keywords:
            try:
                bases.insert(0, self.references.look_up(keywords["$ref"]))
            except UnsupportedOperation as reason:
                notes.append(f"A part of it accepts any value. {reason}")
        return bases

    def _parts(self, written: Any, notes: list[str], seen: set[int] | None = None) -> list[Any]:
        """Return all the schemas that a value must fit to fit this one, each once, with this one last."""
        seen = set() if seen is None else seen
        if id(written) in seen:
            return []
        seen.add(id(written))
        notes += self._translation(written).notes
        return [part for base in self._bases(written, notes) for part in self._parts(base, notes, seen)] + [
            written
        ]

    def _merged_parts(self, written: Any) -> dict[str, Any]:
        return merged([self._translation(part).keywords for part in self._parts(written, [])])

    def _node(self, written: Any, name: str | None) -> Node:
        notes: list[str] = []
        parts = self._parts(written, notes)
        keywords = merged([self._keywords_among(part, parts) for part in parts])
        if isinstance(written, _Variant):
            name = written.name
            if written.values_of_tag:
                keywords["properties"] = keywords.get("properties", {}) | {
                    written.tag: {"enum": written.values_of_tag}
                }
        self._remove_read_only(keywords)
        if any(map(self._names_properties, keywords.get("anyOf", ()))):
            keywords.pop("additionalProperties", None)  # It would refuse the properties of the branches.
        keywords.pop("discriminator", None)
        per_use = {key: keywords.pop(key) for key in list(keywords) if key in _PER_USE}
        subschemas = {
            key: keywords.pop(key)
            for key in list(keywords)
            if key in SUBSCHEMAS and not isinstance(keywords[key], bool)
        }
        return Node(self, name, keywords, subschemas, per_use, notes)

    def _names_properties(self, written: Any) -> bool:
        parts = (self._translation(part).keywords for part in self._parts(written, []))
        return any("properties" in keywords or "anyOf" in keywords for keywords in parts)

    def _remove_read_only(self, keywords: dict[str, Any]) -> None:
        """Only replies have readOnly properties."""
        properties = keywords.get("properties", {})
        if names := {name for name, item in properties.items() if self._is_read_only(item)}:
            keywords["properties"] = {name: item for name, item in properties.items() if name not in names}
            if required := [name for name in keywords.pop("required", ()) if name not in names]:
                keywords["required"] = required
            if "anyOf" in keywords:  # A branch may require them too.
                marks = {"properties": {name: {"readOnly": True} for name in names}}
                keywords["anyOf"] = [
                    {"allOf": [branch, marks]}
                    if not isinstance(branch, _Variant)
                    and names & {*self._merged_parts(branch).get("required", ())}
                    else branch
                    for branch in keywords["anyOf"]
                ]

    def _is_read_only(self, written: Any) -> bool:
        if id(written) not in self._read_only:
            flags = [self._translation(part).keywords.get("readOnly") for part in self._parts(written, [])]
            self._read_only[id(written)] = next((flag for flag in reversed(flags) if flag is not None), False)
        return self._read_only[id(written)]

    def _keywords_among(self, part: Any, parts: list[Any]) -> dict[str, Any]:
        """Return a part's keywords, with its discriminator as an anyOf, unless the other parts have chosen."""
        keywords = self._translation(part).keywords
        if "anyOf" not in keywords and "discriminator" not in keywords:
            return keywords
        others = {id(other) for other in parts if other is not part}
        if "discriminator" not in keywords:
            targets = [base for branch in keywords["anyOf"] for base in self._alias_target(branch)]
            is_chosen = any(id(target) in others or target is part for target in targets)
            return _without(keywords, "anyOf") if is_chosen else keywords
        tag = keywords["discriminator"]["propertyName"]
        # A subtype inherits from the very schema that lists it, which must not send it back to the choice.
        if any(id(choice.schema) in others for choice in self._choices_of(part)):
            return _without(keywords, "anyOf")
        if "anyOf" in keywords:
            return keywords | {"anyOf": self._variants_of(part, tag)}
        is_chosen = any(isinstance(other, _Variant) and other.tag == tag for other in parts)
        if is_chosen or len(self._choices_of(part)) == 1:
            return keywords
        return _without(keywords, "properties", "required") | {"anyOf": self._variants_of(part, tag)}

    def _alias_target(self, written: Any) -> list[Any]:
        return self._bases(written, []) if self._translation(written).keywords.keys() == {"$ref"} else []

    def _choices_of(self, owner: Any) -> list[Choice]:
        keywords = self._translation(owner).keywords
        if "discriminator" in keywords and id(owner) not in self._choices:
            self._choices[id(owner)] = self._discriminators.choices(owner, keywords)
        return self._choices.get(id(owner), [])

    def _variants_of(self, owner: Any, tag: str) -> list[_Variant]:
        def tag_of(schema: Any) -> dict[str, Any]:
            return self._merged_parts(self._merged_parts(schema).get("properties", {}).get(tag))

        if id(owner) not in self._variants:
            choices = self._choices_of(owner)
            inherited = [] if "anyOf" in self._translation(owner).keywords else [owner]
            self._variants[id(owner)] = [
                _Variant([*inherited, choice.schema], choice.name, tag, values)
                for choice, values in zip(choices, tag_values(choices, tag_of), strict=True)
                if values != [] or choice.schema is not owner  # A base that no value stands for is abstract.
            ]
        return self._variants[id(owner)]


def _without(keywords: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: value for name, value in keywords.items() if name not in names}
