"""The home page: traffic, pending approvals and the state of the system."""

from typing import Any
from urllib.parse import urlencode

from django.db.models import Count, QuerySet
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse

from admin_ui import snippets
from admin_ui.views.pages import PageRequest, page
from administration.audit import verdicts
from administration.import_export.mcp.findings import needing_attention
from administration.monitoring import status, traffic
from executor.guards.authentication import rejections_today
from registry.identity import Identity
from registry.models import CallRecord, Tool

_MAX_UNKNOWN_NAMES = 6


def period_context(request: PageRequest, tool: Tool | None = None) -> dict[str, Any]:
    """Returns the template context for the charts' period, and for the links from their figures to the log."""
    name = request.GET.get("period", "")
    period = traffic.PERIODS.get(name, traffic.PERIODS["day"])
    return {"periods": traffic.PERIODS, "period": period, "log_url": log_url(request.actor, period, tool)}


def log_url(reader: Identity, period: traffic.Period, tool: Tool | None = None) -> str | None:
    """Returns the address of the calls that the figures count, or None if the reader may not read them all."""
    filters = {"since": period.since.isoformat()}
    if tool:
        filters |= {"tool": tool.name, "known": "yes"}
        may_read = reader.may("read_audit", tool.owner_name)
    elif traffic.monitored_tools(reader) is None:
        may_read = reader.may_everywhere("read_audit")
    else:
        teams = reader.owners(*traffic.PERMISSIONS)
        filters["owner"] = ", ".join(sorted(teams))
        may_read = teams == reader.owners("read_audit")
    return f"{reverse('calls')}?{urlencode(filters)}" if may_read else None


def _unknown_names(period: traffic.Period) -> QuerySet[CallRecord, Any]:
    """Returns the names that were called most often though no tool has them."""
    calls = CallRecord.objects.filter(
        outcome="unknown_tool", subject=None, started_at__gte=period.since
    ).traffic()
    return calls.values("tool").annotate(errors=Count("pk")).order_by("-errors", "tool")[:_MAX_UNKNOWN_NAMES]


@page()
def overview(request: PageRequest) -> HttpResponse:
    actor = request.actor
    if not actor.has_permissions:
        return redirect("own-page")
    context = period_context(request)
    period = context["period"]
    context["waiting"] = request.pending_approvals.order_by("id")[:5]
    context["mcp_findings"] = needing_attention(actor)
    if actor.may_somewhere(*traffic.PERMISSIONS):
        tools = traffic.monitored_tools(actor)
        context |= traffic.over_time(period, tools)
        worst = traffic.worst_tools(period, tools)
        context["failing"] = [(ranked, log_url(actor, period, ranked.tool)) for ranked in worst.failing]
        context["slow"] = [(ranked, log_url(actor, period, ranked.tool)) for ranked in worst.slow]
        context["errors_without_tool"] = max(0, context["total"].errors - worst.errors)
        if actor.may_everywhere("read_audit"):
            context["unknown_names"] = _unknown_names(period)
    if actor.may_everywhere("read_audit"):
        context["verdict"] = verdicts.latest(actor)
    if actor.admin and not CallRecord.objects.traffic().exists():
        newest = Tool.objects.callable_by(actor).order_by("-updated_at").first()
        context["first_steps"] = {
            "tool": newest,
            "snippets": newest and snippets.for_tool(request, actor, newest),
        }
    return render(request, "overview.html", context)


@page()
def system_status(request: PageRequest) -> HttpResponse:
    """Returns a fragment that loads separately, because it starts a sandbox worker and may wait for Redis."""
    parts = status.storage_status() + status.sandbox_status()
    return render(request, "parts/status.html", {"parts": parts, "turned_away": rejections_today()})
