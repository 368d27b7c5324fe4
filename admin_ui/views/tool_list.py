"""The list of tools, with its filters and the buttons that enable or disable many at once."""

from collections.abc import Iterable
from typing import NamedTuple

from django.db.models import Q, QuerySet
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.template.defaultfilters import pluralize
from django.urls import reverse

from admin_ui.forms.submissions import report_done
from admin_ui.suggestions import tools_shown_to
from admin_ui.views.overview import log_url
from admin_ui.views.pages import PageRequest, failure_page, form_is_on, page, paginate, query_text
from administration.actions import tools as actions
from administration.monitoring import traffic
from executor.core.errors import Failure
from executor.kinds import KINDS
from registry.identity import Identity
from registry.models import Role, Tool

_STATE_FILTERS = {
    "live": Q(enabled=True, published__isnull=False),
    "draft": Q(latest__published_at=None) | Q(published=None),
    "disabled": Q(enabled=False),
    "archived": Q(),  # `filtered_tools` tests this one, since every other state must exclude it.
}


class _SelectFilter(NamedTuple):
    name: str
    options: Iterable[str]
    chosen: str


def may_see_traffic(reader: Identity, tool: Tool) -> bool:
    return any(reader.may(permission, tool.owner_name) for permission in traffic.PERMISSIONS)


def filtered_tools(request: PageRequest, tools: QuerySet[Tool]) -> QuerySet[Tool]:
    """Narrows `tools` by the search text and filters in the request's query."""
    state = query_text(request, "state")
    role = query_text(request, "role")
    matching = Tool.objects.mentioning(query_text(request, "q"))
    matching = matching.filter(_STATE_FILTERS.get(state, Q()), archived_at__isnull=state != "archived")
    if kind := query_text(request, "kind"):
        matching = matching.filter(Q(published__kind=kind) | Q(published=None, latest__kind=kind))
    if role or state == "draft":
        # These filters would reveal a tool's policy and drafts to someone who may only call it.
        matching = matching.covered_by(request.actor, *traffic.PERMISSIONS)
    if role:
        matching = matching.filter(roles__name=role)
    if tag := query_text(request, "tag"):
        matching = matching.tagged(tag)
    return matching & tools


@page()
def tool_list(request: PageRequest) -> HttpResponse:
    actor = request.actor
    visible = tools_shown_to(actor)
    context = paginate(
        request, filtered_tools(request, visible).order_by("name").values_list("pk", flat=True)
    )
    tool_ids = context["rows"]
    last_day = traffic.last_day_of(tool_ids)
    context["rows"] = [
        {
            "tool": tool,
            "may_set_policy": actor.may("set_policy", tool.owner_name),
            "traffic": last_day[tool.pk] if may_see_traffic(actor, tool) else None,
            "log_url": log_url(actor, traffic.PERIODS["day"], tool),
        }
        for tool in Tool.objects.with_details().filter(pk__in=tool_ids).order_by("name")
    ]
    context["filters"] = _select_filters(request, visible)
    return render(request, "tools/list.html", context)


def _select_filters(request: PageRequest, visible: QuerySet[Tool]) -> list[_SelectFilter]:
    tag_lists = visible.filter(archived_at=None).values_list("tags", flat=True).distinct()
    may_see_roles = request.actor.may_somewhere(*traffic.PERMISSIONS)
    options_by_name: dict[str, Iterable[str]] = {
        "kind": KINDS,
        "state": _STATE_FILTERS,
        "tag": sorted({tag for tags in tag_lists for tag in tags}),
        "role": Role.objects.order_by("name").values_list("name", flat=True) if may_see_roles else [],
    }
    return [
        _SelectFilter(name, options, query_text(request, name)) for name, options in options_by_name.items()
    ]


@form_is_on("tools")
@page("POST")
def set_enabled(request: PageRequest) -> HttpResponse:
    """Enables or disables the chosen tools, and returns to the list with its filters."""
    names = request.POST.getlist("names")
    enabled = request.POST.get("enabled") == "true"
    list_url = f"{reverse('tools')}?{request.GET.urlencode()}".rstrip("?")
    try:
        actions.set_enabled(request.actor, names, enabled)
    except Failure as failure:
        return failure_page(request, failure, verb="Enable" if enabled else "Disable", cancel_url=list_url)
    verb = "Enabled" if enabled else "Disabled"
    report_done(request, f"{verb} {len(names)} tool{pluralize(len(names))}.")
    return redirect(list_url)
