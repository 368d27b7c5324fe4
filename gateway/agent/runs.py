"""Runs the agent for one request. An idempotency key covers the run as a whole."""

from collections.abc import Callable
from typing import Any, NamedTuple

from executor.audit import leases
from executor.call.ids import new_id
from executor.call.request import Call
from executor.catalog.lookup import current_catalog
from executor.connections.kinds.llm import ModelConnection
from executor.guards import idempotency
from executor.pipeline.stored_replies import redact_stored
from executor.redaction.trail import for_storage
from executor.telemetry.tracing import Span
from gateway.agent.loop import Run


class AgentReply(NamedTuple):
    document: dict[str, Any]
    status: int
    replayed: bool  # An earlier request with the same idempotency key produced it.


def run_agent(
    template: Call,
    connection: ModelConnection,
    body: dict[str, Any],
    report: Callable[[Any], None] | None = None,
) -> AgentReply:
    """`template` holds what the calls have in common, and `report` is given each call as it ends."""
    run_id = new_id()
    key = template.idempotency_key
    template.idempotency_key = None  # The calls within the run do not use the key.
    request_identity = body, template.user_id, template.session_id
    if key and (stored := idempotency.claim(template.identity, key, run_id, *request_identity)):
        reply = redact_stored(current_catalog(), template.identity, stored.document)
        return AgentReply(
            reply.document, reply.withheld.status if reply.withheld else stored.status, replayed=True
        )
    try:
        template.session_id = template.session_id or run_id
        try:
            run = Run(template, connection, body.get("input"), report, body.get("mode"))
        except Exception:
            idempotency.release(run_id)
            raise
        with Span("invoke_agent", template.trace, "SERVER") as span:
            template.trace = span.trace
            document, failure = run.finish(int(body.get("max_turns", 10)), body.get("tool_choice", "auto"))
            span.set_attributes(
                {"gen_ai.operation.name": "invoke_agent", "toolcrib.caller": template.identity.name}
            )
            if failure:
                span.fail(failure.code)
        status = failure.status if failure else 200
        # A run that changed nothing and did not get to answer may be tried again with the same key.
        if key and not run.runner.took_effect and (failure or not run.turns):
            idempotency.release(run_id)
        elif key:
            idempotency.settle(run_id, idempotency.Stored(for_storage(document, template.trail), status, []))
        return AgentReply(document, status, replayed=False)
    finally:
        leases.release(run_id)
