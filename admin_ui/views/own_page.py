"""A person's own page: how to connect a client, what they may call, and what they have called."""

from typing import Any

from django.http import HttpResponse
from django.shortcuts import render
from django.utils.text import slugify

from admin_ui import client_settings
from admin_ui.snippets import site_url
from admin_ui.views.calls import newest_first
from admin_ui.views.connected_accounts import accounts_with_links
from admin_ui.views.pages import PageRequest, page, paginate, query_text
from administration.actions import oauth_grants
from administration.listing import brief_document
from executor.core.errors import Failure
from registry.identity import Identity
from registry.models import CallRecord, Tool, Toolset

_TOOLS_PER_PAGE = 10
_MAX_LINES = 8


@page()
def own_page(request: PageRequest) -> HttpResponse:
    actor = request.actor
    toolset = _chosen_toolset(request)
    context = _client_context(request, toolset) | _tools_context(request, toolset)
    waiting = request.pending_approvals.filter(scope=actor.scope).defer("arguments").order_by("-id")
    context |= {"waiting": waiting[:_MAX_LINES], "more_waiting": max(0, waiting.count() - _MAX_LINES)}
    # The date leaves out the calls of a deleted caller with the same name.
    calls = CallRecord.objects.filter(caller=actor.name, started_at__gte=actor.created_at)
    context["calls"] = newest_first(calls.exclude(door="nested"))[:_MAX_LINES]
    context["grants"] = oauth_grants.of_person(actor)
    context["accounts"] = accounts_with_links(actor)
    return render(request, "own/page.html", context)


def _chosen_toolset(request: PageRequest) -> Toolset | None:
    name = query_text(request, "toolset")
    toolset = Toolset.objects.named(name).first()
    if name and toolset is None:
        raise Failure(
            "not_found", f"There is no toolset named '{name}'. Your page lists those that you can use."
        )
    return toolset


def _toolsets_with_tools(person: Identity) -> list[Toolset]:
    """Reads the person's tools once, since a query for each toolset would scan them all again."""
    toolsets = list(Toolset.objects.order_by("name"))
    rows = Tool.objects.callable_by(person).values_list("name", "tags") if toolsets else ()
    names = {name for name, _ in rows}
    tags = {tag.lower() for _, tool_tags in rows for tag in tool_tags}
    return [
        each
        for each in toolsets
        if names.intersection(each.tools) or tags.intersection(map(str.lower, each.tags))
    ]


def _client_context(request: PageRequest, toolset: Toolset | None) -> dict[str, Any]:
    name, url = "toolcrib", f"{site_url(request)}/mcp"
    if toolset:  # A name of its own lets a client hold several toolsets.
        name, url = f"{name}-{slugify(toolset.name.replace('.', '-'))}", f"{url}/{toolset.name}"
    return {
        "toolset": toolset,
        "toolsets": _toolsets_with_tools(request.actor),
        "client_settings": client_settings.for_address(name, url),
        "may_be_public": client_settings.may_be_public(url),
    }


def _tools_context(request: PageRequest, toolset: Toolset | None) -> dict[str, Any]:
    tools = Tool.objects.callable_by(request.actor.in_toolset(toolset.name) if toolset else request.actor)
    matching = tools.mentioning(query_text(request, "q")).select_related("published").order_by("name")
    context = paginate(request, matching, _TOOLS_PER_PAGE)
    described = [(tool, brief_document(tool)["description"]) for tool in context.pop("rows")]
    return context | {"tools": described, "tool_count": tools.count()}
