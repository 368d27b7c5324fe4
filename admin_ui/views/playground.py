"""A chat with a model, which really calls the tools of the chosen role."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

from django.db import Error as DatabaseError
from django.http import HttpResponse, QueryDict
from django.shortcuts import redirect, render

from admin_ui.views.pages import PageRequest, page
from executor.call.ids import new_id
from executor.call.request import Call
from executor.catalog.lookup import current_catalog
from executor.core.deadline import Deadline
from executor.core.errors import Failure, printable
from executor.guards.toolsets import narrow_to_toolset
from executor.pipeline.sessions import CONVERSATION, Session, delete_session
from executor.storage.group_commit import release_connection
from gateway.agent import history
from gateway.agent.connections import find_model_connection, usable_models
from gateway.agent.runs import run_agent
from gateway.agent.transcript import AssistantMessage, ToolResults, TranscriptEntry, UserMessage
from gateway.http import read_call_context
from registry.identity import Identity
from registry.models import CallRecord, Role

_STOP_CHECK_SECONDS = 0.3


def _available_roles(actor: Identity) -> list[str]:
    return sorted(Role.objects.values_list("name", flat=True) if actor.admin else actor.roles)


def _template_call(request: PageRequest, fields: QueryDict) -> Call:
    """Narrows the actor to the chosen role and toolset, if any. The audit records still name the person."""
    actor, role = request.actor, fields.get("role", "")
    if role and role not in _available_roles(actor):
        raise Failure("forbidden", "You may take only a role that you hold.")
    toolset = fields.get("toolset") or None
    identity = narrow_to_toolset(current_catalog(), actor.in_role(role) if role else actor, toolset)
    call = Call(identity, "", None, "playground", request_id=new_id())
    # Each role and toolset has its own conversation, so that none reads what another's tools returned.
    session_id = f"{fields.get('chat')}:{role}" + (f":{toolset}" if toolset else "")
    read_call_context(call, request, {"user_id": fields.get("user_id"), "session_id": session_id})
    return call


@page("GET", "POST")
def playground(request: PageRequest) -> HttpResponse:
    if request.method == "GET":
        return _render_page(request)
    actor, form = request.actor, request.POST
    call = _template_call(request, form)
    if "forget" in form:
        delete_session(actor, call.user_id, call.session_id or "")
        return redirect("playground")
    # The request to stop may reach another process, so it is passed on through the database.
    stop_signal = Session(actor, None, f"stop:{printable(form.get('turn', ''), 64)}", CONVERSATION)
    if "stop" in form:
        stop_signal.take(Deadline(10))
        stop_signal.put({"stop": True})
        return HttpResponse(status=204)

    typed = form.get("retry") or form.get("input", "")
    text = "" if "continue" in form else printable(typed.replace("\r\n", "\n").rstrip().lstrip("\n"), 100_000)
    connection = find_model_connection(actor, form.get("connection", ""))
    with _until_signalled(stop_signal) as call.within:
        run = run_agent(call, connection, {"input": text, "mode": form.get("mode")}).document
    context = {
        "text": text,
        "role": form.get("role", ""),
        "toolset": call.identity.toolset,
        "run": run,
        "was_stopped": not run["ok"] and call.within.cancelled,
        "was_not_sent": text and not run["ok"] and not run["turns"] and not run["calls"],
        "reused": CallRecord.objects.filter(id__in=run["reused"]).only("id", "tool", "started_at"),
    }
    return render(request, "playground/turn.html", context)


@contextlib.contextmanager
def _until_signalled(signal: Session) -> Iterator[Deadline]:
    deadline, has_ended = Deadline(float("inf")), threading.Event()

    def watch() -> None:
        while not has_ended.wait(_STOP_CHECK_SECONDS):
            with contextlib.suppress(DatabaseError):
                if signal.peek():
                    deadline.cancel("You pressed Stop")
            release_connection()

    threading.Thread(target=watch, name="playground stop", daemon=True).start()
    try:
        yield deadline
    finally:
        has_ended.set()


def _render_page(request: PageRequest) -> HttpResponse:
    """The address names the chat once it has begun. It is then shown as the model will be reminded of it."""
    actor = request.actor
    context: dict[str, Any] = {
        "models": usable_models(actor).order_by("name"),
        "roles": _available_roles(actor),
        "chat": request.GET.get("chat") or new_id(),
    }
    if request.GET.get("chat"):
        call = _template_call(request, request.GET)
        earlier, paused = history.read_conversation(
            Session(actor, call.user_id, call.session_id or "", CONVERSATION)
        )
        if paused:
            earlier += history.storable_entries(paused.entries, paused.secrets)
        context |= {"earlier": list(_messages(earlier)), "is_paused": paused is not None}
    return render(request, "playground/page.html", context)


def _messages(entries: list[TranscriptEntry]) -> Iterator[dict[str, Any]]:
    """Pairs each call with its result, which is in the entry that follows it."""
    calls = []
    for entry in entries:
        match entry:
            case UserMessage():
                yield {"question": entry.text}
            case AssistantMessage():
                calls = entry.calls
                if not calls:
                    yield {"answer": entry.text}
            case ToolResults():
                for call, result in zip(calls, entry.results, strict=False):
                    yield {"call": call, "result": result}
