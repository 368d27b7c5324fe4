"""Finds which inputs of a workflow are secret: those that a step passes to a secret parameter of its tool."""

import re
from typing import Any

from executor.catalog.compiled import CompiledVersion
from executor.catalog.lookup import Catalog
from executor.kinds import KINDS
from executor.kinds.step_references import references_in
from executor.schemas.masking import mask

_INPUT_REFERENCE = re.compile(r"input(?:\.(?P<name>[^.\[]+)|$)")


def secret_inputs(catalog: Catalog, version: CompiledVersion) -> set[str]:
    """The names of those parameters. A tool without steps has none."""
    return catalog.remember(("secret inputs", version.digest), lambda: _find(catalog, version, {}))


def _find(catalog: Catalog, version: CompiledVersion, visited: dict[str, set[str]]) -> set[str]:
    """`visited` holds the answers so far by digest, which ends the search where workflows call each other."""
    if version.digest in visited:
        return visited[version.digest]
    names = visited[version.digest] = set()
    definition = version.definition
    for step in KINDS[definition.kind].steps(definition.spec):
        entry = catalog.entry_ignoring_access(step.tool)
        if entry is None:
            continue
        secret_parts = _secret_parts(
            step.arguments or {}, entry.version, _find(catalog, entry.version, visited)
        )
        for path in references_in(secret_parts):
            if reference := _INPUT_REFERENCE.match(path):
                # A bare {{input}} passes on every input.
                name = reference["name"]
                names.update([name] if name else definition.parameters.get("properties", ()))
    return names


def _secret_parts(arguments: Any, callee: CompiledVersion, callee_inputs: set[str]) -> list[Any]:
    """The parts of a step's arguments that end up in a secret parameter, or in a secret input of a workflow."""
    if not isinstance(arguments, dict):  # One reference stands for all the arguments.
        return [arguments] if callee_inputs or callee.takes_secrets else []
    in_secret_parameters: set[str] = set()
    mask(arguments, callee.parameters.outline, in_secret_parameters, checked=True)
    return [*in_secret_parameters, *(arguments.get(name) for name in callee_inputs)]
