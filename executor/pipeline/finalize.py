"""The end of every call: its record, what it gives back, and what the operators learn of it."""

import logging
import time

from django.db import Error as DatabaseError

from executor.audit import leases, records
from executor.call.state import CallState
from executor.core.errors import CODES, Failure, database_unavailable
from executor.guards import approvals, idempotency, quotas
from executor.telemetry import logs, metrics
from executor.telemetry.lost_records import note_lost_record
from executor.telemetry.tracing import Span

logger = logging.getLogger(__name__)


def stop_the_clock(reply: CallState) -> None:
    reply.duration_ms = round((time.monotonic() - reply.began) * 1000, 2)


def conclude(reply: CallState, span: Span) -> None:
    try:
        _record(reply)
        if reply.claimed_key or reply.approval_id or reply.quota:
            _settle(reply)
    finally:
        leases.release(reply.call_id)
    _report(reply, span)


def _record(reply: CallState) -> None:
    try:
        records.record(reply)
    except (DatabaseError, Failure) as error:
        note_lost_record()
        reply.replay = None
        logger.error("Call %s could not be recorded: %s", reply.call_id, error)
        if reply.has_acted or (reply.ran and reply.version and reply.version.writes):
            message = "The tool ran, but its outcome could not be recorded. The action may have happened."
            reply.failure = Failure("outcome_unknown", message, fault="system", started=True)
        else:
            reply.failure = database_unavailable()


def _settle(reply: CallState) -> None:
    """A call that did nothing gives back what it took."""
    failure, spent = reply.failure, reply.took_effect or reply.cached
    try:
        if reply.quota and reply.quota.admitted and not reply.took_effect:
            reply.quota = quotas.give_back(reply.quota)
        if reply.covered is not None and not spent:
            approvals.give_back(reply)
        if reply.claimed_key:
            harmless = (
                failure
                and failure.retry
                and not (reply.has_acted or (reply.version and reply.version.writes))
            )
            if spent and not harmless:
                stored = idempotency.Stored(reply.document(), reply.status, list(reply.secrets))
                idempotency.settle(reply.call_id, stored)
            else:
                idempotency.release(reply.call_id)
    except DatabaseError as error:  # They stay taken, which is the safe side.
        logger.error("Call %s could not be settled: %s", reply.call_id, error)


def _report(reply: CallState, span: Span) -> None:
    call, outcome = reply.call, reply.outcome
    fields = {
        "request_id": reply.request_id,
        "call_id": reply.call_id,
        "door": call.door,
        "tool": reply.tool,
        "version": reply.version and reply.version.number,
        "caller": call.identity.name,
        "user": call.user_id,
        "outcome": outcome,
        "cached": reply.cached,
        "duration_ms": reply.duration_ms,
    }
    if span.otel_span:
        span.set_attributes({f"toolcrib.{name}": value for name, value in fields.items()})
        span.set_attributes({"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": reply.tool})
        if reply.failure:
            span.fail(reply.failure.code)
    if span.trace:
        fields["trace_id"] = span.trace["traceparent"][3:35]
    logs.log_call(fields)
    # Neither callers nor tools may invent a label.
    is_own_code = reply.failure and not reply.replay and outcome not in CODES
    tool = call.tool if reply.entry else None
    metrics.count_call(tool, call.door, "tool_error" if is_own_code else outcome, reply.duration_ms / 1000)
