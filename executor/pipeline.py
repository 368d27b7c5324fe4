"""The one path that every call takes, whichever door it came in by."""

import functools
import logging
import time
from typing import Any

from django.db import Error as DatabaseError

from executor import cache, limits
from executor.arguments import prepare_arguments
from executor.audit import leases, records
from executor.authentication import turn_away_keyless
from executor.calls import Call, Reply
from executor.catalog import Catalog, Entry, current_catalog, unknown_tool
from executor.compiled import Compiled
from executor.config import config
from executor.crowding import flight_for, share_of_threads
from executor.deadline import Deadline
from executor.errors import Failure, database_unavailable, internal_failure
from executor.orchestration.secrecy import secret_inputs
from executor.running import out_of_time, run
from executor.safeguards import approvals, idempotency, quotas
from executor.schemas.masking import Scrubber
from registry import jsontext

logger = logging.getLogger(__name__)
_DRY_RUNS = limits.Rate(600, "minute")


def invoke(catalog: Catalog, call: Call) -> Reply:
    """Every outcome comes back as a Reply whose record is committed.

    Only a caller without a key, asking for a tool that needs one, gets a Failure raised instead.
    """
    began = time.monotonic()
    reply = Reply(call)
    try:
        _pass_through(catalog, call, reply)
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
    reply.duration_ms = round((time.monotonic() - began) * 1000, 2)
    try:
        _record(reply)
        if reply.claimed_key or reply.approval_id or reply.quota:
            _settle(reply)
    finally:
        leases.let_go(reply.call_id)
    return reply


def _pass_through(catalog: Catalog, call: Call, reply: Reply) -> None:
    version = _find(catalog, call, reply)
    if version.definition["kind"] == "workflow":
        reply.secret_inputs = secret_inputs(catalog, version)
    if version.plan.get("tools"):
        reply.met_unstored = not all(
            each.store_values for each in catalog.reachable(call.identity, version).values()
        )
    if reply.entry and not call.trial and not (call.refusal and call.refusal.code == "skipped"):
        _limit(reply.entry, reply)
        if call.version is not None:
            version = reply.version = catalog.pinned(reply.entry, call.version)
    if call.refusal:
        raise call.refusal
    if call.rehearsal and reply.entry and (version.writes or reply.entry.requires_approval):
        if call.parent:
            raise call.rehearsal.complain(
                f"A test cannot call {call.tool} for real. Give the test `replies`."
            )
        if version.definition["kind"] == "function":
            raise call.rehearsal.complain(
                "A function that needs approval cannot be tested: it would run for real."
            )
    prepare_arguments(reply, version)
    if call.dry_run:
        return
    if call.idempotency_key and _replay(reply, call.idempotency_key):
        return
    approvals.require(catalog, reply)
    reply.deadline = Deadline(version.definition["timeout_seconds"], call.within)
    key = _cache_key(catalog, reply, version)
    if key and _serve(reply, cache.read(key)):
        return
    with share_of_threads(call.tool):
        if key:
            _run_once_for_all(catalog, reply, version, key)
        else:
            _run(catalog, reply, version)


def _find(catalog: Catalog, call: Call, reply: Reply) -> Compiled:
    if call.trial:
        reply.entry, reply.version = catalog.hidden(call.tool), call.trial
        return call.trial
    if entry := catalog.entry(call.identity, call.tool):
        reply.entry, reply.version = entry, entry.version
        return entry.version
    if call.identity.anonymous and call.parent is None:
        raise turn_away_keyless(call.identity.name)
    nearest = catalog.nearest(call.identity, call.tool)
    reply.entry = catalog.hidden(call.tool)
    reply.lookalikes = [entry for name in nearest if (entry := catalog.hidden(name))]
    raise unknown_tool(call.tool, nearest)


def _limit(entry: Entry, reply: Reply) -> None:
    call = reply.call
    applying = entry.limits(call.identity)
    if applying and call.dry_run:  # Counted apart, only so that they cannot flood the log.
        allowance = limits.admit([limits.Limit(f"dry-runs:{call.identity.scope}", _DRY_RUNS)])
        if not allowance.admitted:
            raise allowance.refusal("A dry run")
    elif applying:
        reply.allowance = limits.admit(applying)
        if not reply.allowance.admitted:
            raise reply.allowance.refusal(call.tool)


def _replay(reply: Reply, key: tuple[str, int]) -> bool:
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


def _settle(reply: Reply) -> None:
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


def _cache_key(catalog: Catalog, reply: Reply, version: Compiled) -> str | None:
    call, caching, plan = reply.call, version.definition["cache"], version.plan
    # A tool that calls others is not cached, or their permissions and limits would be skipped.
    if caching is None or call.trial or call.rehearsal or plan.get("tools"):
        return None
    audience: list[Any] = [] if caching["scope"] == "shared" else [call.identity.scope, call.user_id]
    if plan.get("context_parameters"):  # The code can see these, so its result may depend on them.
        audience += [sorted(call.identity.roles), call.session_id]
    revisions = catalog.connection_revisions()
    if version.definition["kind"] != "function":  # Which may use any.
        revisions = {name: revisions[name] for name in plan.get("connections", ()) if name in revisions}
    epoch = reply.entry and reply.entry.cache_epoch
    return cache.result_key(
        call.tool, epoch, version.number, version.digest, revisions, reply.arguments, audience
    )


def _serve(reply: Reply, text: str | None) -> bool:
    if text is not None:
        reply.result, reply.result_text, reply.cached = jsontext.loads(text), text, True
    return text is not None


def _run_once_for_all(catalog: Catalog, reply: Reply, version: Compiled, key: str) -> None:
    with flight_for(key) as (flight, leading):
        if leading:
            # Another flight may have landed between the first look at the cache and this one.
            if not _serve(reply, cache.read(key)):
                try:
                    _run(catalog, reply, version)
                except Failure as failure:
                    # What befell this caller alone is no reason for the others to fail.
                    personal = reply.call.within or reply.nested_calls or reply.used_session or not reply.ran
                    flight.outcome = None if personal else failure
                    raise
                if reply.nested_calls or reply.used_session or _echoes_a_secret(reply, version):
                    return
                cache.write(key, reply.result_text, version.definition["cache"]["ttl_seconds"])
            flight.outcome = reply.result_text
            return
        try:
            while not flight.landed.wait(reply.deadline.slice()):
                pass
        except TimeoutError:
            raise out_of_time(reply, version) from None
    if isinstance(flight.outcome, Failure):
        raise flight.outcome
    if not _serve(reply, flight.outcome):
        _run(catalog, reply, version)


def _run(catalog: Catalog, reply: Reply, version: Compiled) -> None:
    call, entry = reply.call, reply.entry
    if entry and entry.quota and not (call.rehearsal and call.trial):
        reply.quota = quotas.take(entry, call.identity)
        if not reply.quota.admitted:
            raise quotas.refusal(reply.quota, call.tool)
    if version.writes:
        records.record_running(reply)
    run(catalog, reply, version, functools.partial(_call_from, reply))


def _call_from(parent: Reply, tool: str, arguments: Any, refusal: Failure | None) -> Any:
    """A nested call: as the original caller, under the parent's deadline, with a record of its own."""
    outer, ancestors = parent.call, parent.lineage()
    call = Call(outer.identity, tool, arguments, "nested", outer.key_id, outer.user_id, outer.session_id)
    call.request_id, call.parent, call.within = parent.request_id, parent, parent.deadline
    call.refusal, call.rehearsal, call.host = refusal, outer.rehearsal, outer.host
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
    reply = invoke(outer.rehearsal.catalog if outer.rehearsal else current_catalog(), call)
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


def _echoes_a_secret(reply: Reply, version: Compiled) -> bool:
    secrets = (
        records.masked_arguments(reply)[1]
        if version.has_secrets or reply.call.parent or reply.call.secrets
        else None
    )
    return version.returns_secrets or bool(secrets and Scrubber(secrets).value(reply.result) != reply.result)


def _record(reply: Reply) -> None:
    try:
        records.record(reply)
    except (DatabaseError, Failure) as error:
        reply.replay = None
        logger.error("Call %s could not be recorded: %s", reply.call_id, error)
        if reply.has_acted or (reply.ran and reply.version and reply.version.writes):
            message = "The tool ran, but its outcome could not be recorded. The action may have happened."
            reply.failure = Failure("outcome_unknown", message, fault="system", started=True)
        else:
            reply.failure = database_unavailable()
