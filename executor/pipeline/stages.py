"""The one path that every call takes, whichever door it came in by. Read it from top to bottom."""

import contextlib
import dataclasses
import functools
import logging
from collections.abc import Callable

from django.db import Error as DatabaseError

from executor.audit import records
from executor.call.request import Call
from executor.call.state import CallState
from executor.catalog.compiled import CompiledVersion
from executor.catalog.environments import working_build
from executor.catalog.lookup import Catalog
from executor.core.deadline import Deadline
from executor.core.errors import Failure, database_unavailable, internal_failure
from executor.guards import accounts, approvals, idempotency, quotas, rate_limiting, recent_tags, rules
from executor.guards.authentication import authenticate_again
from executor.limits import result_budget
from executor.limits.concurrency import ThreadSlot, nested_thread_slot
from executor.pipeline import caching, programs
from executor.pipeline.arguments import prepare_arguments
from executor.pipeline.execution import outcome_unknown, run_with_retries
from executor.pipeline.finalize import finalize, stop_clock
from executor.pipeline.job import PipelineJob
from executor.pipeline.lookahead import refuse_if_obstructed
from executor.pipeline.nested import NestedCalls
from executor.pipeline.privacy import note_privacy
from executor.pipeline.redaction import failure_for_caller
from executor.pipeline.resolution import refuse_if_untestable, resolve
from executor.pipeline.results import accept_result, count_result
from executor.pipeline.step_rules import enforce_for_steps
from executor.pipeline.stored_replies import redact_replay
from executor.telemetry.tracing import Span
from registry.names import TOOL_NAME

logger = logging.getLogger(__name__)


def invoke(catalog: Catalog, call: Call) -> CallState:
    """Returns once the call has ended and its record is committed, whatever the outcome.

    The only Failure that it raises is for a caller without a key, since such a request is not recorded.
    """
    state = CallState(call)
    process(catalog, state)
    return state


def process(catalog: Catalog, state: CallState) -> None:
    """Like `invoke`, for someone who needs the state while the call is still running."""
    with start_span(state) as span:
        if state.call.is_program:
            run_stage(functools.partial(programs.admit_and_perform, process), catalog, state)
        elif run_stage(admit, catalog, state):
            run_stage(perform, catalog, state)
        if state.outcome.replay:
            run_stage(_note_replayed_tags, catalog, state)
        if state.call.result_budget and not state.failure:
            run_stage(_count_against_total, catalog, state)
        stop_clock(state)
        finalize(state, span)


def admit(catalog: Catalog, state: CallState) -> bool:
    """Makes every check. Returns False if the call is answered without a run."""
    call = state.call
    lost_access = authenticate_again(catalog, call)
    resolution = state.resolution = resolve(catalog, call)
    entry, version = resolution.entry, resolution.version
    note_privacy(catalog, call, resolution, state.privacy)
    # Only now is it known what to mask in the record of a refusal.
    if lost_access:
        raise lost_access
    if version is None:
        assert resolution.refusal
        raise resolution.refusal

    if entry:
        rate_limiting.count_call(call, entry, state.admission)
    # These refusals come after the rate limit, so that bad requests cannot flood the log.
    if refusal := resolution.refusal or call.refusal:
        raise refusal
    if call.test_run and entry:
        refuse_if_untestable(catalog, call, call.test_run, entry, version)

    ignored = catalog.toolset_options(call.identity).ignore_arguments if call.is_chosen_by_caller else ()
    prepare_arguments(call, state.request_id, version, state.arguments, ignored)
    if call.dry_run:
        rules.enforce(catalog, state, version)
        accounts.require(catalog, call, version)
        refuse_if_obstructed(catalog, call, version)
        enforce_for_steps(catalog, state)
        return False
    if (key := idempotency.key_in_force(state, version)) and idempotency.claim_or_replay(state, key, version):
        redact_replay(catalog, state)
        return False
    # This comes after the replay, so that a call which ran when it was first sent is never said not to have.
    if call.result_budget and call.result_budget.is_spent:
        raise result_budget.not_run()
    rules.enforce(catalog, state, version)
    if call.test_run and entry and state.admission.rules:
        # A saved test asks nobody, so it gets no further than it would if every call needed approval.
        entry = dataclasses.replace(entry, requires_approval=True)
        state.resolution = resolution._replace(entry=entry)
        refuse_if_untestable(catalog, call, call.test_run, entry, version)
    accounts.require(catalog, call, version)
    approvals.require(catalog, state, version)
    return True


def perform(catalog: Catalog, state: CallState) -> None:
    """Gets the result of an admitted call, from the cache or by running the tool."""
    call, version = state.call, state.resolution.version
    assert version
    if entry := state.resolution.entry:
        recent_tags.note(catalog, call, entry.tags, version.definition.timeout_seconds)
    deadline = Deadline(version.definition.timeout_seconds, call.within)
    cache_key = caching.key_for(catalog, call, state.resolution, state.arguments)
    if not cache_key:
        with _thread_slot(call):
            _run(catalog, state, version, deadline)
        return
    if not caching.look_up(cache_key, state):
        with _thread_slot(call):
            run = functools.partial(_run, catalog, state, version, deadline)
            caching.run_once_for_identical_calls(cache_key, state, deadline, run)
    if state.outcome.cached:
        state.run_log.build_id = caching.build_in_key(catalog, version.plan)


def _thread_slot(call: Call) -> contextlib.AbstractContextManager[None]:
    if call.parent:
        return nested_thread_slot(call.identity.scope, call.tool, call.parent.thread_slot)
    if call.is_long:  # It has been given one of the threads that are kept for long calls.
        return contextlib.nullcontext()
    return ThreadSlot(call.identity.scope, call.tool)


def _run(catalog: Catalog, state: CallState, version: CompiledVersion, deadline: Deadline) -> None:
    build = None
    if name := version.plan.environment:
        # Waiting comes before anything is counted or recorded, and leaves the tool half of its time.
        patience = Deadline(version.definition.timeout_seconds / 2, deadline)
        build = working_build(name, catalog.environments().get(name), patience)
    if state.resolution.entry:
        quotas.count_run(state.call, state.resolution.entry, state.admission)
    state.run_log.build_id = build.id if build else None
    if version.writes:
        records.record_running(state)  # If the process dies, the log still shows that the write began.
    nested_calls = NestedCalls(state, version, deadline, process)
    job = PipelineJob(catalog, state, version, deadline, nested_calls.call, build)
    if state.call.on_start:
        state.call.on_start()
    result = run_with_retries(job, state.effects, state.run_log, nested_calls.end_attempt)
    accept_result(version, result, state)


def _note_replayed_tags(catalog: Catalog, state: CallState) -> None:
    """A stored reply brings back what its tools returned, perhaps after their tags have expired."""
    call, replay = state.call, state.outcome.replay
    assert replay
    tools = [each["tool"] for each in replay.get("calls", ())] if call.is_program else [call.tool]
    state.outcome.replay = None  # It is withheld if the tags cannot be noted.
    recent_tags.note(catalog, call, recent_tags.tags_within(catalog, call, tools))
    state.outcome.replay = replay


def _count_against_total(catalog: Catalog, state: CallState) -> None:
    assert state.call.result_budget
    count_result(state, state.call.result_budget)


def start_span(state: CallState, activity: str = "execute_tool") -> Span:
    call = state.call
    name = f"{activity} {call.tool}" if TOOL_NAME.fullmatch(call.tool) else activity
    answers_a_request = call.door in ("rest", "mcp") and not call.is_long
    span = Span(name, call.trace, "SERVER" if answers_a_request else "INTERNAL")
    state.trace = span.trace
    return span


def run_stage(stage: Callable[[Catalog, CallState], bool | None], catalog: Catalog, state: CallState) -> bool:
    """Returns whether the call goes on to the next stage. Any error becomes the call's outcome."""
    try:
        return bool(stage(catalog, state))
    except Failure as failure:
        if failure.code == "unauthenticated":
            raise
        state.outcome.failure = failure_for_caller(state, failure.without_frames())
    except DatabaseError as error:
        logger.error("The database failed during call %s: %s", state.call_id, error)
        if state.effects.may_have_written:
            state.outcome.failure = outcome_unknown("Toolcrib's database failed while the tool ran.")
        else:
            state.outcome.failure = database_unavailable()
    except Exception:
        logger.exception("Call %s failed inside Toolcrib.", state.call_id)
        state.outcome.failure = internal_failure()
    return False
