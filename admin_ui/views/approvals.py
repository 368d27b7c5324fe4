"""The list of calls that need approval, and the page on which one is decided."""

from typing import Any, NamedTuple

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
from registry.identity import Identity
from registry.models import Approval, Tool, ToolVersion
from registry.models.approvals import APPROVED, DENIED, PENDING


class _Code(NamedTuple):
    tool: str
    spec: dict[str, str] | None  # It is None if the reader may not see it.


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
    context["rules"] = requested.document(actor).get("rules")
    if definition := _definition_of(requested):
        context |= {
            "description": definition.description,
            "defaults": _defaults(definition, requested),
        }
        # The code is not for a caller who merely asked.
        if Approval.objects.within_authority_of(actor).contains(requested):
            context["code"] = _code_by_tool(actor, requested, definition)
    return render_form(request, "approvals/approval.html", context)


def _definition_of(approval: Approval) -> Definition | None:
    if approval.definition:
        return Definition.from_document(jsontext.loads(approval.definition))
    version = ToolVersion.objects.filter(tool__name=approval.tool, number=approval.version or 0).first()
    return version.definition if version else None


def _defaults(definition: Definition, approval: Approval) -> dict[str, Any]:
    """Returns the values that the tool will use for what the call leaves out."""
    if not isinstance(arguments := approval.arguments, dict):
        return {}
    outline = Outline.of(definition.parameters)
    version = ToolVersion.objects.filter(tool__name=approval.tool, number=approval.version or 0).first()
    defaults = outline.defaults | (version.parsed_plan.defaults if version else {})
    return {
        name: MASK if outline.child(name).secret else defaults[name]
        for name in (*outline.all("properties"), *defaults)
        if name in defaults and name not in arguments
    }


def _code_by_tool(reader: Identity, approval: Approval, definition: Definition) -> list[_Code]:
    """Returns the spec of the tool, and of each that it can call and that is the reader's to approve or manage.

    Otherwise anyone could read another team's code, by asking for a call that reaches both it and their own tool.
    """
    numbers = {each["tool"]: each["version"] for each in approval.covers}
    tools = Tool.objects.filter(name__in=numbers).select_related("owner").order_by("name")
    code = [_Code(approval.tool, _as_text(definition.spec))]
    for tool in tools:
        is_open = reader.may("approve", tool.owner_name) or tool.is_managed_by(reader)
        version = tool.versions.filter(number=numbers[tool.name]).first() if is_open else None
        code.append(_Code(tool.name, _as_text(version.definition.spec) if version else None))
    return code


def _as_text(spec: dict[str, Any]) -> dict[str, str]:
    """Code is left unquoted, so that it reads as it runs."""
    return {name: value if isinstance(value, str) else jsontext.pretty(value) for name, value in spec.items()}
