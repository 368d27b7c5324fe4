"""Checks and runs what the editor holds now, and answers with a piece of the page."""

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
from gateway.http import read_call_context
from gateway.mcp import protocol, tools
from gateway.providers.exchange import export_tools, export_warnings
from registry import jsontext
from registry.identity import Identity
from registry.models import CallRecord

_UNTITLED = "untitled"


def _compiled(actor: Identity, editing: EditorState) -> CompiledVersion:
    document, mistakes = editing.posted_definition()
    if mistakes:
        raise invalid_definition(mistakes)
    owner = editing.tool.owner_name if editing.tool.pk else editing.form.get("owner") or None
    return trials.unsaved_definition(actor, editing.name or _UNTITLED, document | {"owner": owner})


@page("POST")
def check(request: PageRequest, name: str | None = None) -> HttpResponse:
    editing = EditorState(request, name)
    context: dict[str, Any] = {"tool": editing.tool, "outdated": editing.tool.pk and editing.is_outdated}
    try:
        version = _compiled(request.actor, editing)
    except Failure as failure:
        return render(
            request, "tools/check.html", context | {"failure": failure, "mistakes": failure.details}
        )
    definition, kind = version.definition, KINDS[editing.kind]
    offer, (provider, _, strict) = (
        ToolDeclaration(editing.name or _UNTITLED, definition),
        request.POST.get("provider", "").partition(" "),
    )
    context |= {
        "mistakes": kind.ask_upstream(definition.spec, current_catalog()),
        "graph": lay_out_steps(kind.steps(definition.spec)),
        "schema": jsontext.dumps(definition.parameters),
        "public_schema": jsontext.dumps(definition.public_parameters),
        "advice": advise(request.actor, offer.name, definition, version.plan),
    }
    if provider in ("", "mcp"):
        context |= {
            "declared": tools.declare(offer, protocol.NEWEST),
            "warnings": export_warnings(offer.name, definition),
        }
    else:
        exported = export_tools(provider, [offer], strict=bool(strict))
        context |= {"declared": exported["tools"][0], "warnings": exported["warnings"]}
    return render(request, "tools/check.html", context)


@page("POST")
def run(request: PageRequest, name: str | None = None) -> HttpResponse:
    editing, form = EditorState(request, name), request.POST
    context: dict[str, Any]
    try:
        call = Call(request.actor, editing.name or _UNTITLED, form.get("arguments", ""), trials.DOOR)
        call.trial = _compiled(request.actor, editing)
        read_call_context(call, request, {label: form.get(label) for label in ("user_id", "session_id")})
        if form.get("run") == "tests":
            context = {"tests": run_saved_tests(current_catalog(), call)}
        elif _may_write(call.trial, request.actor) and form.get("run") != "for-real":
            context = {"confirm": True}
        else:
            context = _outcome(trials.try_call(call), call.trial)
    except Failure as failure:
        context = {"failure": failure}
    return render(request, "tools/run.html", context)


def _may_write(version: CompiledVersion, actor: Identity) -> bool:
    return version.writes or any(
        each.version.writes for each in current_catalog().reachable(actor, version).values()
    )


def _outcome(reply: CallState, version: CompiledVersion) -> dict[str, Any]:
    document = trial_document(reply)
    lines = re.findall(r"(?m)^line (\d+), in ", document["traceback"] or "")
    context = {"reply": document, "line": lines and lines[-1]}
    with contextlib.suppress(Failure, CallRecord.DoesNotExist):
        record = CallRecord.objects.get(id=reply.call_id)
        if reply.effects.started or reply.status == 422:
            test = test_from_record(record, version.definition.bind)
            context |= {"test": jsontext.dumps(test), "secrets": masked_arguments(test)}
    return context
