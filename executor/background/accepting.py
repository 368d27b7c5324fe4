"""Checks a call at once, and queues it."""

import time

from executor.audit import leases, records
from executor.background import runner, serialization
from executor.background.runner import TABLE
from executor.call.state import Call, CallState
from executor.catalog.lookup import Catalog
from executor.core.config import config
from executor.guards import quotas
from executor.kinds import KINDS
from executor.limits import concurrency
from executor.pipeline import stages
from executor.pipeline.finalize import conclude, stop_the_clock
from executor.storage.group_commit import read, write
from registry.models.state import QUEUED

_NEVER = 1e12
_INSERT = f"""
INSERT INTO {TABLE}
    (id, scope, state, request, reply, may_act, cancelled_by, accepted_at, offer_at, held_until, expires_at)
SELECT ?, ?, '{QUEUED}', ?, '', ?, '', ?, 0, {_NEVER}, {_NEVER}
WHERE (SELECT count(*) < ? AND count(*) FILTER (WHERE scope = ?) < ? FROM {TABLE} WHERE state = '{QUEUED}')
ON CONFLICT (id) DO NOTHING RETURNING id
"""


def accept(catalog: Catalog, call: Call) -> tuple[CallState, bool]:
    """The reply, and whether the call was queued. If not, it has ended and the reply is its answer."""
    reply = CallState(call)
    with stages.span_for(reply, "accept") as span:
        if stages.attempt(stages.admit, catalog, reply) and stages.attempt(_enqueue, catalog, reply):
            runner.work_to_do.set()
            return reply, True
        stop_the_clock(reply)
        conclude(reply, span)
    return reply, False


def _enqueue(catalog: Catalog, reply: CallState) -> bool:
    call, entry, version = reply.call, reply.entry, reply.version
    assert entry and version
    if entry.quota and not version.definition.cache:  # It is counted when the call runs.
        left = quotas.peek(entry, call.identity)
        if not left.admitted:
            reply.quota = left
            raise quotas.refusal(left, call.tool)
    # A function may call any tool, and those that a tool names may be edited into writes before it runs.
    may_act = version.writes or not KINDS[version.definition.kind].confined or bool(version.plan.tools)
    scope, most = call.identity.scope, config.max_queued_calls
    share = max(1, most * 3 // 4)  # One caller leaves room for the others.
    records.record_running(reply)
    leases.release(reply.call_id)  # Before this process can start the call, and hold it again.
    added = write(
        _INSERT, reply.call_id, scope, serialization.put_away(reply), may_act, time.time(), most, scope, share
    )
    # A statement that was repeated on a new connection may have succeeded the first time.
    if not (added or read(f"SELECT 1 FROM {TABLE} WHERE id = ?", reply.call_id)):
        raise concurrency.overloaded("Too many long calls are waiting to start.")
    return True
