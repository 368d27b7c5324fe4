"""A definition made ready to be called."""

from functools import cached_property
from typing import Any

from executor.schemas.aliases import aliases_of
from executor.schemas.masking import has_secrets
from executor.schemas.outline import Outline
from executor.schemas.validator import Validator


class CompiledVersion:
    def __init__(
        self, definition: dict[str, Any], plan: dict[str, Any], digest: str, number: int | None
    ) -> None:
        self.definition = definition
        self.plan = plan
        self.digest = digest
        self.number = number  # None for a definition that has not been saved.
        self.writes = definition["effect"] == "write"
        self.returns_secrets = has_secrets(definition["returns"])
        self.takes_secrets = has_secrets(definition["parameters"])
        self.has_secrets = self.takes_secrets or self.returns_secrets

    @cached_property
    def parameters(self) -> Validator:
        return Validator(self.definition["parameters"])

    @cached_property
    def real_names(self) -> dict[str, str]:
        names = Outline.of(public_parameters(self.definition)).all("properties")
        return {alias: name for name, alias in aliases_of(names).items()}

    @cached_property
    def returns(self) -> Validator | None:
        schema = self.definition["returns"]
        return None if schema is None else Validator(schema)


def public_parameters(definition: dict[str, Any]) -> dict[str, Any]:
    """The schema that callers see: without the arguments that are bound from the context."""
    schema, bound = dict(definition["parameters"]), definition["bind"]
    if bound:
        schema["properties"] = {
            name: item for name, item in schema["properties"].items() if name not in bound
        }
        if "required" in schema:
            schema["required"] = [name for name in schema["required"] if name not in bound]
    return schema
