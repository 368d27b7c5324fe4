"""Finds, in the records that have just been sealed, what webhooks want to be told."""

from collections.abc import Iterator
from datetime import UTC

from executor.alerts import events, outbox, quotas, tool_health
from executor.audit.canary_counts import blames_tool
from executor.audit.logs import CallRow
from registry import jsontext
from registry.models.audit import is_traffic


def observe(rows: list[CallRow]) -> None:
    wanted = outbox.wanted_events() if rows else frozenset()
    if not wanted:
        return
    traffic = [row for row in rows if is_traffic(row.door, row.outcome, str(row.error))]
    if wanted & tool_health.EVENTS:
        tool_health.observe(_runs(traffic))
    if events.QUOTA_SPENT in wanted:
        quotas.announce(list(_quota_refusals(traffic)))


def _runs(rows: list[CallRow]) -> Iterator[tool_health.Run]:
    for row in rows:
        if row.subject_id is None or row.cached or row.replay_of:
            continue
        if row.outcome == "ok":
            yield tool_health.Run(row.subject_id, row.id, None)
        elif blames_tool(jsontext.loads(row.error)):
            yield tool_health.Run(row.subject_id, row.id, row.outcome)


def _quota_refusals(rows: list[CallRow]) -> Iterator[quotas.Refusal]:
    for row in rows:
        # A call that made an attempt had quota left, and only passes on the refusal of a tool that it called.
        if row.outcome == "quota_exceeded" and row.subject_id and not jsontext.loads(row.attempts):
            yield quotas.Refusal(row.subject_id, row.caller, row.started_at.replace(tzinfo=UTC))
