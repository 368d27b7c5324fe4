"""Works out which schemas a discriminator chooses between, and which of its values stand for each."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

from administration.import_export.openapi.references import References, UnsupportedOperation, name_in

_VALUE_EXTENSIONS = ("x-discriminator-value", "x-ms-discriminator-value")


class Choice(NamedTuple):
    """One of the schemas that a discriminator can choose."""

    schema: Any
    name: str | None  # A schema that is written in place has none.
    mapped_values: list[str]


class Discriminators:
    def __init__(self, references: References) -> None:
        self.references = references
        components = references.document.get("components")
        schemas = components.get("schemas") if isinstance(components, dict) else None
        schemas = schemas or references.document.get("definitions")
        self.named_schemas: dict[str, Any] = schemas if isinstance(schemas, dict) else {}

    def choices(self, owner: dict[str, Any], keywords: dict[str, Any]) -> list[Choice]:
        """Return the owner's branches, or else itself and what inherits from it, and whatever it maps to."""
        choices: dict[int, Choice] = {}

        def add(schema: Any, name: str | None) -> Choice:
            return choices.setdefault(id(schema), Choice(schema, name, []))

        for branch in keywords.get("anyOf", ()):
            target = self._target(branch.get("$ref")) if isinstance(branch, dict) else None
            add(*((branch, None) if target is None else (target, name_in(branch["$ref"]))))
        if not choices:
            for schema in self._family(owner):
                add(schema, self._names.get(id(schema)))
        mapping = keywords["discriminator"].get("mapping")
        is_mapping_whole = True
        for value, reference in mapping.items() if isinstance(mapping, dict) else ():
            target = self.named_schemas.get(str(reference)) or self._target(reference)
            if target is None:
                is_mapping_whole = False
            else:
                add(target, name_in(str(reference))).mapped_values.append(value)
        # A broken entry may have been meant for any schema without one, so their names cannot be relied on.
        return [
            choice if is_mapping_whole or choice.mapped_values else choice._replace(name=None)
            for choice in choices.values()
        ]

    def _target(self, reference: Any) -> dict[str, Any] | None:
        try:
            target = self.references.look_up(reference) if isinstance(reference, str) else None
        except UnsupportedOperation:
            return None
        return target if isinstance(target, dict) else None

    def _family(self, ancestor: dict[str, Any]) -> list[dict[str, Any]]:
        family = [ancestor]
        seen = {id(ancestor)}
        for member in family:
            family += [child for child in self._children.get(id(member), ()) if id(child) not in seen]
            seen.update(map(id, self._children.get(id(member), ())))
        return family

    @cached_property
    def _names(self) -> dict[int, str]:
        return {id(schema): name for name, schema in self.named_schemas.items()}

    @cached_property
    def _children(self) -> dict[int, list[dict[str, Any]]]:
        children: dict[int, list[dict[str, Any]]] = {}
        for schema in self.named_schemas.values():
            parts = schema.get("allOf") if isinstance(schema, dict) else None
            for part in parts if isinstance(parts, list) else ():
                if isinstance(part, dict) and (parent := self._target(part.get("$ref"))):
                    children.setdefault(id(parent), []).append(schema)
        return children


def tag_values(choices: list[Choice], tag_of: Callable[[Any], dict[str, Any]]) -> list[list[Any] | None]:
    """Return the values that stand for each choice, or None where the document does not say.

    `tag_of` returns the keywords that a schema gives to the discriminating property.
    """
    stated = [_stated_values(choice) for choice in choices]
    claimed: set[str | None] = {value for values in stated for value in values}
    claimed |= {choice.name for choice, values in zip(choices, stated, strict=True) if not values}
    found: list[list[Any] | None] = []
    for choice, values in zip(choices, stated, strict=True):
        tag = tag_of(choice.schema)
        options = [tag["const"]] if "const" in tag else tag.get("enum", [])
        if tag.get("type") in ("integer", "number", "boolean"):
            found.append(None)
        elif values:
            found.append(
                values if not options or any(value in options for value in values) else values + options
            )
        elif choice.name is None or any(key in choice.schema for key in ("oneOf", "anyOf")):
            found.append(None)
        elif options and choice.name not in options:
            found.append([each for each in options if not isinstance(each, str) or each not in claimed])
        else:
            default = tag.get("default")
            is_own_default = isinstance(default, str) and default not in claimed
            found.append([default, choice.name] if is_own_default else [choice.name])
    return found


def _stated_values(choice: Choice) -> list[str]:
    if choice.mapped_values or not isinstance(choice.schema, dict):
        return choice.mapped_values
    return [str(choice.schema[name]) for name in _VALUE_EXTENSIONS if name in choice.schema]
