"""Checks and runs the editor's unsaved definition. Each view returns a fragment of the page."""

import contextlib
import re
from typing import Any

from django.http import HttpResponse
from django.shortcuts import render

from admin_ui.graph_layout import lay_out_steps
from admin_ui.views.editor_state import EditorState
from admin_ui.views.pages import PageRequest, page
from administration import trials
from administration.publishing.advice import advise
from administration.publishing.saved_tests import (
    masked_arguments,
    require_testable,
    run_saved_tests,
    test_from_record,
    trial_document,
)
from executor.call.request import Call
from executor.call.state import CallState
from executor.catalog.compiled import CompiledVersion
from executor.catalog.declarations import ToolDeclaration
from executor.catalog.lookup import current_catalog
from executor.core.errors import Failure, invalid_definition
from executor.kinds import KINDS
from executor.pipeline.rollbacks import leads_to_rollback, rolls_back, writes_in_trial
from gateway.http import read_call_context
from gateway.mcp import protocol, tools
from gateway.providers.exchange import export_tools, export_warnings
from registry import jsontext
from registry.identity import Identity
from registry.models import CallRecord

_UNTITLED = "untitled"
_TRACEBACK_FRAME = re.compile(r"^line (\d+), in ", re.MULTILINE)


def _compile_form(actor: Identity, editor: EditorState) -> CompiledVersion:
    document, mistakes = editor.posted_definition()
    if mistakes:
        raise invalid_definition(mistakes)
    owner = editor.tool.owner_name if editor.tool.pk else editor.form.get("owner") or None
    return trials.unsaved_definition(actor, editor.name or _UNTITLED, document | {"owner": owner})


@page("POST")
def check(request: PageRequest, name: str | None = None) -> HttpResponse:
    """Shows the definition's mistakes, or else advice and what a model would see."""
    editor = EditorState(request, name)
    context: dict[str, Any] = {"tool": editor.tool, "outdated": editor.tool.pk and editor.is_outdated}
    try:
        version = _compile_form(request.actor, editor)
    except Failure as failure:
        return render(
            request, "tools/check.html", context | {"failure": failure, "mistakes": failure.details}
        )
    definition = version.definition
    kind = KINDS[editor.kind]
    declaration = ToolDeclaration(editor.name or _UNTITLED, definition)
    provider, _, strict = request.POST.get("provider", "").partition(" ")  # An example is "openai strict".
    context |= {
        "graph": lay_out_steps(kind.steps(definition.spec)),
        "schema": jsontext.dumps(definition.parameters),
        "public_schema": jsontext.dumps(definition.public_parameters),
        "advice": advise(request.actor, declaration.name, definition, version.plan),
    }
    if provider in ("", "mcp"):
        context |= {
            "declared": tools.declare(declaration, protocol.NEWEST),
            "warnings": export_warnings(declaration.name, definition),
        }
    else:
        exported = export_tools(provider, [declaration], strict=bool(strict))
        context |= {"declared": exported["tools"][0], "warnings": exported["warnings"]}
    try:
        context["mistakes"] = kind.ask_upstream(definition.spec, current_catalog())
    except Failure as failure:
        context |= {
            "mistakes": [],
            "warnings": [f"Not fully checked. {failure.message}", *context["warnings"]],
        }
    return render(request, "tools/check.html", context)


@page("POST")
def run(request: PageRequest, name: str | None = None) -> HttpResponse:
    """Runs the definition once, or runs its saved tests. A tool that may write needs a confirmation first."""
    editor = EditorState(request, name)
    form = request.POST
    context: dict[str, Any]
    try:
        call = Call(request.actor, editor.name or _UNTITLED, form.get("arguments", ""), trials.DOOR)
        call.trial = _compile_form(request.actor, editor)
        read_call_context(call, request, {label: form.get(label) for label in ("user_id", "session_id")})
        if form.get("run") == "tests":
            context = {"tests": run_saved_tests(call)}
        elif _may_write(call.trial, request.actor) and form.get("run") != "for-real":
            context = {
                "confirm": True,
                "rolls_back": leads_to_rollback(current_catalog(), request.actor, call.trial),
            }
        else:
            context = _outcome_context(trials.try_call(call), call.trial)
    except Failure as failure:
        context = {"failure": failure}
    return render(request, "tools/run.html", context)


def _may_write(version: CompiledVersion, actor: Identity) -> bool:
    """Tells whether the tool writes, or can call a tool that does. SQL statements are rolled back."""
    versions = [version, *(entry.version for entry in current_catalog().reachable(actor, version).values())]
    if any(map(rolls_back, versions)):
        return any(map(writes_in_trial, versions))
    return any(each.writes for each in versions)


def _outcome_context(state: CallState, version: CompiledVersion) -> dict[str, Any]:
    document = trial_document(state)
    line_numbers = _TRACEBACK_FRAME.findall(document["traceback"] or "")
    context = {"reply": document, "line": line_numbers[-1] if line_numbers else None}
    # A run can be saved as a test if the tool started or refused its arguments, and its record is complete.
    with contextlib.suppress(Failure, CallRecord.DoesNotExist):
        record = CallRecord.objects.get(id=state.call_id)
        if state.effects.started or state.status == 422:
            require_testable(record)
            test = test_from_record(record, version.definition.bind)
            context |= {"test": jsontext.dumps(test), "secrets": masked_arguments(test)}
    return context
