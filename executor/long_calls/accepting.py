"""Checks a call at once, and queues it."""

import time

from executor.audit import leases, records
from executor.calling import crowding, pipeline
from executor.calling.calls import Call, Reply
from executor.calling.concluding import conclude, stop_the_clock
from executor.config import config
from executor.long_calls import running, stored
from executor.lookup.catalog import Catalog
from executor.orchestration.batches import may_write
from executor.safeguards import quotas
from executor.storage.lanes import read, write
from registry.models import LongCall
from registry.models.state import QUEUED

_TABLE = LongCall._meta.db_table
_NEVER = 1e12
_INSERT = f"""
INSERT INTO {_TABLE}
    (id, scope, state, request, reply, may_act, cancelled_by, accepted_at, offer_at, held_until, expires_at)
VALUES (?, ?, '{QUEUED}', ?, '', ?, '', ?, 0, {_NEVER}, {_NEVER}) ON CONFLICT (id) DO NOTHING
"""


def accept(catalog: Catalog, call: Call) -> tuple[Reply, bool]:
    """The reply, and whether the call was queued. If not, it has ended and the reply is its answer."""
    reply = Reply(call)
    with pipeline.span_for(reply, "accept") as span:
        if pipeline.attempt(pipeline.admit, catalog, reply) and pipeline.attempt(_enqueue, catalog, reply):
            running.work_to_do.set()
            return reply, True
        stop_the_clock(reply)
        conclude(reply, span)
    return reply, False


def _enqueue(catalog: Catalog, reply: Reply) -> bool:
    call, entry, version = reply.call, reply.entry, reply.version
    assert entry and version
    if entry.quota and not version.definition["cache"]:  # It is counted when the call runs.
        left = quotas.peek(entry, call.identity)
        if not left.admitted:
            reply.quota = left
            raise quotas.refusal(left, call.tool)
    queued = dict[str, int](
        read(f"SELECT scope, count(*) FROM {_TABLE} WHERE state = '{QUEUED}' GROUP BY scope")
    )
    share = max(1, config.max_queued_calls * 3 // 4)  # One caller leaves room for the others.
    if sum(queued.values()) >= config.max_queued_calls or queued.get(call.identity.scope, 0) >= share:
        raise crowding.overloaded("Too many long calls are waiting to start.")
    # A function may call any tool.
    may_act = (
        version.writes
        or version.definition["kind"] == "function"
        or may_write(catalog, call.identity, call.tool)
    )
    records.record_running(reply)
    leases.let_go(reply.call_id)  # Before this process can start the call, and hold it again.
    write(_INSERT, reply.call_id, call.identity.scope, stored.put_away(reply), may_act, time.time())
    return True
