"""Finds which inputs of a workflow are secret: those that a step passes to a secret parameter of its tool."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from executor.catalog.compiled import CompiledVersion
from executor.catalog.lookup import Catalog
from executor.kinds import KINDS
from executor.kinds.step_references import references_in
from executor.schemas.masking import has_secrets
from executor.schemas.outline import Outline
from registry import jsontext
from registry.definitions import Definition

_INPUT_REFERENCE = re.compile(r"input[.\[\]]*(?P<name>[^.\[\]]*)")

# This gives the definition of each live version of a tool, and none if there is no such tool.
FindDefinitions = Callable[[str], list[Definition]]


def secret_inputs(catalog: Catalog, version: CompiledVersion) -> set[str]:
    """The names of those parameters. A tool without steps has none."""

    def find_definitions(name: str) -> list[Definition]:
        entry = catalog.entry_ignoring_access(name)
        return [live.definition for live in entry.live_versions] if entry else []

    return catalog.remember(
        ("secret inputs", version.digest), lambda: find_secret_inputs(version.definition, find_definitions)
    )


def find_secret_inputs(definition: Definition, find_definitions: FindDefinitions) -> set[str]:
    """Like `secret_inputs`, for someone who looks up the steps' tools by name in another way."""
    by_tool: dict[str, set[str]] = {}

    def inputs_of(workflow: Definition) -> set[str]:
        names: set[str] = set()
        for step in KINDS[workflow.kind].steps(workflow.spec):
            callees = find_definitions(step.tool)
            if not callees:  # Nobody knows yet which of its parameters are secret.
                names.update(_inputs_in(step.arguments, workflow))
                continue
            if step.tool not in by_tool:
                by_tool[step.tool] = set()  # This ends the search where workflows call each other.
                by_tool[step.tool] = set().union(*map(inputs_of, callees))
            for callee in callees:
                names.update(_inputs_in(_secret_parts(step.arguments, callee, by_tool[step.tool]), workflow))
        return names

    return inputs_of(definition)


def _inputs_in(template: Any, workflow: Definition) -> Iterator[str]:
    """The inputs that the template refers to. A bare {{input}} passes on every one."""
    for path in references_in(template):
        if reference := _INPUT_REFERENCE.match(path):
            name = reference["name"]
            yield from [name] if name else workflow.parameters.get("properties", ())


def _secret_parts(arguments: Any, callee: Definition, callee_inputs: set[str]) -> list[Any]:
    """The parts of a step's arguments that end up in a secret parameter, or in a secret input of a workflow."""
    parts = []
    if callee_inputs:
        # Unless the arguments are an object, one reference stands for all of them.
        is_object = isinstance(arguments, dict)
        parts += [arguments.get(name) for name in callee_inputs] if is_object else [arguments]
    if has_secrets(callee.parameters):
        parts += _parts_at_secrets(arguments, Outline.of(callee.parameters))
    return parts


def _parts_at_secrets(template: Any, outline: Outline) -> Iterator[Any]:
    """Yields each part that stands in a secret's place, or may expand to a value with a secret inside."""
    if outline.secret:
        yield template
    elif isinstance(template, dict | list):
        for step, item in template.items() if isinstance(template, dict) else enumerate(template):
            yield from _parts_at_secrets(item, outline.child(step))
    elif any(map(_may_hold_a_secret, (part.schema for part in outline.parts))):
        yield template


def _may_hold_a_secret(schema: dict[str, Any]) -> bool:
    """A reference further down is not followed, but taken to lead to a secret."""
    below = jsontext.dumps([value for keyword, value in schema.items() if keyword != "$ref"])
    return has_secrets(schema) or '"$ref"' in below or '"$dynamicRef"' in below
