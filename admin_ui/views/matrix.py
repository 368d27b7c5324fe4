"""The matrix of roles and tools, in which a tick lets a role call a tool."""

from typing import NamedTuple

from django.http import HttpResponse
from django.shortcuts import render

from admin_ui.views.pages import PageRequest, number_or_zero, page, paginate
from admin_ui.views.tool_list import filtered_tools
from administration.access_explanation import why_nobody_may_call
from administration.actions import tools as actions
from executor.catalog.lookup import current_catalog
from executor.core.errors import Failure
from registry.identity import TOOL_PERMISSIONS, Identity
from registry.models import Role, Tool

_ROLES_PER_PAGE = 20


class _MatrixRow(NamedTuple):
    tool: Tool
    granted_roles: list[str]
    editable: bool


@page("GET", "POST")
def matrix(request: PageRequest) -> HttpResponse:
    actor = request.actor
    if not actor.may_somewhere(*TOOL_PERMISSIONS) and not actor.may_everywhere("manage_access"):
        raise Failure("forbidden", "Seeing who may call what needs edit_tools, set_policy or manage_access.")
    if request.method == "POST":
        return _set_grant(request)
    tools = Tool.objects.all() if actor.may_everywhere("manage_access") else Tool.objects.managed_by(actor)
    matching = filtered_tools(request, tools).select_related("owner").prefetch_related("roles")
    context = paginate(request, matching.order_by("name"))
    context["rows"] = [
        _MatrixRow(
            tool, granted_roles=tool.policy()["roles"], editable=actor.may("set_policy", tool.owner_name)
        )
        for tool in context["rows"]
    ]
    start = number_or_zero(request.GET.get("roles_from"))
    end = start + _ROLES_PER_PAGE
    roles = list(Role.objects.order_by("name").values_list("name", flat=True)[start : end + 1])
    context["roles"] = roles[:_ROLES_PER_PAGE]
    if len(roles) > _ROLES_PER_PAGE:
        context["next_roles_from"] = end
    return render(request, "access/matrix.html", context)


def _set_grant(request: PageRequest) -> HttpResponse:
    """Saves one checkbox of the matrix."""
    name = request.POST.get("tool", "")
    role = request.POST.get("role", "")
    granted = "granted" in request.POST
    actions.set_role(request.actor, name, role, may_call=granted)
    sentences = [_effect(name, role, granted=granted), *request.impact.warnings(about=name)]
    return render(request, "parts/success.html", {"message": " ".join(sentences)})


def _effect(name: str, role: str, *, granted: bool) -> str:
    """Says what the tick has really changed for someone who has only this role."""
    tool = Tool.objects.get(name=name)
    may_call = current_catalog().entry(Identity(role, roles=frozenset([role])), name) is not None
    saved = f"{name} {'now lists' if granted else 'no longer lists'} {role}"
    if state := why_nobody_may_call(tool):
        return f"{saved}, but nobody can call it, because it {state}."
    if not tool.requires_auth:
        return f"{saved}. That changes nothing for now: anyone may call it, because it needs no key."
    return f"{role} may {'now' if may_call else 'no longer'} call {name}."
