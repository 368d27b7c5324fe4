"""A tool's Versions tab: comparing, publishing, rolling back and withdrawing versions."""

import functools
from collections.abc import Callable
from typing import NamedTuple

from django.http import HttpResponse
from django.shortcuts import redirect
from django.urls import reverse

from admin_ui.diff_table import side_by_side
from admin_ui.forms.submissions import report_done
from admin_ui.views.pages import PageRequest, form_is_on, number_or_zero, page, paginate, render_form
from admin_ui.views.tool_page import tool_context
from administration import listing
from administration.actions import versions as version_actions
from administration.actions.canaries import publish_canary, stop_canary
from executor.core.errors import Failure
from registry.models import Tool, ToolVersion


class _VersionAction(NamedTuple):
    run: Callable[..., object]
    verb: str
    past_tense: str


class _VersionRow(NamedTuple):
    version: ToolVersion
    state: str


_ACTIONS = {
    "publish": _VersionAction(version_actions.publish, "Publish", "Published"),
    "rollback": _VersionAction(version_actions.rollback, "Roll back", "Rolled back to"),
    "withdraw": _VersionAction(version_actions.withdraw, "Withdraw", "Withdrew"),
    "canary": _VersionAction(publish_canary, "Publish", "Published a canary of"),
    "stop": _VersionAction(stop_canary, "Stop", "Stopped the canary of"),
}


@page()
def versions(request: PageRequest, name: str) -> HttpResponse:
    return _render_versions(request, listing.managed_tool(request.actor, name))


def _render_versions(request: PageRequest, tool: Tool, **extra_context: object) -> HttpResponse:
    """Lists the versions beside a diff. By default it compares the newest one listed with the one before it."""
    context = paginate(request, tool.versions.order_by("-number").defer("written", "derived", "plan"))
    listed = context["rows"]
    new_number = (number_or_zero(request.GET.get("to")) or listed[0].number) if listed else 1
    new = listing.numbered_version(tool, new_number)
    old = listing.numbered_version(tool, number_or_zero(request.GET.get("from")) or max(1, new.number - 1))
    context |= tool_context(request.actor, tool)
    context |= {
        "rows": [_VersionRow(version, version.state_in(tool)) for version in listed],
        "may_be_canary": context["may_edit"]
        and context["allows_canary"]
        and new.state_in(tool) in ("draft", "withdrawn"),
        "old": old,
        "new": new,
        "diff": side_by_side(old.written, new.written),
    }
    return render_form(request, "tools/versions.html", context | extra_context)


@form_is_on("versions")
@page("POST")
def change_version(request: PageRequest, name: str) -> HttpResponse:
    tool = listing.managed_tool(request.actor, name)
    form = request.POST
    number = number_or_zero(form.get("version"))
    action_name = form.get("action", "")
    if action_name not in _ACTIONS or not number:
        raise Failure("bad_request", "Choose a version and an action.")
    action = _ACTIONS[action_name]
    run = action.run
    done = f"{action.past_tense} version {number}."
    if action_name == "canary":
        percent = number_or_zero(form.get("percent"))
        run = functools.partial(run, percent=percent)
        done = f"Version {number} now runs for {percent}% of callers and users."
    try:
        run(request.actor, name, number, revision=number_or_zero(form.get("revision")) or None)
    except Failure as failure:
        return _render_versions(
            request,
            tool,
            failure=failure,
            verb=action.verb,
            not_done="Nothing was changed.",
            cancel_url=reverse("versions", args=[name]),
        )
    report_done(request, done)
    return redirect("tool" if action_name == "canary" else "versions", name)
