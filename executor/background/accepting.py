"""Checks a call at once, and queues it."""

import time
from typing import NamedTuple

from executor.audit import leases, records
from executor.background import runner, serialization
from executor.background.runner import TABLE
from executor.call.request import Call
from executor.call.state import CallState
from executor.catalog.lookup import Catalog
from executor.core.config import config
from executor.guards import quotas
from executor.kinds import KINDS
from executor.limits import concurrency
from executor.pipeline import stages
from executor.pipeline.finalize import finalize, stop_clock
from executor.storage.group_commit import write
from registry.models.state import QUEUED

_NEVER = 1e12  # This is a Unix time that no server will see.
# A caller who holds three times as many places as are free gets no more, which leaves room for the others.
_INSERT = f"""
INSERT INTO {TABLE}
    (id, scope, state, request, reply, may_act, cancelled_by, accepted_at, offer_at, held_until, expires_at)
SELECT ?, ?, '{QUEUED}', ?, '', ?, '', ?, 0, {_NEVER}, {_NEVER}
WHERE (SELECT count(*) FILTER (WHERE scope = ?) < 3 * (? - count(*)) FROM {TABLE} WHERE state = '{QUEUED}')
ON CONFLICT (id) DO NOTHING RETURNING id
"""


class Acceptance(NamedTuple):
    state: CallState
    is_queued: bool  # If it is not, the call has ended and has its outcome.


def accept(catalog: Catalog, call: Call) -> Acceptance:
    state = CallState(call)
    with stages.start_span(state, "accept") as span:
        if stages.run_stage(stages.admit, catalog, state) and stages.run_stage(_enqueue, catalog, state):
            runner.work_to_do.set()
            return Acceptance(state, is_queued=True)
        stop_clock(state)
        finalize(state, span)
    return Acceptance(state, is_queued=False)


def _enqueue(catalog: Catalog, state: CallState) -> bool:
    call, entry, version = state.call, state.resolution.entry, state.resolution.version
    assert entry and version
    # The quota is counted when the call runs. One that is spent already refuses the call now, unless the
    # cache may answer it.
    if entry.quota and not version.definition.cache:
        quota = quotas.peek(entry, call.identity)
        if not quota.admitted:
            state.admission.quota = quota
            raise quotas.refusal(quota, call.tool)
    # An unconfined tool may call any other, and the tools in a plan may be edited into writes before it runs.
    may_act = version.writes or not KINDS[version.definition.kind].confined or bool(version.plan.tools)
    records.record_running(state)
    # The lease ends before the row exists, or this could end the lease of the thread that starts the call.
    leases.release(state.call_id)
    scope = call.identity.scope
    row = (state.call_id, scope, serialization.serialize(state), may_act, time.time())
    if not write(_INSERT, *row, scope, config.max_queued_calls, exclusive=True):
        raise concurrency.overloaded("Too many long calls are waiting to start.")
    return True
