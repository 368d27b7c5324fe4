"""Keeps what a `redact` policy names out of a call's record. No caller is exempt here, since others read it."""

from typing import Any

from executor.call.state import CallState
from executor.redaction.chunks import redact_chunks
from executor.redaction.redactor import Redactor, compiled
from executor.redaction.trail import RedactionTrail


def recorded_result(state: CallState, redactor: Redactor, result: Any, *, is_redacted: bool) -> Any:
    """`is_redacted` says that the tool's own policy has been applied. `redactor` is that of the call's trail."""
    own, trail, version = state.privacy.redaction, state.privacy.trail, state.resolution.version
    assert trail
    is_chunks = bool(version and version.plan.streams) and isinstance(result, list)
    if own and not is_redacted:
        exact = Redactor(compiled(own.policy))
        result = redact_chunks(exact, result) if is_chunks else exact.result(result)
    if state.call.trail is None and trail.tools == {own}:
        return result
    return redactor.related(redact_chunks(redactor, result) if is_chunks else result)


def recorded_exchanges(
    trail: RedactionTrail, redactor: Redactor, exchanges: list[Any], *, failed: bool
) -> list[Any]:
    """The names of an exchange's own fields are left alone, as are those of its request."""
    # An answer need not have the shape of the result, so only a result shows what the paths stand for in it.
    hides_answers = failed and any(each.policy.paths for each in trail.tools)
    recorded = []
    for exchange in exchanges:
        kept = dict(exchange)
        if "request" in kept:
            kept["request"] = {name: redactor.related(part) for name, part in kept["request"].items()}
        if hides_answers and "result" in kept:
            del kept["result"]
            kept.pop("attachments", None)
            kept["omitted"] = "answer"
        if "result" in kept:
            kept["result"] = redactor.related(kept["result"])
        if "attachments" in kept:
            kept["attachments"] = [recorded_summary(redactor, each) for each in kept["attachments"]]
        if "message" in kept:
            kept["message"] = redactor.message(kept["message"])
        recorded.append(kept)
    return recorded


def recorded_summary(redactor: Redactor, summary: dict[str, Any]) -> dict[str, Any]:
    return summary | {"name": redactor.related(summary["name"])}


def has_redacted_arguments(state: CallState) -> bool:
    """Whether the record lacks a part of the arguments, which must then be kept nowhere else for long."""
    trail, arguments = state.privacy.trail, state.arguments.values
    return trail is not None and trail.redactor().related(arguments) != arguments
