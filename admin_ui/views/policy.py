"""A tool's Policy tab, from which its cache is also cleared and the tool is archived."""

from django.http import HttpResponse
from django.shortcuts import redirect
from django.urls import reverse

from admin_ui import tool_form
from admin_ui.bound_fields import bind_fields
from admin_ui.forms.edit_conflicts import fingerprint, refuse_if_changed
from admin_ui.forms.submissions import report_done
from admin_ui.tool_form import POLICY_FIELDS
from admin_ui.views.pages import PageRequest, failure_page, form_is_on, page, render_form
from admin_ui.views.redaction import redaction_context
from admin_ui.views.tool_page import tool_context
from administration import listing
from administration.access_explanation import describe_caching
from administration.actions import tools as actions
from executor.core.errors import Failure, invalid_definition


@page("GET", "POST")
def policy(request: PageRequest, name: str) -> HttpResponse:
    actor = request.actor
    tool = listing.managed_tool(actor, name)
    context = tool_context(actor, tool) | {"seen": fingerprint(tool.policy())}
    context["caching"] = describe_caching(tool.shown.definition, tool.shown.parsed_plan)
    context["redaction"] = redaction_context(actor, tool)
    stored_values = tool_form.values_from_document(tool.policy(), POLICY_FIELDS)
    values = stored_values
    mistakes = []
    if request.method == "POST":
        values = tool_form.values_from_form(request.POST, POLICY_FIELDS)
        # Only touched fields are saved, so that a value which the form cannot show exactly stays as it is.
        touched = [field for field in POLICY_FIELDS if values[field.path] != stored_values[field.path]]
        parsed = tool_form.parse_values(values, touched)
        try:
            if parsed.mistakes:
                raise invalid_definition(parsed.mistakes)
            refuse_if_changed(request.POST, tool.policy())
            actions.set_policy(actor, name, parsed.document, revision=tool.revision)
            report_done(request, "Saved the policy. It applies from the next call.")
            return redirect("policy", name)
        except Failure as failure:
            context |= {"failure": failure, "verb": "Save"}
            mistakes = failure.details
    editable = POLICY_FIELDS if context["may_set_policy"] else []
    context["policy_fields"] = bind_fields(actor, POLICY_FIELDS, values, mistakes, editable=editable)
    return render_form(request, "tools/policy.html", context)


@page("POST")
def clear_cache(request: PageRequest, name: str) -> HttpResponse:
    actions.clear_cache(request.actor, name)
    report_done(request, "Cleared the cache.")
    return redirect("policy", name)


@form_is_on("policy")
@page("POST")
def archive(request: PageRequest, name: str) -> HttpResponse:
    try:
        actions.archive(request.actor, name)
    except Failure as failure:
        return failure_page(request, failure, verb="Archive", cancel_url=reverse("policy", args=[name]))
    report_done(request, f"Archived {name}. Publishing it again brings it back.")
    return redirect("tools")
