"""Finds the secret values in a definition's saved tests."""

from typing import Any

from executor.pipeline.secret_inputs import find_secret_inputs
from executor.schemas.masking import Scrubber, has_secrets, mask, with_secret_properties
from executor.schemas.outline import Outline
from registry.definitions import Definition
from registry.models import Tool


def masked_tests(definition: Definition) -> list[dict[str, Any]]:
    """Return the saved tests with each secret argument and result masked, wherever its value appears."""
    if not definition.tests:
        return []
    secret_inputs = find_secret_inputs(definition, _stored_definitions)
    return [_masked_test(test, definition, secret_inputs) for test in definition.tests]


def has_secrets_in_tests(definition: Definition) -> bool:
    return masked_tests(definition) != definition.tests


def _masked_test(test: dict[str, Any], definition: Definition, secret_inputs: set[str]) -> dict[str, Any]:
    secrets: set[str] = set()
    masked = dict(test)
    if "arguments" in test and (secret_inputs or has_secrets(definition.parameters)):
        # A test may send arguments that it expects to be refused, so they cannot count as checked.
        outline = Outline.of(with_secret_properties(definition.parameters, secret_inputs))
        masked["arguments"] = mask(test["arguments"], outline, secrets, checked=False)
    if "result" in test and has_secrets(definition.returns):
        masked["result"] = mask(test["result"], Outline.of(definition.returns), secrets, checked=True)
    return dict(Scrubber(secrets).value(masked))


def _stored_definitions(name: str) -> list[Definition]:
    """Reads the database and not the catalog, so that it also sees what an open transaction has changed."""
    tool = Tool.objects.select_related("published", "latest").filter(name=name).first()
    return [version.definition for version in (tool.shown, tool.canary_version) if version] if tool else []
