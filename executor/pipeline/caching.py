"""When a call may be answered from the cache, and when its result may go into it."""

import math
from collections.abc import Callable
from typing import Any

from executor.audit.masking import masked_arguments
from executor.call.effects import Effects
from executor.call.request import Call
from executor.call.state import Arguments, CallState, Outcome, Resolution
from executor.catalog.accounts import account_of, accounts_needed
from executor.catalog.compiled import CompiledVersion
from executor.catalog.lookup import Catalog
from executor.core.deadline import Deadline
from executor.core.errors import Failure
from executor.kinds import KINDS
from executor.limits.concurrency import SharedRun, single_flight
from executor.pipeline.execution import deadline_failure
from executor.pipeline.redaction import failure_for_caller, redact_outcome
from executor.schemas.masking import Scrubber
from executor.sdk.attachments import Attachments
from executor.storage import result_cache
from executor.telemetry import metrics
from registry import jsontext
from registry.definitions import Plan


def is_cacheable(plan: Plan) -> bool:
    """A tool that calls others is not cached, or their permissions and limits would be skipped."""
    return not plan.tools


def key_for(catalog: Catalog, call: Call, resolution: Resolution, arguments: Arguments) -> str | None:
    """A key made of everything that the result may depend on, or None if the call must not be cached."""
    entry, version = resolution.entry, resolution.version
    assert version
    caching, plan = version.definition.cache, version.plan
    if caching is None or entry is None or call.trial or call.test_run or not is_cacheable(plan):
        return None
    audience: list[Any] = [] if caching.scope == "shared" else [call.identity.unique_scope, call.user_id]
    if plan.context_parameters:  # The code can see these too, so its result may depend on them.
        audience += [sorted(call.identity.roles), call.session_id]
    # These make even a shared cache personal.
    for name in accounts_needed(catalog, call.identity, version, call.audience):
        account = account_of(catalog, call.identity, name)
        if account is None:
            return None
        audience.append(account.id)
    # An unconfined tool may use any connection, so every connection is part of its key.
    connections = catalog.connection_digests()
    if KINDS[version.definition.kind].confined:
        connections = {name: connections[name] for name in plan.connections if name in connections}
    if plan.environment:
        audience.append(build_in_key(catalog, plan))
    if entry.redact:  # A result is cached as its caller got it.
        audience += [entry.redact.digest(), entry.redact.exempts(call.identity)]
    return result_cache.result_key(
        call.tool, entry.cache_epoch, version.number, version.digest, connections, arguments.values, audience
    )


def build_in_key(catalog: Catalog, plan: Plan) -> str | None:
    """The build is part of the key, so it is also the one that made a cached result."""
    environment = catalog.environments().get(plan.environment) if plan.environment else None
    return environment.build_id if environment else None


def look_up(key: str, state: CallState) -> bool:
    """Returns whether the cache had a result, which is then the outcome."""
    is_hit = _use_result(result_cache.read(key), state)
    metrics.count("cache_lookups", "hit" if is_hit else "miss")
    return is_hit


def run_once_for_identical_calls(
    key: str, state: CallState, deadline: Deadline, run: Callable[[], None]
) -> None:
    """The first call with this key runs the tool. Those that arrive meanwhile wait, and share its outcome."""
    version = state.resolution.version
    assert version
    with single_flight(key) as (shared_run, is_first):
        if is_first:
            _run_and_share(key, state, version, run, shared_run)
            return
        try:
            while not shared_run.done.wait(deadline.next_wait()):
                pass
        except TimeoutError:
            raise deadline_failure(deadline, version, state.effects) from None
    if isinstance(shared_run.outcome, Failure):
        raise shared_run.outcome
    if not _use_result(shared_run.outcome, state):
        run()


def _run_and_share(
    key: str, state: CallState, version: CompiledVersion, run: Callable[[], None], shared_run: SharedRun
) -> None:
    """Leaves `shared_run` without an outcome if this one holds only for its own caller."""
    effects, caching = state.effects, version.definition.cache
    assert caching
    # An earlier run may have ended since the first look at the cache.
    if not _use_result(result_cache.read(key), state):
        try:
            run()
        except Failure as failure:
            within = state.call.within
            has_less_time = within and (within.cancelled or within.expires_at < math.inf)
            # Less time, a spent quota, a session, an account or a nested call concerns this caller alone.
            if effects.started and not (has_less_time or _concerns_one_caller(effects)):
                shared_run.outcome = failure_for_caller(state, failure)
            raise
        if _concerns_one_caller(effects) or _result_holds_a_secret(state, version):
            return
        result_cache.write(key, _cached_text(state.outcome), caching.ttl_seconds)
    shared_run.outcome = _cached_text(state.outcome)


def _concerns_one_caller(effects: Effects) -> bool:
    return effects.called_tools or effects.used_session or effects.used_undeclared_account


def _cached_text(outcome: Outcome) -> str:
    """The result's JSON, and any attachments' on a second line. Compact JSON has no line break of its own."""
    if outcome.attachments is None:
        return outcome.result_text
    fields = outcome.attachments.reply_fields() | outcome.attachments.layout()
    return f"{outcome.result_text}\n{jsontext.dumps(fields)}"


def _use_result(text: str | None, state: CallState) -> bool:
    if text is None:
        return False
    outcome = state.outcome
    text, _, attached = text.partition("\n")
    if attached:
        outcome.attachments = Attachments.restored(jsontext.loads(attached))
    outcome.result = jsontext.loads(text)
    outcome.result_text = text
    outcome.cached = True
    if state.privacy.redaction and state.privacy.redaction.is_exempt:
        redact_outcome(state)
    return True


def _result_holds_a_secret(state: CallState, version: CompiledVersion) -> bool:
    if version.returns_secrets:
        return True
    secrets = masked_arguments(state).secrets
    if not secrets:
        return False
    values = [state.result, state.outcome.unredacted_result]
    if attachments := state.outcome.attachments:
        values.append(attachments.content)
        values += [[file.name, file.uri, file.data.decode(errors="replace")] for file in attachments.files]
    return bool(Scrubber(secrets).value(values) != values)
