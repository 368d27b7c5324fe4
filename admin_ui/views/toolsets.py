"""The list of toolsets, and the page that shows and edits one."""

import re
from typing import Any

from django.db.models import Q
from django.http import HttpResponse, QueryDict
from django.shortcuts import redirect, render

from admin_ui.forms.edit_conflicts import fingerprint, refuse_if_changed, refuse_if_taken
from admin_ui.forms.owners import owner_choices
from admin_ui.forms.submissions import report_done
from admin_ui.snippets import site_url
from admin_ui.toolset_preview import BYTES_PER_TOKEN, preview
from admin_ui.views.pages import PageRequest, page, paginate, query_text, render_form
from administration.actions import toolsets as actions
from executor.core.errors import Failure
from registry.identity import TOOL_PERMISSIONS
from registry.models import Tool, Toolset

_MODES = {
    "list": "List every tool",
    "search": "Offer only search_tools and call_tool",
    "code": "Offer only search_tools and run_code",
}


@page()
def toolset_list(request: PageRequest) -> HttpResponse:
    text = query_text(request, "q")
    found = Toolset.objects.filter(Q(name__icontains=text) | Q(description__icontains=text))
    context = paginate(request, found.select_related("owner").order_by("name"))
    toolsets = list(context["rows"])
    counts = Tool.objects.callable_by(request.actor).count_chosen_by(toolsets)
    context["rows"] = list(zip(toolsets, counts, strict=True))
    return render(request, "toolsets/list.html", context)


@page("GET", "POST")
def toolset(request: PageRequest, name: str | None = None) -> HttpResponse:
    actor, form = request.actor, request.POST
    if name is None:
        actions.require_toolset_rights(actor)
    stored = actions.find_toolset(actor, name) if name else None
    document = actions.document_for(actor, stored) if stored else {}
    context: dict[str, Any] = {}
    if request.method == "POST":
        target = name or form.get("name", "").strip()
        try:
            if "delete" in form:
                actions.delete_toolset(actor, target)
                report_done(request, f"Deleted {target}.")
                return redirect("toolsets")
            refuse_if_taken(Toolset, name, target)
            refuse_if_changed(form, document)
            actions.save_toolset(actor, target, _read_form(form, document))
            report_done(request, f"Saved {target}.")
            return redirect("toolset", target)
        except Failure as failure:
            context |= {"failure": failure, "verb": "Delete" if "delete" in form else "Save"}
    if stored:
        context |= _preview_context(request, stored)
    context |= {
        "toolset": stored,
        "may_edit": stored is None or stored.is_managed_by(actor),
        "document": document,
        "tool_names": "\n".join(document.get("tools", ())),
        "seen": fingerprint(document),
        "modes": _MODES,
        "owners": owner_choices(actor, *TOOL_PERMISSIONS),
    }
    return render_form(request, "toolsets/toolset.html", context)


def _preview_context(request: PageRequest, stored: Toolset) -> dict[str, Any]:
    site = site_url(request)
    context = {"address": f"{site}/mcp/{stored.name}", "bytes_per_token": BYTES_PER_TOKEN}
    try:
        seen = preview(request.actor, stored, query_text(request, "caller"))
    except Failure as failure:
        return context | {"preview_problem": failure.message}
    return context | {"preview": seen} | paginate(request, seen.tools)


def _read_form(form: QueryDict, stored: dict[str, Any]) -> dict[str, Any]:
    def split_at_commas(field: str) -> list[str]:
        text = form.get(field, "")
        if text == ", ".join(stored.get(field, ())):  # A name that came through the API may hold a comma.
            return list(stored.get(field, ()))
        return [part.strip() for part in text.split(",") if part.strip()]

    return {
        "description": form.get("description", "").replace("\r\n", "\n").strip(),
        "tools": re.findall(r"[^\s,]+", form.get("tools", "")),
        "tags": split_at_commas("tags"),
        "owner": form.get("owner") or None,
        "mode": form.get("mode", "list"),
        "ignore_arguments": split_at_commas("ignore_arguments"),
    }
