"""The end of every call: its record, what it gives back, and what the operators learn of it."""

import contextlib
import logging
import time

from django.db import Error as DatabaseError

from executor.audit import canary_counts, leases, overloads, records
from executor.call.state import CallState
from executor.core.errors import CODES, Failure, database_unavailable
from executor.guards import approvals, idempotency, quotas
from executor.limits.concurrency import Overloaded
from executor.redaction.trail import for_storage
from executor.telemetry import logs, metrics
from executor.telemetry.lost_records import note_lost_record
from executor.telemetry.tracing import Span

logger = logging.getLogger(__name__)


def stop_clock(state: CallState) -> None:
    state.outcome.duration_ms = round((time.monotonic() - state.started_monotonic) * 1000, 2)


def finalize(state: CallState, span: Span) -> None:
    if isinstance(state.outcome.failure, Overloaded):
        overloads.count_call(state.call.identity)
    try:
        _write_record(state)
        _settle_admission(state)
    finally:
        leases.release(state.call_id)
    if side := state.resolution.canary_side:
        canary_counts.count_call(state, side)
    _report_to_telemetry(state, span)


def _write_record(state: CallState) -> None:
    """A call that cannot be recorded fails, so that no caller ever has a result that the log lacks."""
    try:
        records.record(state)
    except (DatabaseError, Failure) as error:
        note_lost_record()
        logger.error("Call %s could not be recorded: %s", state.call_id, error)
        if not state.call.is_long:  # The caller of a long call gets no reply until the record has ended.
            _withhold_result(state)
        # The first record may have been committed after all, and the log must show what the caller is told.
        with contextlib.suppress(DatabaseError, Failure):
            records.record_later(state)


def _withhold_result(state: CallState) -> None:
    state.outcome.replay = None
    if state.effects.may_have_written:
        message = "The tool ran, but its outcome could not be recorded. The action may have happened."
        state.outcome.failure = Failure("outcome_unknown", message, fault="system", started=True)
    else:
        state.outcome.failure = database_unavailable()


def _settle_admission(state: CallState) -> None:
    """A call that had no effect gives back its quota, its approval and its idempotency key."""
    admission, effects, failure = state.admission, state.effects, state.outcome.failure
    if not (admission.quota or admission.grant or admission.claimed_key):
        return
    was_served = effects.took_effect or state.outcome.cached
    try:
        if admission.quota and admission.quota.admitted and not effects.took_effect:
            admission.quota = quotas.give_back(admission.quota)
        if admission.grant and not was_served:
            approvals.give_back(admission.grant.approval_id, state.call_id)
        if admission.claimed_key:
            is_safe_to_repeat = failure and failure.retry and not effects.may_have_written
            if was_served and not is_safe_to_repeat:
                attachments = None if failure else state.outcome.attachments
                layout = attachments.layout() if attachments else None
                document = for_storage(state.document(), state.privacy.trail)
                reply = idempotency.Stored(document, state.status, list(state.privacy.secrets), layout)
                idempotency.settle(state.call_id, reply)
            else:
                idempotency.release(state.call_id)
    except DatabaseError as error:  # Whatever was not given back stays taken, which is the safe side.
        logger.error("Call %s could not be settled: %s", state.call_id, error)


def _report_to_telemetry(state: CallState, span: Span) -> None:
    call, outcome, code = state.call, state.outcome, state.outcome_code
    fields = {
        "request_id": state.request_id,
        "call_id": state.call_id,
        "door": call.door,
        "tool": state.tool,
        "version": state.resolution.version_number,
        "caller": call.identity.name,
        "user": call.user_id,
        "outcome": code,
        "cached": outcome.cached,
        "duration_ms": outcome.duration_ms,
    }
    if span.otel_span:
        span.set_attributes({f"toolcrib.{name}": value for name, value in fields.items()})
        span.set_attributes({"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": state.tool})
        if outcome.failure:
            span.fail(outcome.failure.code)
    if span.trace:
        fields["trace_id"] = span.trace["traceparent"].split("-")[1]
    logs.log_call(fields)

    # Each label makes a new series, so neither a caller's unknown name nor a tool's own code becomes one.
    tool_label = call.tool if state.resolution.entry else None
    is_tools_own_code = outcome.failure and not outcome.replay and code not in CODES
    outcome_label = "tool_error" if is_tools_own_code else code
    metrics.count_call(tool_label, call.door, outcome_label, outcome.duration_ms / 1000)
