from typing import Any

from django.contrib import messages
from django.http import HttpResponse, QueryDict
from django.shortcuts import redirect, render

from admin_ui.edit_conflicts import fingerprint, refuse_if_changed
from admin_ui.views.access import refuse_if_taken
from admin_ui.views.pages import PageRequest, page, paginate
from administration.actions import connections as actions
from administration.changes import require_somewhere
from executor.connections.credentials import HIDDEN, MAPS, hide_secrets
from executor.connections.schemas import CONNECTIONS
from executor.core.errors import Failure, invalid_definition, mistake
from registry.models import Connection, Role

_SEPARATORS = {"secret_headers": ":", "secret_query": "="}


def _read_form(form: QueryDict, kind: str) -> dict[str, Any]:
    document: dict[str, Any] = {"kind": kind}
    for name in CONNECTIONS[kind]["properties"].keys() - {"name", "kind"}:
        text = str(form.get(name, "")).strip()
        if name in MAPS:
            lines = [line.partition(_SEPARATORS[name]) for line in text.splitlines() if line.strip()]
            if not all(separator for _, separator, _ in lines):
                raise invalid_definition(
                    [mistake(name, f"Write each on its own line, as name{_SEPARATORS[name]}value.")]
                )
            document[name] = {key.strip(): value.strip() for key, _, value in lines}
        else:
            document[name] = name in form if name == "allow_private" else text or None
    return document


@page("GET", "POST")
def connections(request: PageRequest, name: str | None = None) -> HttpResponse:
    actor, form = request.actor, request.POST
    require_somewhere(actor, actions.PERMISSION, "Managing connections")
    stored = shown = (
        actions.find_connection(actor, name).document() if name else {"kind": request.GET.get("kind", "http")}
    )
    if shown["kind"] not in CONNECTIONS:
        raise Failure("not_found", "There is no such kind of connection.")
    context: dict[str, Any] = paginate(request, actions.visible_connections(actor).order_by("name"))
    target, status = name or form.get("name", "").strip(), 200
    try:
        if "test" in form:
            context["tested"] = actions.test_connection(actor, target)
        elif "delete" in form:
            actions.delete_connection(actor, target)
            messages.success(request, f"Deleted {target}.")
            return redirect("connections")
        elif request.method == "POST":
            document = _read_form(form, shown["kind"])
            shown = hide_secrets(document) | {
                "name": target
            }  # What was typed as a secret is never sent back.
            refuse_if_taken(Connection, name, target)
            refuse_if_changed(form, stored)
            actions.save_connection(actor, target, document)
            messages.success(request, f"Saved {target}.")
            return redirect("connection", target)
    except Failure as failure:
        context["failure"], status = failure, failure.status
    roles = [role.name for role in Role.objects.order_by("name") if actor.may(actions.PERMISSION, role.name)]
    context |= {
        "editing": name,
        "document": shown,
        "seen": fingerprint(stored),
        "kinds": CONNECTIONS,
        "fields": CONNECTIONS[shown["kind"]]["properties"],
        "owners": [""] * actor.may_everywhere(actions.PERMISSION) + roles,
        "hidden": HIDDEN,
    }
    return render(request, "connections.html", context, status=status)
