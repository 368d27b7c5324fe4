"""For a dry run, evaluates the rules of the workflow steps whose arguments are known beforehand."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from executor.call.state import CallState, Resolution
from executor.catalog.lookup import Catalog
from executor.core.errors import Failure, StoppedByRule
from executor.guards import rules
from executor.kinds import KINDS
from executor.kinds.step_graph import Step, tools_listed_before
from executor.kinds.step_references import STEP_PATH, Expander, references_in
from executor.pipeline.arguments import prepare_arguments


def enforce_for_steps(catalog: Catalog, state: CallState) -> None:
    """Raises a step's denial, and adds the rules that would ask for approval to those that the caller is shown."""
    asking = list(_asking_rules(catalog, state))
    state.admission.shown_rules = [*state.admission.shown_rules, *asking]


def _asking_rules(catalog: Catalog, parent: CallState) -> Iterator[dict[str, Any]]:
    version = parent.resolution.version
    assert version
    steps = KINDS[version.definition.kind].steps(version.definition.spec)
    listed_before = tools_listed_before(steps)
    for step in steps:
        if state := _prepared(catalog, parent, step, listed_before[step.id]):
            assert state.resolution.version
            try:
                rules.enforce(catalog, state, state.resolution.version)
                yield from (rule | {"tool": step.tool} for rule in state.admission.shown_rules)
                yield from _asking_rules(catalog, state)
            except StoppedByRule as denial:
                raise denial.passed_on(
                    f"The step {step.id} ({step.tool}) would fail: {denial.message}"
                ) from None


def _prepared(catalog: Catalog, parent: CallState, step: Step, listed_before: list[str]) -> CallState | None:
    """Returns None if the step's arguments come from a result, or would not get as far as the rules."""
    outer, version = parent.call, parent.resolution.version
    assert version
    assert parent.arguments.values is not None
    entry = catalog.entry(outer.identity.for_nested_calls, step.tool)
    if entry is None or any(STEP_PATH.fullmatch(path) for path in references_in(step.arguments)):
        return None
    entry = entry.for_audience(outer.audience)
    inputs = version.parameters.outline.argument_defaults | parent.arguments.values
    try:
        call = dataclasses.replace(
            outer,
            tool=step.tool,
            arguments=Expander({"input": inputs}).expand(step.arguments),
            listed_before=[*outer.listed_before, *listed_before],
            takes_aliases=False,
        )
        state = CallState(call, resolution=Resolution(entry, entry.version))
        prepare_arguments(call, parent.request_id, entry.version, state.arguments)
    except Failure:
        return None
    return state
