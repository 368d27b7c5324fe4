"""The form on a tool's Policy tab that says what is redacted, and tries that on a sample."""

from typing import Any

from django.http import HttpResponse
from django.shortcuts import redirect, render

from admin_ui.forms.edit_conflicts import fingerprint, refuse_if_changed
from admin_ui.forms.submissions import report_done
from admin_ui.redaction_form import RedactionForm
from admin_ui.views.pages import PageRequest, form_is_on, page, render_form
from admin_ui.views.tool_page import tool_context
from administration import listing
from administration.actions import tools as actions
from administration.publishing.redaction import redact_sample
from executor.core.errors import Failure
from executor.redaction.redactor import parsed_json
from registry.identity import Identity
from registry.models import Tool


def redaction_context(
    actor: Identity, tool: Tool, posted: RedactionForm | None = None, failure: Failure | None = None
) -> dict[str, Any]:
    """Returns what tools/redaction.html needs, as `redaction`."""
    form = posted or RedactionForm.from_policy(tool.redact)
    mistakes = failure.details if failure else []
    return {
        "form": form,
        "fields": form.bound(actor, mistakes, is_editable=actor.may("set_policy", tool.owner_name)),
        "seen": fingerprint({"redact": tool.redact}),
        "is_open": bool(tool.redact or posted),
    }


@form_is_on("policy")
@page("POST")
def save(request: PageRequest, name: str) -> HttpResponse:
    actor = request.actor
    tool = listing.managed_tool(actor, name)
    form = RedactionForm.from_post(request.POST)
    try:
        refuse_if_changed(request.POST, {"redact": tool.redact})
        actions.set_policy(actor, name, {"redact": form.document(tool.redact)}, revision=tool.revision)
    except Failure as failure:
        redaction = redaction_context(actor, tool, form, failure) | {"sample": request.POST.get("sample", "")}
        context = tool_context(actor, tool) | {"redaction": redaction, "failure": failure, "verb": "Save"}
        return render_form(request, "tools/redaction_refused.html", context)
    report_done(request, "Saved the redaction. It applies from the next call.")
    return redirect("policy", name)


@page("POST")
def try_on_sample(request: PageRequest, name: str) -> HttpResponse:
    """Uses the fields as they are typed. Someone who may only read them tries the stored ones."""
    tool = listing.managed_tool(request.actor, name)
    redact = tool.redact
    if request.actor.may("set_policy", tool.owner_name):
        redact = RedactionForm.from_post(request.POST).document(redact)
    text = request.POST.get("sample", "").replace("\r\n", "\n")
    parsed = parsed_json(text)
    sample = text if parsed is None else parsed
    context: dict[str, Any]
    try:
        redacted = redact_sample(redact, sample)
        context = {"redacted": redacted, "is_changed": redacted != sample, "is_text": parsed is None}
    except Failure as failure:
        context = {"failure": failure}
    return render(request, "tools/redacted_sample.html", context)
