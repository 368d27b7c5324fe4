"""A chat with a model, which really calls the tools of the chosen role."""

from django.http import HttpResponse
from django.shortcuts import redirect, render

from admin_ui.views.pages import PageRequest, page
from executor.call.ids import new_id
from executor.call.request import Call
from executor.core.errors import Failure, printable
from executor.pipeline.sessions import delete_session
from gateway.agent.connections import find_model_connection, usable_models
from gateway.agent.runs import run_agent
from gateway.http import read_call_context
from registry.identity import Identity
from registry.models import Role


def _available_roles(actor: Identity) -> list[str]:
    return sorted(Role.objects.values_list("name", flat=True) if actor.admin else actor.roles)


def _in_role(actor: Identity, role: str) -> Identity:
    """Narrows the actor to one role, if one was chosen. The audit records still name the person."""
    if role and role not in _available_roles(actor):
        raise Failure("forbidden", "You may take only a role that you hold.")
    return actor.in_role(role) if role else actor


@page("GET", "POST")
def playground(request: PageRequest) -> HttpResponse:
    actor = request.actor
    form = request.POST
    if request.method == "GET":
        models = usable_models(actor).order_by("name")
        return render(
            request,
            "playground/page.html",
            {"models": models, "roles": _available_roles(actor), "chat": new_id()},
        )
    role = form.get("role", "")
    text = "" if "continue" in form else printable(form.get("input", "").strip(), 100_000)
    call = Call(_in_role(actor, role), "", None, "playground", request_id=new_id())
    # Each role has its own conversation, so that none reads what another's tools returned.
    read_call_context(
        call, request, {"user_id": form.get("user_id"), "session_id": f"{form.get('chat')}:{role}"}
    )
    if "forget" in form:
        delete_session(actor, call.user_id, call.session_id or "")
        return redirect("playground")
    connection = find_model_connection(actor, form.get("connection", ""))
    run = run_agent(call, connection, {"input": text}).document
    return render(request, "playground/turn.html", {"text": text, "role": role, "run": run})
