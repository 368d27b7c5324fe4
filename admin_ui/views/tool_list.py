"""The list of tools, with its filters."""

from collections.abc import Iterable
from typing import NamedTuple

from django.db.models import Q, QuerySet
from django.http import HttpResponse
from django.shortcuts import render

from admin_ui.forms.edit_conflicts import fingerprint
from admin_ui.suggestions import tools_shown_to
from admin_ui.views.overview import log_url
from admin_ui.views.pages import PageRequest, page, paginate, query_text
from administration.monitoring import traffic
from executor.kinds import KINDS
from registry.definitions import EFFECTS
from registry.identity import Identity
from registry.models import Role, Tool

_FEW_TOOLS = 8  # Up to this many, as on a first start, a filter by effect would only take up room.
_STATE_FILTERS = {
    "live": Q(enabled=True, published__isnull=False),
    "draft": Q(latest__published_at=None) | Q(published=None),
    "canary": Q(canary__isnull=False),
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
    if (effect := query_text(request, "effect")) in EFFECTS:
        matching = matching.with_effect(effect)
    if role or state in ("draft", "canary"):
        # These filters would reveal a tool's policy and drafts to someone who may only call it.
        matching = matching.covered_by(request.actor, *traffic.PERMISSIONS)
    if role:
        matching = matching.filter(roles__name=role)
    if tag := query_text(request, "tag"):
        matching = matching.tagged(tag)
    return matching & tools


def changeable_names(request: PageRequest) -> list[str]:
    """Returns every tool that matches the filters, on any page, and whose policy the person may set."""
    tools = filtered_tools(request, Tool.objects.covered_by(request.actor, "set_policy"))
    return list(tools.order_by("name").values_list("name", flat=True))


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
    if actor.may_somewhere("set_policy") and (context["next_page"] or context["previous_page"]):
        names = changeable_names(request)
        context |= {"changeable": len(names), "seen": fingerprint(names)}
    context["filters"] = _select_filters(request, visible)
    return render(request, "tools/list.html", context)


def _select_filters(request: PageRequest, visible: QuerySet[Tool]) -> list[_SelectFilter]:
    tag_lists = visible.filter(archived_at=None).values_list("tags", flat=True).distinct()
    may_see_roles = request.actor.may_somewhere(*traffic.PERMISSIONS)
    has_effect_filter = bool(query_text(request, "effect")) or visible[_FEW_TOOLS:].exists()
    options_by_name: dict[str, Iterable[str]] = {
        "kind": KINDS,
        "effect": EFFECTS if has_effect_filter else [],
        "state": _STATE_FILTERS,
        "tag": sorted({tag for tags in tag_lists for tag in tags}),
        "role": Role.objects.order_by("name").values_list("name", flat=True) if may_see_roles else [],
    }
    return [
        _SelectFilter(name, options, query_text(request, name)) for name, options in options_by_name.items()
    ]
