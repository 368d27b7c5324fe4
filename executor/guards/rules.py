"""Refuses a call that a rule of its tool's policy denies, and notes the rules that want it approved."""

from datetime import UTC, datetime

from executor.call.state import CallState
from executor.catalog.compiled import CompiledVersion
from executor.catalog.lookup import Catalog
from executor.core.errors import Failure
from executor.rules.decisions import Facts, decide


def enforce(catalog: Catalog, state: CallState, version: CompiledVersion) -> None:
    call, entry = state.call, state.resolution.entry
    if entry is None or not entry.rules:
        return
    assert state.arguments.values is not None
    facts = Facts(
        state.arguments.values,
        version.parameters.outline,
        {},
        call.identity.name,
        call.identity.roles,
        call.user_id,
        datetime.now(UTC),
        list,
    )
    if decision := decide(entry.rules, facts):
        raise Failure("denied_by_rule", decision.rules[0].message or "A rule denies this call.")
