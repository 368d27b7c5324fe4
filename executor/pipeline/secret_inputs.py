"""A workflow's input is a secret if a step hands it to a parameter that is one."""

import re

from executor.catalog.compiled import CompiledVersion
from executor.catalog.lookup import Catalog
from executor.kinds.step_references import references_in
from executor.schemas.masking import mask


def secret_inputs(catalog: Catalog, workflow: CompiledVersion) -> set[str]:
    return catalog.remember(("secret inputs", workflow.digest), lambda: _find(catalog, workflow, {}))


def _find(catalog: Catalog, workflow: CompiledVersion, known: dict[str, set[str]]) -> set[str]:
    if workflow.digest in known:
        return known[workflow.digest]
    names = known[workflow.digest] = set()
    for step in workflow.definition.spec["steps"]:
        entry, template, templates = catalog.hidden(step["tool"]), step.get("arguments") or {}, set[str]()
        if entry is None:
            continue
        inner = _find(catalog, entry.version, known) if entry.version.definition.kind == "workflow" else set()
        if isinstance(template, dict):
            mask(template, entry.version.parameters.outline, templates, checked=True)
        elif inner or entry.version.takes_secrets:
            templates.add(template)
        passed_on = [template.get(name) for name in inner] if isinstance(template, dict) else []
        for path in references_in([*templates, *passed_on]):
            if found := re.match(r"input(?:\.([^.\[]+)|$)", path):
                names.update([found[1]] if found[1] else workflow.definition.parameters.get("properties", ()))
    return names
