"""Checks what a tool returned, before anyone sees it."""

from typing import Any

from executor.audit.masking import secrets_in, secrets_in_result
from executor.call.state import CallState, Outcome
from executor.catalog.compiled import CompiledVersion
from executor.core.config import config
from executor.core.errors import Failure, summarize, too_big_a_result
from executor.limits import result_budget
from executor.pipeline.redaction import note_refused_result, redact_outcome
from executor.schemas.messages import explain
from executor.schemas.values import check_json_value
from executor.sdk.attachments import Attachments, detach
from registry import jsontext

MAX_ATTACHMENTS = 100


def accept_result(version: CompiledVersion, result: Any, state: CallState) -> None:
    """Makes the result the call's outcome, if it is within the size limit and fits the `returns` schema."""
    try:
        _accept(version, result, state)
    except Failure:
        if state.privacy.redaction:
            note_refused_result(state, result)
        raise
    if state.privacy.redaction:
        redact_outcome(state)


def _accept(version: CompiledVersion, result: Any, state: CallState) -> None:
    attachments = None
    try:
        text = json_text(result)
    except TypeError:  # It holds files, or is a RichResult.
        result, attachments = detach(result)
        text = json_text(result)
    finally:
        if (
            version.returns_secrets
        ):  # The result may yet be refused, while the tool's prints repeat its secrets.
            state.privacy.secrets |= secrets_in_result(result, version)
    if len(text.encode()) + size_of(attachments) > config.max_result_bytes:
        raise too_big_a_result(config.max_result_bytes)
    if validator := version.returns:
        try:
            problems = validator.problems(result, check_json_value(result))
            hides_values = version.has_secrets or state.privacy.trail is not None
            details = explain(problems, validator.outline, hides_values)
        except Failure as failure:
            details = failure.details or [{"path": "", "message": failure.message}]
        if details:
            message = f"The tool's result does not match its `returns` schema. {summarize(details)}"
            raise Failure("invalid_output", message, details=details, started=True)
    outcome = state.outcome
    outcome.result, outcome.result_text, outcome.attachments = result, text, attachments


def size_of(attachments: Attachments | None) -> int:
    """The bytes that they add to a reply, in which a file is in base64."""
    if attachments is None:
        return 0
    if len(attachments.indexes) > MAX_ATTACHMENTS:
        message = f"A result may hold at most {MAX_ATTACHMENTS} images and files."
        raise Failure("resource_limit", message, started=True)
    return len(json_text(attachments.reply_fields()).encode())


def count_result(state: CallState, budget: result_budget.ResultBudget) -> None:
    """Counts a call's result against its request's total. If it does not fit, a failure takes its place."""
    outcome = state.outcome
    text = jsontext.dumps(outcome.result) if outcome.replay else outcome.result_text
    size = len(text.encode()) + size_of(outcome.attachments)
    if budget.take(size):
        outcome.counted_bytes = size
        return
    # The tool may have printed a secret that only its result identifies.
    state.privacy.secrets.update(secrets_in(state))
    if outcome.cached:
        state.outcome = Outcome(failure=result_budget.not_run())
    else:
        state.outcome = Outcome(failure=result_budget.result_dropped(replayed=bool(outcome.replay)))


def json_text(result: Any) -> str:
    try:
        text = jsontext.dumps(result)
        if not text.isascii():
            text.encode()  # This fails for half of a surrogate pair.
    except (ValueError, RecursionError):
        message = (
            "The result cannot be sent as JSON: it holds NaN, an infinity or half of a surrogate pair, "
            "or is nested too deeply."
        )
        raise Failure("invalid_output", message, started=True) from None
    return text
