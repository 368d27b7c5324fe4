"""A tool's Summary tab, and the context that all its tabs share."""

from typing import Any

from django.http import HttpResponse
from django.shortcuts import render

from admin_ui import snippets
from admin_ui.graph_layout import lay_out_steps
from admin_ui.suggestions import tools_shown_to
from admin_ui.views.calls import newest_first
from admin_ui.views.overview import period_context
from admin_ui.views.pages import PageRequest, page
from admin_ui.views.tool_list import may_see_traffic
from administration import listing
from administration.monitoring import canaries, traffic
from executor.kinds import KINDS, is_from_deployment
from executor.pipeline.caching import is_cacheable
from registry.identity import Identity
from registry.models import CallRecord, Tool
from registry.models.canaries import FAILED


def tool_context(actor: Identity, tool: Tool) -> dict[str, Any]:
    """Returns the template context for the heading and tabs of a tool's pages."""
    return {
        "tool": tool,
        "managed": tool.is_managed_by(actor),
        "reads_all_calls": actor.may("read_audit", tool.owner_name),
        "may_edit": actor.may("edit_tools", tool.owner_name),
        "may_set_policy": actor.may("set_policy", tool.owner_name),
        "allows_canary": _allows_canary(tool),
    }


def _allows_canary(tool: Tool) -> bool:
    is_live = tool.published is not None and not tool.archived_at
    return is_live and not tool.canary and not is_from_deployment(tool.shown.kind)


def _comparison_to_show(tool: Tool) -> canaries.Comparison | None:
    """A canary that failed stays on the page until another version is published."""
    canary = canaries.latest_canary(tool)
    if canary and canary.ending in ("", FAILED) and canary.baseline_id == tool.published_id:
        return canaries.compare(canary)
    return None


@page()
def tool_page(request: PageRequest, name: str) -> HttpResponse:
    actor = request.actor
    tool = (Tool.objects.with_details().named(name) & tools_shown_to(actor)).first()
    if tool is None:
        tool = listing.visible_tool(actor, name)  # This raises the same error as the API does.
    definition = tool.shown.definition
    context = tool_context(actor, tool) | period_context(request, tool)
    calls = CallRecord.objects.readable_by(actor).filter(tool=name)
    context |= {
        "definition": definition,
        "is_cacheable": is_cacheable(tool.shown.parsed_plan),
        "parameters": definition.public_parameters,
        "snippets": snippets.for_tool(request, actor, tool),
        "rows": newest_first(calls)[:10],
    }
    if may_see_traffic(actor, tool):
        context |= traffic.over_time(context["period"], Tool.objects.filter(pk=tool.pk))
        context["comparison"] = _comparison_to_show(tool)
        context["graph"] = lay_out_steps(KINDS[definition.kind].steps(definition.spec))
    return render(request, "tools/tool.html", context)
