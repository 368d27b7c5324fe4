"""Many calls in one request. Each is authorized, limited and recorded by itself."""

import contextlib
import dataclasses
import itertools
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from executor.audit import records
from executor.call.state import Call, CallState
from executor.catalog.lookup import Catalog, current_catalog
from executor.core.errors import Failure, invalid_input
from executor.guards import idempotency
from executor.kinds.step_graph import (
    MAX_PARALLEL_STEPS,
    Step,
    StepOutcome,
    parse_steps,
    refuse_too_many,
    run_steps,
    step_mistakes,
)
from executor.pipeline.stages import invoke
from executor.schemas.repair import parse_arguments
from executor.telemetry.tracing import Span
from registry.identity import Identity


def run_batch(
    template: Call, listed: list[dict[str, Any]], *, sequential: bool, stop: bool
) -> list[dict[str, Any]]:
    for entry in listed:  # JSON text is parsed first, so that no result can change its structure.
        if isinstance(entry.get("arguments"), str) and "{{" in entry["arguments"]:
            with contextlib.suppress(Failure):
                entry["arguments"] = parse_arguments(entry["arguments"], False, [])
    refuse_too_many(listed)
    steps = parse_steps(listed)
    if mistakes := step_mistakes(steps, "calls", sequential=sequential, has_input=False):
        raise invalid_input(mistakes)
    replies: dict[str, CallState] = {}
    positions, secrets = {step.id: index for index, step in enumerate(steps)}, set[str]()

    def perform(step: Step, arguments: Any, refusal: Failure | None) -> StepOutcome:
        call = dataclasses.replace(template, tool=step.tool, arguments=arguments, refusal=refusal)
        call.secrets = secrets if step.waits_for else None
        reply = replies[step.id] = _make(call, positions[step.id], replies.values() if sequential else ())
        secrets.update(records.secrets_in(reply))
        return StepOutcome(reply.failure is None, reply.result)

    with Span("batch", template.trace, "SERVER") as span:
        template.trace = span.trace
        run_steps(steps, perform, {}, sequential=sequential, stop_on_failure=stop)
    return [{"id": step.id} | replies[step.id].document() for step in steps]


def _make(call: Call, position: int, earlier: Iterable[CallState]) -> CallState:
    if call.idempotency_key:
        call.idempotency_key = call.idempotency_key[0], position
        # A request that was sent again must not overtake the first.
        if any(reply.failure and reply.failure.code == "in_progress" for reply in earlier):
            call.refusal = idempotency.in_progress()
    return invoke(current_catalog(), call)


def may_write(catalog: Catalog, identity: Identity, name: str) -> bool:
    entry = catalog.entry(identity, name)
    involved = [entry, *catalog.reachable(identity, entry.version).values()] if entry else []
    return any(each.version.writes for each in involved)


def run_turn(calls: list[Call]) -> list[CallState]:
    """A model's calls. Neighbouring reads run together; a write waits for all before it, and holds up all after."""
    catalog, replies = current_catalog(), list[CallState]()

    writes = [may_write(catalog, call.identity, call.tool) for call in calls]

    def make(position: int) -> CallState:
        undecided = ("approval_required", "approval_denied")
        if writes[position] and any(reply.failure and reply.failure.code in undecided for reply in replies):
            calls[position].refusal = Failure(
                "skipped", "Not run, because an earlier call has not been approved."
            )
        return _make(calls[position], position, replies.copy())

    with ThreadPoolExecutor(MAX_PARALLEL_STEPS, "turn") as threads:
        for writing, group in itertools.groupby(range(len(calls)), writes.__getitem__):
            for reply in (map if writing or len(calls) == 1 else threads.map)(make, group):
                replies.append(reply)  # One by one, so that the next write sees it.
    return replies
