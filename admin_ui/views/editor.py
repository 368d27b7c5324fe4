"""Writing a tool, and trying it before it is saved."""

import re
from collections.abc import Sequence
from typing import Any

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render

from admin_ui import tool_form
from admin_ui.tool_form import Input
from admin_ui.views.pages import PageRequest, page
from executor import listing, trials
from executor.actions import tools as actions
from executor.actions.changes import require_somewhere
from executor.advice import advise
from executor.calls import Call
from executor.catalog import current_catalog
from executor.compiled import public_parameters
from executor.errors import Detail, Failure, invalid_definition
from executor.publishing.compatibility import breaking_changes
from executor.publishing.saved_tests import run_saved_tests, trial_document
from gateway.http import read_circumstances
from gateway.providers.exchange import export_warnings
from registry import jsontext
from registry.identity import Identity
from registry.models import Connection, Role, Tool

_FIRST_ARGUMENTS = {
    "python": '{"name": "Ada"}',
    "sql": '{"level": "beginner"}',
    "http": '{"id": 1}',
    "workflow": '{"topic": "SQL"}',
}
_EXAMPLES = {"string": "", "integer": 0, "number": 0, "boolean": False, "array": [], "object": {}}


def _kind(request: PageRequest, tool: Tool) -> str:
    kind = (tool.draft or tool.shown).kind if tool.pk else request.GET.get("kind", "python")
    if not tool.pk and kind not in tool_form.STARTERS:
        raise Failure("not_found", "There is no such kind of tool.")
    return str(kind)


def _open(request: PageRequest, name: str | None) -> Tool:
    if name is None:
        require_somewhere(request.actor, "edit_tools", "Creating a tool")
        teams = [] if request.actor.may_everywhere("edit_tools") else request.actor.owners("edit_tools")
        return Tool(owner=Role.objects.filter(name__in=teams).order_by("name").first())
    return listing.managed_tool(request.actor, name)


def _may_set_policy(actor: Identity, tool: Tool) -> bool:
    return actor.may("set_policy", tool.owner_name)


def _policy_inputs(actor: Identity, tool: Tool) -> list[Input]:
    """Those that this person can change. Anyone who creates a tool says which of their teams it is for."""
    if _may_set_policy(actor, tool):
        return tool_form.POLICY_INPUTS
    return [field for field in tool_form.POLICY_INPUTS if field.path == "owner" and not tool.pk]


@page("GET", "POST")
def edit(request: PageRequest, name: str | None = None) -> HttpResponse:
    tool = _open(request, name)
    kind = _kind(request, tool)
    inputs = tool_form.definition_inputs(kind)
    written = (tool.draft or tool.shown).written if tool.pk else {"spec": tool_form.STARTERS[kind]}
    texts = tool_form.texts_of(written | tool.policy(), inputs + tool_form.POLICY_INPUTS)
    if request.method == "GET":
        return _editor(request, tool, kind, texts, tool.revision)

    may_edit = request.actor.may("edit_tools", tool.owner_name)
    posted = tool_form.posted_texts(request.POST, inputs * may_edit + _policy_inputs(request.actor, tool))
    # Only what was touched is sent, so that a value which the form cannot show exactly is left as it is.
    touched = [field for field in tool_form.POLICY_INPUTS if field.path in posted]
    touched = [field for field in touched if not tool.pk or posted[field.path] != texts[field.path]]
    texts |= posted
    sent = request.POST.get("revision", "")
    tool.revision = int(sent) if sent.isdecimal() and len(sent) < 18 else 0
    try:
        return _save(request, tool, kind, texts, touched)
    except Failure as failure:
        return _editor(request, tool, kind, texts, tool.revision, failure)


def _read_definition(tool: Tool, kind: str, texts: dict[str, Any]) -> tuple[dict[str, Any], list[Detail]]:
    stored = (tool.draft or tool.shown).written["spec"] if tool.pk else {}
    definition, mistakes = tool_form.document_of(texts, tool_form.definition_inputs(kind), stored)
    return {"kind": kind, "spec": {}} | definition, mistakes


def _save(
    request: PageRequest, tool: Tool, kind: str, texts: dict[str, Any], touched: list[Input]
) -> HttpResponse:
    actor, action = request.actor, request.POST.get("action")
    name = tool.name or request.POST.get("name", "").strip()
    definition, mistakes = _read_definition(tool, kind, texts)
    policy, policy_mistakes = tool_form.document_of(texts, touched)
    if action == "policy":
        if policy_mistakes:
            raise invalid_definition(policy_mistakes)
        actions.set_policy(actor, name, policy, revision=tool.revision)
        messages.success(request, "Saved the policy.")
        return redirect("tool", name)
    if mistakes or policy_mistakes:
        others = actions.check_tool(actor, name, definition | policy).mistakes
        raise invalid_definition(mistakes + policy_mistakes + others)
    draft = action != "publish" and "confirmed" not in request.POST
    if not draft and tool.published and "confirmed" not in request.POST:
        checked = actions.check_tool(actor, name, definition | policy)
        if not checked.mistakes and (breaks := breaking_changes(tool, checked.definition)):
            return _editor(request, tool, kind, texts, tool.revision, breaks=breaks)
    saved = actions.save_tool(actor, name, definition | policy, draft=draft, revision=tool.revision)
    if saved.policy_left_alone:  # In the editor, policy applies at once whichever button was pressed.
        tool.revision = saved.tool.revision
        actions.set_policy(actor, name, policy, revision=tool.revision)
    if not draft:
        messages.success(request, f"Published version {saved.version.number}.")
    else:
        messages.success(
            request, f"Saved version {saved.version.number} as a draft." if saved.tool.draft else "Saved."
        )
    return redirect("tool", name)


def _editor(
    request: PageRequest,
    tool: Tool,
    kind: str,
    texts: dict[str, Any],
    revision: int,
    failure: Failure | None = None,
    breaks: Sequence[str] = (),
) -> HttpResponse:
    actor, mistakes = request.actor, failure.details if failure else []
    roles = list(Role.objects.order_by("name").values_list("name", flat=True))
    owners = (
        ["", *roles] if actor.may_everywhere("edit_tools") or tool.pk else sorted(actor.owners("edit_tools"))
    )
    usable = (
        Connection.objects.usable_by(actor).filter(kind=kind).order_by("name").values_list("name", flat=True)
    )
    connections = list(dict.fromkeys(filter(None, [*usable, texts.get("spec.connection")]))) or [""]
    editable = _policy_inputs(actor, tool)

    def fields(inputs: list[Input]) -> list[dict[str, Any]]:
        return [
            {
                "input": field,
                "text": texts[field.path],
                "choices": {"roles": roles, "owner": owners, "spec.connection": connections}.get(
                    field.path, field.choices
                ),
                "mistakes": [
                    m for m in mistakes if re.match(rf"{re.escape(field.path)}($|[.\[])", m["path"])
                ],
                "locked": field in tool_form.POLICY_INPUTS and field not in editable,
            }
            for field in inputs
        ]

    definition = (tool.draft or tool.shown).definition if tool.pk else None
    advanced = fields(tool_form.ADVANCED_INPUTS)
    context = {
        "tool": tool,
        "kind": kind,
        "kinds": tool_form.STARTERS,
        "name": tool.name or request.POST.get("name", ""),
        "revision": revision,
        "failure": failure,
        "breaks": breaks,
        "main": fields(tool_form.SPEC_INPUTS[kind] + tool_form.MAIN_INPUTS),
        "running": fields(tool_form.RUNNING_INPUTS),
        "advanced": advanced,
        "advanced_open": any(field["mistakes"] or field["text"] for field in advanced),
        "policy": fields(tool_form.POLICY_INPUTS),
        "may_edit": actor.may("edit_tools", tool.owner_name),
        "may_set_policy": _may_set_policy(actor, tool),
        "definition": definition,
        "notes": _notes(actor, tool.name, definition) if definition else [],
        "parameters": definition and public_parameters(definition),
        "arguments": request.POST.get("arguments")
        or (_example_arguments(definition) if definition else _FIRST_ARGUMENTS[kind]),
    }
    return render(request, "tools/editor.html", context, status=failure.status if failure else 200)


def _notes(actor: Identity, name: str, definition: dict[str, Any]) -> list[str]:
    return export_warnings(name, definition) + advise(actor, name, definition)


def _example_arguments(definition: dict[str, Any]) -> str:
    if definition["tests"]:
        return jsontext.pretty(definition["tests"][0].get("arguments", {}))
    schema = public_parameters(definition)
    properties = schema.get("properties", {})
    return jsontext.pretty({name: _example(properties.get(name)) for name in schema.get("required", ())})


def _example(schema: Any) -> Any:
    if not isinstance(schema, dict):
        return None
    types = schema.get("type") or [None]
    known = schema.get("examples") or schema.get("enum")
    return known[0] if known else _EXAMPLES.get(types if isinstance(types, str) else types[0])


@page("POST")
def run(request: PageRequest, name: str | None = None) -> HttpResponse:
    """Runs what the editor holds now, and answers with a piece of the page."""
    tool = _open(request, name)
    kind, form = _kind(request, tool), request.POST
    name = tool.name or form.get("name", "").strip() or "untitled"
    context: dict[str, Any]
    try:
        document, mistakes = _read_definition(
            tool, kind, tool_form.posted_texts(form, tool_form.definition_inputs(kind))
        )
        if mistakes:
            raise invalid_definition(mistakes)
        call = Call(request.actor, name, form.get("arguments", ""), trials.DOOR)
        call.trial = trials.unsaved_definition(request.actor, name, document | {"owner": tool.owner_name})
        read_circumstances(call, request, {"user_id": form.get("user_id")})
        context = {
            "parameters": public_parameters(call.trial.definition),
            "definition": call.trial.definition,
        }
        context["notes"] = _notes(request.actor, name, call.trial.definition)
        if form.get("run") == "tests":
            context["tests"] = run_saved_tests(current_catalog(), call)
        elif call.trial.writes and form.get("run") != "for-real":
            context["confirm"] = True
        else:
            context["reply"] = trial_document(trials.try_call(call))
    except Failure as failure:
        context = {"failure": failure}
    return render(request, "tools/run.html", context)
