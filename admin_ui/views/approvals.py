"""The list of calls that need approval, and the page on which one is decided."""

from typing import Any

from django.db.models import Q
from django.http import HttpResponse
from django.shortcuts import redirect, render

from admin_ui.forms.submissions import report_done
from admin_ui.views.pages import PageRequest, page, paginate, render_form
from administration.actions import approvals as actions
from executor.core.errors import Failure
from executor.schemas.masking import MASK
from executor.schemas.outline import Outline
from registry import jsontext
from registry.definitions import Definition
from registry.models import Approval, ToolVersion
from registry.models.approvals import APPROVED, DENIED, PENDING


@page()
def inbox(request: PageRequest) -> HttpResponse:
    readable = Approval.objects.readable_by(request.actor)
    past = "past" in request.GET
    pending = readable.in_state(PENDING)
    rows = readable.exclude(pk__in=pending).order_by("-id") if past else pending.order_by("id")
    return render(request, "approvals/inbox.html", paginate(request, rows) | {"past": past})


@page("GET", "POST")
def approval(request: PageRequest, approval_id: str) -> HttpResponse:
    actor = request.actor
    context: dict[str, Any] = {}
    requested = actions.find_approval(actor, approval_id)
    if request.method == "POST":
        state = request.POST.get("decision", "")
        if state not in (APPROVED, DENIED):
            raise Failure("bad_request", "Choose Approve or Deny.")
        try:
            decided = actions.decide(actor, approval_id, state, request.POST.get("reason", ""))
            report_done(request, f"You {state} the call to {decided.tool}.")
            return redirect("approvals")
        except Failure as failure:
            context["failure"] = failure
            requested.refresh_from_db()
    context |= {"approval": requested, "obstacle": actions.refusal_to_decide(actor, requested)}
    if definition := _definition_of(requested):
        context |= {
            "description": definition.description,
            "defaults": _defaults(definition, requested.arguments),
        }
        # The code is not for a caller who merely asked.
        if Approval.objects.within_authority_of(actor).contains(requested):
            context["code"] = _code_by_tool(requested, definition)
    return render_form(request, "approvals/approval.html", context)


def _definition_of(approval: Approval) -> Definition | None:
    if approval.definition:
        return Definition.from_document(jsontext.loads(approval.definition))
    version = ToolVersion.objects.filter(tool__name=approval.tool, number=approval.version or 0).first()
    return version.definition if version else None


def _defaults(definition: Definition, arguments: Any) -> dict[str, Any]:
    """Returns the values that the tool will use for what the call leaves out."""
    if not isinstance(arguments, dict):
        return {}
    outline = Outline.of(definition.parameters)
    return {
        name: MASK if outline.child(name).secret else part.schema["default"]
        for name in outline.all("properties")
        if name not in arguments
        for part in outline.child(name).parts
        if "default" in part.schema
    }


def _code_by_tool(approval: Approval, definition: Definition) -> dict[str, dict[str, str]]:
    """Returns the spec of the tool and of each that it can call. Code is left unquoted, so that it reads as it runs."""
    covered = Q(pk=None)
    for each in approval.covers:
        covered |= Q(tool__name=each["tool"], number=each["version"])
    specs = {
        version.tool.name: version.definition.spec
        for version in ToolVersion.objects.filter(covered).select_related("tool")
    }
    return {
        name: {
            field: value if isinstance(value, str) else jsontext.pretty(value)
            for field, value in spec.items()
        }
        for name, spec in ({approval.tool: definition.spec} | specs).items()
    }
