"""Tells when a tool starts and stops failing.

It reads records as they are sealed, because that happens once for all servers, and while no call waits.
"""

import time
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from django.db import transaction

from executor.alerts import events, outbox
from executor.alerts.outbox import Alert
from registry.models import Tool, ToolHealth

EVENTS = frozenset([events.TOOL_FAILING, events.TOOL_RECOVERED])
_IN_A_ROW = 5
_WINDOW = 20
_FAILURES_IN_WINDOW = 10
_RELAPSE_SECONDS = 600


class Run(NamedTuple):
    """A call that says something about its tool: it succeeded, or failed by the tool's or its upstream's fault."""

    tool_id: int
    call_id: str
    error_code: str | None


def observe(runs: Iterable[Run]) -> None:
    by_tool: defaultdict[int, list[Run]] = defaultdict(list)
    for run in runs:
        by_tool[run.tool_id].append(run)
    watched = set(ToolHealth.objects.values_list("tool", flat=True)) if by_tool else set()
    affected = [pk for pk, own in by_tool.items() if pk in watched or any(run.error_code for run in own)]
    for tool in Tool.objects.filter(pk__in=affected).select_related("owner"):
        with transaction.atomic():
            health, _ = ToolHealth.objects.select_for_update().get_or_create(tool=tool)
            _update(tool, health, by_tool[tool.pk])


def _update(tool: Tool, health: ToolHealth, runs: list[Run]) -> None:
    now = time.time()
    health.recent = [*health.recent, *(run.error_code is not None for run in runs)][-_WINDOW:]
    latest = health.recent[-_IN_A_ROW:]
    is_well = len(latest) == _IN_A_ROW and not any(latest)
    is_ill = not is_well and (sum(latest) == _IN_A_ROW or sum(health.recent) >= _FAILURES_IN_WINDOW)
    has_recovered_lately = now < health.recovered_at + _RELAPSE_SECONDS
    if is_ill:
        # A tool that keeps going up and down stays failing until it has settled.
        if has_recovered_lately or now < health.failing_until:
            health.failing_until = now + _RELAPSE_SECONDS
        if not health.is_failing and (failed := [run for run in runs if run.error_code]):
            health.is_failing = True
            outbox.raise_alert(_failing_alert(tool, health, failed[-1]))
    elif is_well and health.is_failing and now >= health.failing_until:
        health.is_failing, health.recovered_at, health.recent = False, now, latest
        has_recovered_lately = True
        summary = f"{tool.name} has stopped failing: its last {_IN_A_ROW} calls succeeded."
        url = outbox.page_url(f"/tools/{tool.name}")
        outbox.raise_alert(Alert(events.TOOL_RECOVERED, summary, {"tool": tool.name}, tool.owner_name, url))
    if health.is_failing or has_recovered_lately or any(health.recent):
        health.save()
    else:
        health.delete()


def _failing_alert(tool: Tool, health: ToolHealth, latest: Run) -> Alert:
    """It has the error's code and not its message, which may quote arguments."""
    since_first_failure = health.recent[health.recent.index(True) :]
    failures, calls = sum(since_first_failure), len(since_first_failure)
    return Alert(
        events.TOOL_FAILING,
        f"{tool.name} is failing: {failures} of its last {calls} calls failed, the latest with {latest.error_code}.",
        {
            "tool": tool.name,
            "failures": failures,
            "calls": calls,
            "code": latest.error_code,
            "call_id": latest.call_id,
        },
        owner=tool.owner_name,
        url=outbox.page_url(f"/calls/{latest.call_id}"),
    )
