"""The home page: traffic, pending approvals and the state of the system."""

from typing import Any

from django.http import HttpResponse
from django.shortcuts import render

from admin_ui import snippets
from admin_ui.views.pages import PageRequest, page
from administration.monitoring import status, traffic
from executor.guards.authentication import rejections_today
from registry.models import CallRecord, Tool


def period_context(request: PageRequest) -> dict[str, Any]:
    """Returns the template context for the period that the charts cover."""
    name = request.GET.get("period", "")
    period = traffic.PERIODS.get(name, traffic.PERIODS["day"])
    return {"periods": traffic.PERIODS, "period": period, "since": period.since.isoformat()}


def _has_served_a_call() -> bool:
    """Tells whether any call has succeeded, apart from the runs in the editor and of saved tests."""
    return CallRecord.objects.filter(outcome="ok").exclude(door__in=("console", "test")).exists()


@page()
def overview(request: PageRequest) -> HttpResponse:
    actor = request.actor
    context = period_context(request)
    context["waiting"] = request.pending_approvals.order_by("id")[:5]
    if actor.may_somewhere(*traffic.PERMISSIONS):
        tools = traffic.monitored_tools(actor)
        context |= traffic.over_time(context["period"], tools)
        context |= traffic.worst_tools(context["period"], tools)
    if actor.admin and not _has_served_a_call():
        newest = Tool.objects.callable_by(actor).order_by("-updated_at").first()
        context["first_steps"] = {"tool": newest, "snippets": newest and snippets.for_tool(request, newest)}
    return render(request, "overview.html", context)


@page()
def system_status(request: PageRequest) -> HttpResponse:
    """Returns a fragment that loads separately, because it starts a sandbox worker and may wait for Redis."""
    parts = status.storage_status() + status.sandbox_status()
    return render(request, "parts/status.html", {"parts": parts, "turned_away": rejections_today()})
