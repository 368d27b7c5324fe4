"""Checks what a tool returned, before anyone sees it."""

from typing import Any

from executor.audit.redaction import secrets_in
from executor.call.state import CallState, Outcome
from executor.catalog.compiled import CompiledVersion
from executor.core.config import config
from executor.core.errors import Failure, summarize, too_big_a_result
from executor.limits import result_budget
from executor.schemas.messages import explain
from executor.schemas.values import check_json_value
from registry import jsontext


def check_result(version: CompiledVersion, result: Any) -> str:
    """Returns the result as JSON text, if it is within the size limit and fits the `returns` schema."""
    text = json_text(result)
    if len(text.encode()) > config.max_result_bytes:
        raise too_big_a_result(config.max_result_bytes)
    if validator := version.returns:
        try:
            problems = validator.problems(result, check_json_value(result))
            details = explain(problems, validator.outline, version.has_secrets)
        except Failure as failure:
            details = failure.details or [{"path": "", "message": failure.message}]
        if details:
            message = f"The tool's result does not match its `returns` schema. {summarize(details)}"
            raise Failure("invalid_output", message, details=details, started=True)
    return text


def count_result(state: CallState, budget: result_budget.ResultBudget) -> None:
    """Counts a call's result against its request's total. If it does not fit, a failure takes its place."""
    outcome = state.outcome
    text = jsontext.dumps(outcome.result) if outcome.replay else outcome.result_text
    size = len(text.encode())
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
            "The result cannot be sent as JSON: it holds half of a surrogate pair, or is nested too deeply."
        )
        raise Failure("invalid_output", message, started=True) from None
    return text
