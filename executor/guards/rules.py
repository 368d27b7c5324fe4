"""Refuses a call that a rule of its tool's policy denies, and notes the rules that want it approved."""

import functools
from typing import Any

from executor.call.state import CallState
from executor.catalog.compiled import CompiledVersion
from executor.catalog.entries import CatalogEntry
from executor.catalog.lookup import Catalog
from executor.core.errors import StoppedByRule
from executor.guards import recent_tags
from executor.rules.conditions import InvalidCondition
from executor.rules.decisions import Decision, decide
from executor.rules.facts import Facts
from executor.rules.rule import Rule
from executor.rules.schema_checks import SchemaCheck
from registry.identity import TOOL_PERMISSIONS
from registry.models.audit import without_conditions


def enforce(catalog: Catalog, state: CallState, version: CompiledVersion) -> None:
    """If this returns, `state.admission.rules` holds the rules that ask for an approval."""
    call, entry = state.call, state.resolution.entry
    state.admission.rules = []
    if entry is None or not entry.rules:
        return
    assert state.arguments.values is not None
    facts = Facts(
        arguments=state.arguments.values,
        outline=version.parameters.outline,
        code_defaults=version.plan.defaults,
        caller=call.identity.name,
        roles=call.identity.roles,
        user_id=call.user_id,
        load_recent_tags=lambda: recent_tags.seen_by(catalog, call),
    )
    decision = misfit(entry, version) or decide(entry.rules, facts)
    if decision is None:
        return
    state.admission.rules = decision.documents()
    state.admission.shown_rules = _as_shown(state, entry)
    if decision.refuses:
        extra = {"rules": state.admission.shown_rules}
        raise StoppedByRule("denied_by_rule", refusal_message(call.tool, decision), extra=extra)


def misfit(entry: CatalogEntry, version: CompiledVersion) -> Decision | None:
    """A pinned version may have an argument under another name, which `has()` would take for a missing one."""
    return None if version is entry.version else _misfit(entry.rules, version)


@functools.lru_cache(maxsize=256)
def _misfit(rules: tuple[Rule, ...], version: CompiledVersion) -> Decision | None:
    for rule in rules:
        try:
            check = SchemaCheck(rule.condition, version.parameters.outline, version.plan.defaults)
        except InvalidCondition:
            continue  # Evaluating it refuses the call.
        if check.unknown_arguments:
            return Decision((rule,), f"this version of the tool has no {check.unknown_arguments[0]}")
    return None


def refusal_message(tool: str, decision: Decision) -> str:
    [rule] = decision.rules
    if decision.problem:
        return (
            f"This call was refused. Rule {rule.number} of {tool} could not be evaluated, "
            f"because {decision.problem}."
        )
    return rule.message or f"Rule {rule.number} of {tool} denies this call. Do not repeat it."


def _as_shown(state: CallState, entry: CatalogEntry) -> list[dict[str, Any]]:
    """A condition would tell a model how to get around it, and may name other customers."""
    call = state.call
    may_read = call.dry_run and any(call.identity.may(each, entry.rules_owner) for each in TOOL_PERMISSIONS)
    return state.admission.rules if may_read else without_conditions(state.admission.rules)
