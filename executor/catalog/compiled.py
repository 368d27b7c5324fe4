"""A version of a tool, with the validators that its calls need."""

from functools import cached_property

from executor.schemas.aliases import aliases_of
from executor.schemas.masking import has_secrets
from executor.schemas.outline import Outline
from executor.schemas.validator import Validator
from registry.definitions import Definition, Plan


class CompiledVersion:
    def __init__(self, definition: Definition, plan: Plan, digest: str, number: int | None) -> None:
        self.definition = definition
        self.plan = plan
        self.digest = digest
        self.number = number  # This is None for a definition that has not been saved.
        self.writes = definition.writes
        self.takes_secrets = has_secrets(definition.parameters)
        self.returns_secrets = has_secrets(definition.returns)
        self.has_secrets = self.takes_secrets or self.returns_secrets

    @cached_property
    def parameters(self) -> Validator:
        return Validator(self.definition.parameters)

    @cached_property
    def returns(self) -> Validator | None:
        schema = self.definition.returns
        return None if schema is None else Validator(schema)

    @cached_property
    def names_by_alias(self) -> dict[str, str]:
        """The real name of each parameter that a model may send under another."""
        names = Outline.of(self.definition.public_parameters).all("properties")
        return {alias: name for name, alias in aliases_of(names).items()} | self.plan.aliases

    def aliases_for(self, is_from_model: bool) -> dict[str, str]:
        """The other names that a call may use. Those that the tool's code declares hold for every caller."""
        return self.names_by_alias if is_from_model else self.plan.aliases
