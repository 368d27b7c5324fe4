"""Writing and saving a tool."""

from typing import Any

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render

from admin_ui import snippets, tool_form
from admin_ui.bound_fields import bind_fields
from admin_ui.diff_table import side_by_side
from admin_ui.edit_conflicts import fingerprint
from admin_ui.tool_form import POLICY_FIELDS
from admin_ui.views.editor_state import EditorState
from admin_ui.views.pages import PageRequest, page, query_text
from admin_ui.views.tool_page import tool_context
from administration.actions import tools as actions
from administration.publishing.compatibility import Breakage, find_breakage
from administration.publishing.saved_tests import masked_arguments, test_from_record
from executor.core.errors import Failure, invalid_definition
from executor.kinds import KINDS, starters
from executor.kinds.editor import FormField
from gateway.providers import PROVIDERS
from gateway.rest.audit import readable_call
from registry import jsontext
from registry.identity import Identity
from registry.models import Tool


def _policy_inputs(actor: Identity, tool: Tool) -> list[FormField]:
    """A new tool's policy is set along with it. Anyone who creates one says which of their teams it is for."""
    if tool.pk:
        return []
    return [
        field for field in POLICY_FIELDS if field.path == "owner" or actor.may("set_policy", tool.owner_name)
    ]


@page("GET", "POST")
def edit(request: PageRequest, name: str | None = None) -> HttpResponse:
    editing = EditorState(request, name)
    texts = tool_form.texts_of(editing.written | editing.tool.policy(), editing.inputs + POLICY_FIELDS)
    if request.method == "GET":
        return _editor(request, editing, texts)
    texts |= tool_form.posted_texts(
        request.POST, editing.inputs + _policy_inputs(request.actor, editing.tool)
    )
    try:
        return _save(request, editing, texts)
    except Failure as failure:
        return _editor(request, editing, texts, failure)


def _save(request: PageRequest, editing: EditorState, texts: dict[str, Any]) -> HttpResponse:
    actor, tool, name, confirmed = request.actor, editing.tool, editing.name, "confirmed" in request.POST
    definition, mistakes = editing.posted()
    policy, policy_mistakes = tool_form.document_of(texts, _policy_inputs(actor, tool))
    document, draft = definition | policy, request.POST.get("action") != "publish" and not confirmed
    if editing.is_outdated and tool.pk:
        mine = actions.check_tool(actor, name, document).written
        return _editor(request, editing, texts, diff=side_by_side(editing.written, mine))
    if mistakes or policy_mistakes:
        raise invalid_definition(
            mistakes + policy_mistakes + actions.check_tool(actor, name, document).mistakes
        )
    if tool.published and not draft:
        checked = actions.check_tool(actor, name, document)
        breakage = Breakage() if checked.mistakes else find_breakage(tool, checked.definition)
        # The form may have been edited since the warning, so a confirmation names what it confirms.
        # The counts are left out, because they change with every call.
        confirmation = fingerprint([breakage.schema_changes, breakage.refused_calls > 0])
        if breakage.warnings and request.POST.get("confirmed") != confirmation:
            return _editor(request, editing, texts, breaks=breakage.warnings, breaks_mark=confirmation)
    saved = actions.save_tool(actor, name, document, draft=draft, revision=tool.revision)
    as_draft = f"Saved version {saved.version.number} as a draft." if saved.tool.draft else "Saved."
    messages.success(request, as_draft if draft else f"Published version {saved.version.number}.", "saved")
    return redirect("edit", name)


def _first_run(request: PageRequest, editing: EditorState) -> dict[str, Any]:
    """What the console starts with."""
    tool, call_id = editing.tool, query_text(request, "call")
    if not tool.pk:
        return {"arguments": starters()[editing.kind].arguments}
    definition = (tool.draft or tool.shown).definition
    if call_id:
        sent = test_from_record(readable_call(request.actor, call_id), definition.bind)
        secrets = masked_arguments(sent)
        return sent | {
            "arguments": {k: v for k, v in sent["arguments"].items() if k not in secrets},
            "secrets": secrets,
        }
    first: dict[str, Any] = next(
        iter(definition.tests), {"arguments": snippets.example_arguments(definition)}
    )
    return first


def _editor(
    request: PageRequest,
    editing: EditorState,
    texts: dict[str, Any],
    failure: Failure | None = None,
    **more: Any,
) -> HttpResponse:
    actor, tool, form = request.actor, editing.tool, request.POST
    context, run = tool_context(actor, tool) | more, _first_run(request, editing)
    editable = _policy_inputs(actor, tool) + editing.inputs * context["may_edit"]
    groups = {
        "main": [*KINDS[editing.kind].form_fields, *tool_form.MAIN_FIELDS],
        "parameters": [tool_form.PARAMETERS_FIELD],
        "running": tool_form.EXECUTION_FIELDS,
        "advanced": tool_form.ADVANCED_FIELDS,
        "policy": [] if tool.pk else POLICY_FIELDS,
    }
    for group, inputs in groups.items():
        mistakes = failure.details if failure else []
        context[group] = bind_fields(actor, inputs, texts, mistakes, editable=editable)
    context |= {
        "editing": editing,
        # Once the other edit has been shown, saving again replaces it knowingly.
        "base": editing.base if "diff" in more else form.get("base", editing.base),
        "starters": starters(),
        "starter": KINDS[editing.kind].starter,
        "kind_template": KINDS[editing.kind].editor_template,
        "providers": PROVIDERS,
        "secrets": run.get("secrets"),
        "failure": failure,
        "advanced_open": any(field["mistakes"] or field["text"] for field in context["advanced"]),
        "arguments": form.get("arguments", jsontext.pretty(run.get("arguments", {}))),
        **{name: form.get(name, run.get(name, "")) for name in ("user_id", "session_id")},
    }
    status = failure.status if failure else 409 if "diff" in more else 200
    return render(request, "tools/editor.html", context, status=status)
