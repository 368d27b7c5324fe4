"""The one path that every call takes, whichever door it came in by."""

import functools
import logging
from collections.abc import Callable
from typing import Any

from django.db import Error as DatabaseError

from executor.audit import records
from executor.call.state import Call, CallState
from executor.catalog.compiled import CompiledVersion
from executor.catalog.lookup import Catalog, CatalogEntry, current_catalog, unknown_tool
from executor.core.config import config
from executor.core.deadline import Deadline
from executor.core.errors import Failure, database_unavailable, internal_failure
from executor.guards import approvals, idempotency, quotas
from executor.guards.authentication import missing_key
from executor.kinds import KINDS
from executor.limits import rate_limits
from executor.limits.concurrency import limit_tool_concurrency, single_flight
from executor.pipeline.arguments import prepare_arguments
from executor.pipeline.execution import out_of_time, run
from executor.pipeline.finalize import conclude, stop_the_clock
from executor.pipeline.secret_inputs import secret_inputs
from executor.schemas.masking import Scrubber
from executor.storage import result_cache
from executor.telemetry import metrics
from executor.telemetry.tracing import Span
from registry import jsontext
from registry.names import TOOL_NAME

logger = logging.getLogger(__name__)
_DRY_RUNS = rate_limits.Rate(600, "minute")


def invoke(catalog: Catalog, call: Call) -> CallState:
    """Every outcome comes back as a Reply whose record is committed.

    Only a caller without a key, asking for a tool that needs one, gets a Failure raised instead.
    """
    reply = CallState(call)
    with span_for(reply) as span:
        if attempt(admit, catalog, reply):
            attempt(perform, catalog, reply)
        stop_the_clock(reply)
        conclude(reply, span)
    return reply


def span_for(reply: CallState, activity: str = "execute_tool") -> Span:
    call = reply.call
    name = f"{activity} {call.tool}" if TOOL_NAME.fullmatch(call.tool) else activity
    span = Span(
        name,
        call.trace,
        "SERVER" if call.door in ("rest", "mcp") and not call.waits_for_worker else "INTERNAL",
    )
    reply.trace = span.trace
    return span


def attempt(stage: Callable[[Catalog, CallState], bool | None], catalog: Catalog, reply: CallState) -> bool:
    """Whether the call goes on. A failure is put into the reply."""
    try:
        return bool(stage(catalog, reply))
    except Failure as failure:
        if failure.code == "unauthenticated":
            raise
        reply.failure = failure
    except DatabaseError as error:
        logger.error("The database failed during call %s: %s", reply.call_id, error)
        reply.failure = database_unavailable()
    except Exception:
        logger.exception("Call %s failed inside Toolcrib.", reply.call_id)
        reply.failure = internal_failure()
    return False


def admit(catalog: Catalog, reply: CallState) -> bool:
    """Every check. False if the call is answered without a run."""
    call = reply.call
    version = _find(catalog, call, reply)
    note_what_it_reaches(catalog, reply, version)
    if reply.entry and not call.trial and not (call.refusal and call.refusal.code == "skipped"):
        _limit(reply.entry, reply)
        if call.version is not None:
            version = reply.version = catalog.pinned(reply.entry, call.version)
    if call.refusal:
        raise call.refusal
    if call.test_run and reply.entry and (version.writes or reply.entry.requires_approval):
        if call.parent:
            raise call.test_run.fail(f"A test cannot call {call.tool} for real. Give the test `replies`.")
        if not KINDS[version.definition.kind].confined:
            raise call.test_run.fail(
                f"A {version.definition.kind} that needs approval cannot be tested: it would run for real."
            )
    prepare_arguments(reply, version)
    if call.dry_run or (call.idempotency_key and _replay(reply, call.idempotency_key)):
        return False
    approvals.require(catalog, reply)
    return True


def note_what_it_reaches(catalog: Catalog, reply: CallState, version: CompiledVersion) -> None:
    """What the tools below keep out of their records stays out of this one."""
    if version.plan.tools:
        reply.secret_inputs = {*reply.secret_inputs, *secret_inputs(catalog, version)}
        below = catalog.reachable(reply.call.identity, version).values()
        reply.met_unstored |= not all(each.store_values for each in below)


def perform(catalog: Catalog, reply: CallState) -> None:
    call, version = reply.call, reply.version
    assert version
    reply.deadline = Deadline(version.definition.timeout_seconds, call.within)
    if key := _cache_key(catalog, reply, version):
        is_hit = _serve(reply, result_cache.read(key))
        metrics.count("cache_lookups", "hit" if is_hit else "miss")
        if is_hit:
            return
    with limit_tool_concurrency(call.tool):
        if key:
            _run_once_for_all(catalog, reply, version, key)
        else:
            _run(catalog, reply, version)


def _find(catalog: Catalog, call: Call, reply: CallState) -> CompiledVersion:
    if call.trial:
        reply.entry, reply.version = catalog.entry_ignoring_access(call.tool), call.trial
        return call.trial
    if entry := catalog.entry(call.identity, call.tool):
        reply.entry, reply.version = entry, entry.version
        return entry.version
    if call.identity.anonymous and call.parent is None:
        raise missing_key(call.identity.name)
    nearest = catalog.similar_names(call.identity, call.tool)
    reply.entry = catalog.entry_ignoring_access(call.tool)
    reply.lookalikes = [entry for name in nearest if (entry := catalog.entry_ignoring_access(name))]
    raise unknown_tool(call.tool, nearest)


def _limit(entry: CatalogEntry, reply: CallState) -> None:
    call = reply.call
    applying = entry.limits(call.identity)
    if applying and call.dry_run:  # Counted apart, only so that they cannot flood the log.
        allowance = rate_limits.admit([rate_limits.Limit(f"dry-runs:{call.identity.scope}", _DRY_RUNS)])
        if not allowance.admitted:
            raise allowance.refusal("A dry run")
    elif applying:
        reply.allowance = rate_limits.admit(applying)
        if not reply.allowance.admitted:
            raise reply.allowance.refusal(call.tool)


def _replay(reply: CallState, key: tuple[str, int]) -> bool:
    call = reply.call
    meaning = call.tool, call.version, call.user_id, call.session_id, reply.repeatable_arguments()
    stored = idempotency.claim(call.identity, key, reply.call_id, *meaning)
    if stored is None:
        reply.claimed_key = True
        return False
    reply.replay, status, reply.secrets = stored.document, stored.status, set(stored.secrets)
    reply.result = reply.replay.get("result")
    reply.failure = Failure.restored(reply.replay["error"], status) if "error" in reply.replay else None
    return True


def _cache_key(catalog: Catalog, reply: CallState, version: CompiledVersion) -> str | None:
    call, caching, plan = reply.call, version.definition.cache, version.plan
    # A tool that calls others is not cached, or their permissions and limits would be skipped.
    if caching is None or call.trial or call.test_run or plan.tools:
        return None
    audience: list[Any] = [] if caching.scope == "shared" else [call.identity.scope, call.user_id]
    if plan.context_parameters:  # The code can see these, so its result may depend on them.
        audience += [sorted(call.identity.roles), call.session_id]
    revisions = catalog.connection_revisions()
    if KINDS[version.definition.kind].confined:
        revisions = {name: revisions[name] for name in plan.connections if name in revisions}
    epoch = reply.entry and reply.entry.cache_epoch
    return result_cache.result_key(
        call.tool, epoch, version.number, version.digest, revisions, reply.arguments, audience
    )


def _serve(reply: CallState, text: str | None) -> bool:
    if text is not None:
        reply.result, reply.result_text, reply.cached = jsontext.loads(text), text, True
    return text is not None


def _run_once_for_all(catalog: Catalog, reply: CallState, version: CompiledVersion, key: str) -> None:
    assert version.definition.cache
    with single_flight(key) as (shared_run, leading):
        if leading:
            # Another flight may have landed between the first look at the cache and this one.
            if not _serve(reply, result_cache.read(key)):
                try:
                    _run(catalog, reply, version)
                except Failure as failure:
                    # What befell this caller alone is no reason for the others to fail.
                    personal = reply.call.within or reply.nested_calls or reply.used_session or not reply.ran
                    shared_run.outcome = None if personal else failure
                    raise
                if reply.nested_calls or reply.used_session or _echoes_a_secret(reply, version):
                    return
                result_cache.write(key, reply.result_text, version.definition.cache.ttl_seconds)
            shared_run.outcome = reply.result_text
            return
        try:
            while not shared_run.done.wait(reply.deadline.next_wait()):
                pass
        except TimeoutError:
            raise out_of_time(reply, version) from None
    if isinstance(shared_run.outcome, Failure):
        raise shared_run.outcome
    if not _serve(reply, shared_run.outcome):
        _run(catalog, reply, version)


def _run(catalog: Catalog, reply: CallState, version: CompiledVersion) -> None:
    call, entry = reply.call, reply.entry
    if entry and entry.quota and not (call.test_run and call.trial):
        reply.quota = quotas.take(entry, call.identity)
        if not reply.quota.admitted:
            raise quotas.refusal(reply.quota, call.tool)
    if version.writes:
        records.record_running(reply)
    run(catalog, reply, version, functools.partial(_call_from, reply))


def _call_from(parent: CallState, tool: str, arguments: Any, refusal: Failure | None) -> Any:
    """A nested call: as the original caller, under the parent's deadline, with a record of its own."""
    outer, ancestors = parent.call, parent.lineage()
    call = Call(outer.identity, tool, arguments, "nested", outer.key_id, outer.user_id, outer.session_id)
    call.request_id, call.parent, call.within = parent.request_id, parent, parent.deadline
    call.refusal, call.test_run, call.host = refusal, outer.test_run, outer.host
    call.trace, call.waits_for_worker = parent.trace, outer.waits_for_worker
    for ancestor in ancestors:
        ancestor.nested_calls += 1
    if len(ancestors) > config.max_call_depth:
        raise Failure(
            "resource_limit", f"Tools may call each other at most {config.max_call_depth} deep.", started=True
        )
    if ancestors[-1].nested_calls > config.max_nested_calls:
        raise Failure(
            "resource_limit", f"One call may lead to at most {config.max_nested_calls} others.", started=True
        )
    reply = invoke(outer.test_run.catalog if outer.test_run else current_catalog(), call)
    parent.secrets.update(records.secrets_in(reply))
    parent.met_unstored |= reply.met_unstored or not reply.stores_values
    parent.reached_out = True
    parent.may_have_acted |= reply.took_effect and bool(
        reply.approval_id or reply.may_have_acted or (reply.version and reply.version.writes)
    )
    if reply.ran and reply.version and reply.version.writes and not (reply.failure and reply.failure.retry):
        parent.note_action()
    if reply.failure:
        raise reply.failure
    return reply.result


def _echoes_a_secret(reply: CallState, version: CompiledVersion) -> bool:
    secrets = (
        records.masked_arguments(reply)[1]
        if version.has_secrets or reply.call.parent or reply.call.secrets
        else None
    )
    return version.returns_secrets or bool(secrets and Scrubber(secrets).value(reply.result) != reply.result)
