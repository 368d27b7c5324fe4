"""A run as a whole, which an idempotency key covers."""

from collections.abc import Callable
from typing import Any

from executor.audit import leases
from executor.call.ids import new_id
from executor.call.request import Call
from executor.connections.kinds.llm import ModelConnection
from executor.guards import idempotency
from executor.telemetry.tracing import Span
from gateway.agent.loop import Run


def run_agent(
    template: Call,
    connection: ModelConnection,
    body: dict[str, Any],
    report: Callable[[Any], None] | None = None,
) -> tuple[dict[str, Any], int, bool]:
    """The reply, its status, and whether it is a stored one."""
    run_id, key, template.idempotency_key = new_id(), template.idempotency_key, None
    meaning = body, template.user_id, template.session_id
    if key and (stored := idempotency.claim(template.identity, key, run_id, *meaning)):
        return stored.document, stored.status, True
    try:
        template.session_id = template.session_id or run_id
        try:
            run = Run(template, connection, body.get("input"), report)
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
        if key and not run.took_effect and (failure or not run.turns):
            idempotency.release(run_id)
        elif key:
            idempotency.settle(run_id, idempotency.Stored(document, status, []))
        return document, status, False
    finally:
        leases.release(run_id)
