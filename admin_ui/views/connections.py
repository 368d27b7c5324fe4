"""The page that lists, saves, tests and deletes connections."""

from typing import Any

from django.http import HttpResponse, QueryDict
from django.shortcuts import redirect, render

from admin_ui.forms.edit_conflicts import fingerprint, refuse_if_changed
from admin_ui.forms.submissions import report_done
from admin_ui.views.access import refuse_if_taken
from admin_ui.views.pages import PageRequest, page, paginate
from administration.actions import connections as actions
from administration.changes import require_somewhere
from executor.connections.credentials import HIDDEN
from executor.connections.kinds import CONNECTION_KINDS, kind_of
from executor.connections.kinds.base import ConnectionKind
from executor.core.errors import Failure, invalid_definition, mistake
from registry.identity import Identity
from registry.models import Connection, Role


def _read_form(form: QueryDict, kind: ConnectionKind) -> dict[str, Any]:
    """Returns the document that the API would be sent for this form."""
    document: dict[str, Any] = {"kind": kind.name, "owner": form.get("owner", "").strip() or None}
    for name, field in kind.fields.items():
        text = form.get(name, "").strip()
        if field.is_object:
            document[name] = _read_lines(name, text, field.separator)
        elif field.is_boolean:
            document[name] = name in form
        else:
            document[name] = text or None
    return document


def _read_lines(field_name: str, text: str, separator: str) -> dict[str, str]:
    """Reads an object that is written with one name and value on each line."""
    values = {}
    for line in filter(str.strip, text.splitlines()):
        if separator not in line:
            raise invalid_definition(
                [mistake(field_name, f"Write each on its own line, as name{separator}value.")]
            )
        name, _, value = line.partition(separator)
        values[name.strip()] = value.strip()
    return values


def _owner_choices(actor: Identity) -> list[str]:
    """Returns the roles that the actor may give a connection to. The empty name means no owner."""
    roles = [role.name for role in Role.objects.order_by("name") if actor.may(actions.PERMISSION, role.name)]
    return ["", *roles] if actor.may_everywhere(actions.PERMISSION) else roles


@page("GET", "POST")
def connections(request: PageRequest, name: str | None = None) -> HttpResponse:
    actor = request.actor
    form = request.POST
    require_somewhere(actor, actions.PERMISSION, "Managing connections")
    if name:
        stored = actions.find_connection(actor, name).document()
    else:
        first_kind = next(iter(CONNECTION_KINDS))
        stored = {"kind": request.GET.get("kind", first_kind)}
    shown = stored
    kind = kind_of(stored)
    if kind is None:
        raise Failure("not_found", "There is no such kind of connection.")
    context: dict[str, Any] = paginate(request, actions.visible_connections(actor).order_by("name"))
    target = name or form.get("name", "").strip()
    status = 200
    try:
        if "test" in form:
            context["tested"] = actions.test_connection(actor, target)
        elif "delete" in form:
            actions.delete_connection(actor, target)
            report_done(request, f"Deleted {target}.")
            return redirect("connections")
        elif request.method == "POST":
            document = _read_form(form, kind)
            # If the form is refused, what was typed as a secret is not sent back.
            shown = kind.hide_secrets(document) | {"name": target}
            refuse_if_taken(Connection, name, target)
            refuse_if_changed(form, stored)
            actions.save_connection(actor, target, document)
            report_done(request, f"Saved {target}.")
            return redirect("connection", target)
    except Failure as failure:
        context["failure"] = failure
        status = failure.status
    context |= {
        "editing": name,
        "document": shown,
        "seen": fingerprint(stored),
        "kind": kind,
        "kinds": CONNECTION_KINDS.values(),
        "owners": _owner_choices(actor),
        "hidden": HIDDEN,
    }
    return render(request, "connections.html", context, status=status)
