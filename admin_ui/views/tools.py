from collections.abc import Callable
from typing import Any

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render

from admin_ui.views.pages import PageRequest, one_page, page, query_text
from executor import listing
from executor.actions import tools as actions
from executor.errors import Failure
from executor.publishing.compatibility import breaking_changes
from registry.models import Tool

_VERSION_ACTIONS: dict[str, tuple[Callable[..., object], str]] = {
    "publish": (actions.publish, "Published version {named}."),
    "rollback": (actions.rollback, "Rolled back to version {named}."),
    "withdraw": (actions.withdraw, "Withdrew version {named}."),
}


@page()
def tool_list(request: PageRequest) -> HttpResponse:
    actor, archived = request.actor, "archived" in request.GET
    managed = Tool.objects.managed_by(actor).filter(archived_at__isnull=not archived)
    tools = managed if archived else managed | Tool.objects.callable_by(actor)
    found = one_page(request, tools.mentioning(query_text(request, "q")).with_details().order_by("name"))
    rows = [{"tool": tool, "managed": tool.is_managed_by(actor)} for tool in found["rows"]]
    return render(request, "tools/list.html", found | {"rows": rows, "archived": archived})


@page()
def versions(request: PageRequest, name: str) -> HttpResponse:
    tool = listing.managed_tool(request.actor, name)
    found = one_page(request, tool.versions.order_by("-number"))
    context: dict[str, Any] = {
        "tool": tool,
        "rows": [(version, version.state_in(tool)) for version in found["rows"]],
        "may_edit": request.actor.may("edit_tools", tool.owner_name),
    }
    return render(request, "tools/versions.html", found | context)


@page("POST")
def change_version(request: PageRequest, name: str) -> HttpResponse:
    sent, chosen = request.POST.get("version", ""), request.POST.get("action", "")
    if chosen not in _VERSION_ACTIONS or not sent.isdecimal() or len(sent) > 9:
        raise Failure("bad_request", "Choose a version and an action.")
    action, done = _VERSION_ACTIONS[chosen]
    tool = listing.managed_tool(request.actor, name)
    if (
        chosen == "publish"
        and "confirmed" not in request.POST
        and (breaks := breaking_changes(tool, listing.numbered_version(tool, int(sent)).definition))
    ):
        return render(request, "tools/confirm.html", {"tool": tool, "number": sent, "breaks": breaks})
    action(request.actor, name, int(sent))
    messages.success(request, done.format(named=sent))
    return redirect("versions", name)


@page("POST")
def archive(request: PageRequest, name: str) -> HttpResponse:
    actions.archive(request.actor, name)
    messages.success(request, f"Archived {name}. Publishing it again brings it back.")
    return redirect("tools")
