"""Who may call what: the matrix of roles and tools, and the explanation of one pair."""

from typing import Any

from django.http import HttpResponse
from django.shortcuts import render

from admin_ui.views.pages import PageRequest, number_or_zero, page, paginate, query_text
from admin_ui.views.tool_list import filtered_tools
from administration import listing
from administration.access_explanation import explain
from administration.actions import tools as actions
from administration.changes import changing
from executor.core.errors import Failure
from registry.identity import TOOL_PERMISSIONS
from registry.models import Role, Tool

_ROLES_ACROSS = 20


@page("GET", "POST")
def matrix(request: PageRequest) -> HttpResponse:
    actor = request.actor
    if not actor.may_somewhere(*TOOL_PERMISSIONS) and not actor.may_everywhere("manage_access"):
        raise Failure("forbidden", "Seeing who may call what needs edit_tools, set_policy or manage_access.")
    if request.method == "POST":
        return _grant(request)
    tools = Tool.objects.all() if actor.may_everywhere("manage_access") else Tool.objects.managed_by(actor)
    found = paginate(
        request,
        filtered_tools(request, tools).select_related("owner").prefetch_related("roles").order_by("name"),
    )
    first = number_or_zero(request.GET.get("roles_from"))
    roles = list(
        Role.objects.order_by("name").values_list("name", flat=True)[first : first + _ROLES_ACROSS + 1]
    )
    context = {
        "rows": [
            (tool, tool.policy()["roles"], actor.may("set_policy", tool.owner_name)) for tool in found["rows"]
        ],
        "roles": roles[:_ROLES_ACROSS],
        "more_roles": len(roles) > _ROLES_ACROSS and first + _ROLES_ACROSS,
    }
    return render(request, "access/matrix.html", found | context)


def _grant(request: PageRequest) -> HttpResponse:
    name, role, granted = (
        request.POST.get("tool", ""),
        request.POST.get("role", ""),
        "granted" in request.POST,
    )
    with changing():
        others = set(listing.managed_tool(request.actor, name).policy()["roles"]) - {role}
        actions.set_policy(request.actor, name, {"roles": [*others, *[role] * granted]})
    done = f"{role} may {'now' if granted else 'no longer'} call {name}."
    return render(request, "parts/success.html", {"done": done})


@page()
def explanation(request: PageRequest) -> HttpResponse:
    context: dict[str, Any] = {}
    if name := query_text(request, "tool"):
        try:
            context["report"] = explain(request.actor, name, query_text(request, "caller"))
        except Failure as failure:
            return render(request, "access/explain.html", {"failure": failure}, status=failure.status)
    return render(request, "access/explain.html", context)
