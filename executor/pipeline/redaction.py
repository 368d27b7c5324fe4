"""Applies a tool's `redact` policy to what its caller gets. `audit.redacted_values` does so for the record."""

import functools
import threading
from typing import Any

from executor.audit.masking import masked_arguments
from executor.call.request import Call
from executor.call.state import CallState, Privacy, Resolution
from executor.catalog.compiled import CompiledVersion
from executor.catalog.entries import CatalogEntry
from executor.catalog.lookup import Catalog
from executor.core.errors import AccountNeeded, Failure
from executor.redaction.redactor import Redactor, compiled
from executor.redaction.results import redact_failure, redact_result
from executor.redaction.trail import RedactionTrail, ToolRedaction, joined
from executor.sdk.attachments import RichResult
from registry import jsontext
from registry.identity import Identity
from registry.redaction import RedactionPolicy

_extending = threading.Lock()  # The steps of a workflow end on several threads.


def redaction_of(entry: CatalogEntry, identity: Identity) -> ToolRedaction:
    assert entry.redact
    return ToolRedaction(entry.name, entry.redact, entry.redact.exempts(identity))


def redacting_tools_below(catalog: Catalog, version: CompiledVersion) -> list[CatalogEntry]:
    """The tools with a policy that a call to this version can lead to, whoever may call them."""

    def search() -> list[CatalogEntry]:
        return [entry for entry in catalog.reachable_ignoring_access(version) if entry.redact]

    return catalog.remember(("redacting tools", version.digest), search) if version.plan.tools else []


def note_redaction(catalog: Catalog, call: Call, resolution: Resolution, privacy: Privacy) -> None:
    """Notes the tool's own policy, and those of the tools that the call may have meant or may lead to."""
    entry, version = resolution.entry, resolution.version
    trail = call.trail
    if entry and entry.redact:
        privacy.redaction, own_trail = _own_redaction(
            entry.name, entry.redact, entry.redact.exempts(call.identity)
        )
        trail = joined(trail, own_trail) if trail else own_trail
    if resolution.lookalikes or (version and version.plan.tools):
        others = [*resolution.lookalikes, *(redacting_tools_below(catalog, version) if version else ())]
        if tools := frozenset(redaction_of(other, call.identity) for other in others if other.redact):
            trail = joined(trail, RedactionTrail(tools))
    privacy.trail = trail


@functools.lru_cache(maxsize=1024)
def _own_redaction(
    tool: str, policy: RedactionPolicy, is_exempt: bool
) -> tuple[ToolRedaction, RedactionTrail]:
    own = ToolRedaction(tool, policy, is_exempt)
    return own, RedactionTrail(frozenset([own]))


def extend_trail(privacy: Privacy, trail: RedactionTrail | None) -> None:
    if trail:
        with _extending:
            privacy.trail = joined(privacy.trail, trail)


def redact_outcome(state: CallState) -> None:
    """Redacts the result, unless the caller is exempt. Either way, the call's trail learns what stood at the paths."""
    own, outcome, version = state.privacy.redaction, state.outcome, state.resolution.version
    assert own and version
    redactor = Redactor(compiled(own.policy))
    result, attachments = redact_result(
        redactor, outcome.result, outcome.attachments, is_chunks=version.plan.streams
    )
    if redactor.removed:
        _note_values(state.privacy, redactor.removed)
    if own.is_exempt:
        return
    if version.returns_secrets or masked_arguments(state).secrets:
        outcome.unredacted_result = outcome.result
    outcome.result, outcome.result_text, outcome.attachments = result, jsontext.dumps(result), attachments


def note_refused_result(state: CallState, result: Any) -> None:
    """The tool's prints may repeat what stands at the paths of a result that nobody gets."""
    own = state.privacy.redaction
    assert own
    redactor = Redactor(compiled(own.policy._replace(patterns=())))
    redactor.result(result.value if isinstance(result, RichResult) else result)
    _note_values(state.privacy, redactor.removed)


def _note_values(privacy: Privacy, values: set[str]) -> None:
    with _extending:
        assert privacy.trail
        privacy.trail = RedactionTrail(privacy.trail.tools, privacy.trail.values | values)


def caller_redactor(state: CallState) -> Redactor | None:
    """For what the caller is shown besides the result. It is None if they may see everything."""
    own, trail = state.privacy.redaction, state.privacy.trail
    if own is None or own.is_exempt:
        return None
    redactor = Redactor(compiled(own.policy), trail.values if trail else ())
    redactor.look_for_repeats()
    return redactor


def failure_for_caller(state: CallState, failure: Failure) -> Failure:
    """A refusal stays whole. It quotes only what the caller sent, and may hold a link that they need."""
    redactor = caller_redactor(state)
    is_refusal = not (state.effects.started or failure.status == 424)
    if redactor is None or is_refusal or isinstance(failure, AccountNeeded):
        return failure
    state.outcome.unredacted_failure = state.outcome.unredacted_failure or failure
    return redact_failure(redactor, failure)
