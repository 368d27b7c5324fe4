from collections.abc import Callable

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render

from admin_ui.diff_table import side_by_side
from admin_ui.views.pages import PageRequest, number_or_zero, page, paginate
from admin_ui.views.tool_page import tool_context
from administration import listing
from administration.actions import versions as version_actions
from administration.publishing.compatibility import breaking_changes
from executor.core.errors import Failure
from registry.models import Tool

_ACTIONS: dict[str, tuple[Callable[..., object], str]] = {
    "publish": (version_actions.publish, "Published"),
    "rollback": (version_actions.rollback, "Rolled back to"),
    "withdraw": (version_actions.withdraw, "Withdrew"),
}


@page()
def versions(request: PageRequest, name: str) -> HttpResponse:
    return _versions(request, listing.managed_tool(request.actor, name))


def _versions(request: PageRequest, tool: Tool, status: int = 200, **more: object) -> HttpResponse:
    found = paginate(request, tool.versions.order_by("-number").defer("written", "derived", "plan"))
    new = listing.numbered_version(
        tool, number_or_zero(request.GET.get("to")) or found["rows"][0].number if found["rows"] else 1
    )
    old = listing.numbered_version(tool, number_or_zero(request.GET.get("from")) or max(1, new.number - 1))
    context = tool_context(request.actor, tool) | found
    context |= {
        "rows": [(version, version.state_in(tool)) for version in found["rows"]],
        "old": old,
        "new": new,
        "diff": side_by_side(old.written, new.written),
    }
    return render(request, "tools/versions.html", context | more, status=status)


@page("POST")
def change_version(request: PageRequest, name: str) -> HttpResponse:
    tool, form = listing.managed_tool(request.actor, name), request.POST
    number, chosen = number_or_zero(form.get("version")), form.get("action", "")
    if chosen not in _ACTIONS or not number:
        raise Failure("bad_request", "Choose a version and an action.")
    action, done = _ACTIONS[chosen]
    definition = listing.numbered_version(tool, number).definition
    if chosen == "publish" and "confirmed" not in form and (breaks := breaking_changes(tool, definition)):
        return _versions(request, tool, breaking_changes=breaks, number=number)
    try:
        action(request.actor, name, number, revision=number_or_zero(form.get("revision")) or None)
    except Failure as failure:
        return _versions(request, tool, failure.status, failure=failure)
    messages.success(request, f"{done} version {number}.")
    return redirect("versions", name)
