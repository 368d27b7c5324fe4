"""A batch: calls in one request that may refer to each other's results."""

import contextlib
import dataclasses
from collections.abc import Iterable
from typing import Any

from executor.audit.masking import secrets_in
from executor.call.request import Call
from executor.call.state import CallState, Outcome, Privacy, RunLog
from executor.catalog.lookup import current_catalog
from executor.core.errors import Failure, invalid_input
from executor.guards import idempotency
from executor.kinds.step_graph import (
    Step,
    StepOutcome,
    parse_steps,
    refuse_too_many,
    run_steps,
    step_mistakes,
    tools_listed_before,
)
from executor.limits.result_budget import ResultBudget
from executor.pipeline.redaction import extend_trail
from executor.pipeline.stages import invoke
from executor.schemas.repair import parse_arguments
from executor.telemetry.tracing import Span


def run_batch(
    template: Call, listed: list[dict[str, Any]], *, sequential: bool, stop: bool
) -> list[dict[str, Any]]:
    """The reply to each call, in the order given. `template` has what all the calls share, such as the caller."""
    for written in listed:
        # JSON text is parsed before its references are expanded, so that no result can change its structure.
        if isinstance(written.get("arguments"), str) and "{{" in written["arguments"]:
            with contextlib.suppress(Failure):
                written["arguments"] = parse_arguments(written["arguments"], False, [])
    refuse_too_many(listed)
    steps = parse_steps(listed)
    if mistakes := step_mistakes(steps, "calls", sequential=sequential, has_input=False):
        raise invalid_input(mistakes)
    positions = {step.id: index for index, step in enumerate(steps)}
    tools_before = tools_listed_before(steps)
    # A call's state is not kept, because references may have expanded its arguments to megabytes.
    replies: dict[str, dict[str, Any]] = {}
    outcomes: list[Outcome] = []
    secrets: set[str] = set()
    ended = Privacy()  # Its trail is that of all the calls that have ended.
    budget = ResultBudget()

    def call_step(step: Step, arguments: Any, refusal: Failure | None) -> StepOutcome:
        call = dataclasses.replace(
            template,
            tool=step.tool,
            arguments=arguments,
            refusal=refusal,
            position=positions[step.id],
            listed_before=tools_before[step.id],
            result_budget=budget,
            known_secrets=secrets if step.waits_for else None,
            trail=ended.trail if step.waits_for else None,
        )
        state = invoke_after(outcomes if sequential else (), call)
        outcomes.append(state.outcome)
        replies[step.id] = state.document()
        secrets.update(secrets_in(state))
        extend_trail(ended, state.privacy.trail)
        return StepOutcome(succeeded=state.failure is None, result=state.result_with_files)

    with Span("batch", template.trace, "SERVER") as span:
        template.trace = span.trace
        run_steps(steps, call_step, {}, sequential=sequential, stop_on_failure=stop)
    return [{"id": step.id} | replies[step.id] for step in steps]


def invoke_after(earlier: Iterable[Outcome], call: Call) -> CallState:
    """Makes a call that must follow these. A request that was sent again must not overtake its first sending."""
    if call.idempotency_key and any(
        outcome.failure and outcome.failure.code == "in_progress" for outcome in earlier
    ):
        call.refusal = idempotency.in_progress()
    state = invoke(current_catalog(), call)
    state.run_log = RunLog()  # Its prints and exchanges are recorded, and would add up over many calls.
    return state
