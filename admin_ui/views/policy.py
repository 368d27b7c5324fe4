from typing import Any

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render

from admin_ui import tool_form
from admin_ui.bound_fields import bind_fields
from admin_ui.edit_conflicts import fingerprint, refuse_if_changed
from admin_ui.tool_form import POLICY_FIELDS
from admin_ui.views.pages import PageRequest, page
from admin_ui.views.tool_page import tool_context
from administration import listing
from administration.actions import tools as actions
from executor.core.errors import Failure, invalid_definition


@page("GET", "POST")
def policy(request: PageRequest, name: str) -> HttpResponse:
    actor, tool = request.actor, listing.managed_tool(request.actor, name)
    texts, failure = tool_form.texts_of(tool.policy(), POLICY_FIELDS), None
    context: dict[str, Any] = tool_context(actor, tool) | {"seen": fingerprint(tool.policy())}
    if request.method == "POST":
        stored, texts = texts, tool_form.posted_texts(request.POST, POLICY_FIELDS)
        # Only what was touched is sent, so that a value which the form cannot show exactly is left as it is.
        touched = [field for field in POLICY_FIELDS if texts[field.path] != stored[field.path]]
        document, mistakes = tool_form.document_of(texts, touched)
        try:
            if mistakes:
                raise invalid_definition(mistakes)
            refuse_if_changed(request.POST, tool.policy())
            actions.set_policy(actor, name, document, revision=tool.revision)
            messages.success(request, "Saved the policy. It applies from the next call.")
            return redirect("policy", name)
        except Failure as refusal:
            failure = refusal
    editable = POLICY_FIELDS * context["may_set_policy"]
    fields = bind_fields(actor, POLICY_FIELDS, texts, failure.details if failure else [], editable=editable)
    context |= {"policy": fields, "failure": failure}
    return render(request, "tools/policy.html", context, status=failure.status if failure else 200)


@page("POST")
def clear_cache(request: PageRequest, name: str) -> HttpResponse:
    actions.clear_cache(request.actor, name)
    messages.success(request, "Cleared the cache.")
    return redirect("policy", name)


@page("POST")
def archive(request: PageRequest, name: str) -> HttpResponse:
    actions.archive(request.actor, name)
    messages.success(request, f"Archived {name}. Publishing it again brings it back.")
    return redirect("tools")
