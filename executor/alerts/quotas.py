"""Tells, once in each period, that a caller has run out of a tool's quota."""

from datetime import datetime
from typing import NamedTuple

from django.db import transaction

from executor.alerts import events, outbox
from executor.alerts.outbox import Alert
from executor.limits.rate_limits import Rate, end_of_calendar_period
from registry.models import Tool


class Refusal(NamedTuple):
    tool_id: int
    caller: str
    at: datetime


def announce(refusals: list[Refusal]) -> None:
    latest = {(refusal.tool_id, refusal.caller): refusal for refusal in refusals}
    with_quota = Tool.objects.exclude(quota="").select_related("owner")
    tools = with_quota.in_bulk({tool_id for tool_id, _ in latest})
    for refusal in latest.values():
        if tool := tools.get(refusal.tool_id):
            _announce_once(tool, refusal)


def _announce_once(tool: Tool, refusal: Refusal) -> None:
    rate = Rate.parse(tool.quota)
    renewal = end_of_calendar_period(rate.period, refusal.at)
    alert = Alert(
        events.QUOTA_SPENT,
        f"{refusal.caller} has used its quota of {tool.quota} for {tool.name}, "
        f"and is refused until {renewal:%Y-%m-%d} (UTC).",
        {"tool": tool.name, "caller": refusal.caller, "quota": tool.quota, "renews_at": renewal.isoformat()},
        owner=tool.owner_name,
        url=outbox.page_url(f"/tools/{tool.name}"),
    )
    with transaction.atomic():
        if outbox.is_first(f"quota:{tool.pk}:{tool.quota}:{renewal:%Y-%m-%d}:{refusal.caller}", renewal):
            outbox.raise_alert(alert)
