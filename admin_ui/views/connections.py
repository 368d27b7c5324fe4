"""The page that lists, saves, tests and deletes connections."""

from typing import Any

from django.http import HttpResponse
from django.shortcuts import redirect, render

from admin_ui.connection_form import TYPE_AGAIN, read_form
from admin_ui.forms.edit_conflicts import fingerprint, refuse_if_changed, refuse_if_taken
from admin_ui.forms.owners import owner_choices
from admin_ui.forms.submissions import report_done
from admin_ui.views.connected_accounts import redirect_uri
from admin_ui.views.pages import PageRequest, page, paginate, render_form
from administration.actions import connections as actions
from administration.changes import require_somewhere
from administration.import_export.mcp.findings import last_findings
from executor.connections.credentials import HIDDEN
from executor.connections.kinds import CONNECTION_KINDS, kind_of
from executor.connections.kinds.base import account_recipient
from executor.connections.kinds.mcp import McpConnectionKind
from executor.core.errors import Failure, invalid_definition
from executor.guards.accounts import link_path
from registry.models import Connection


def _proposed_oauth(request: PageRequest, stored: dict[str, Any]) -> dict[str, str]:
    """Returns what a link from the OpenAPI import fills in. No link may alter settings that are in use."""
    names = () if stored.get("oauth2") else ("grant", "authorization_url", "token_url", "scope")
    return {name: request.GET[name] for name in names if request.GET.get(name)}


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
    target = name or form.get("name", "").strip()
    if "test" in form:  # The reply is a fragment, so that the form keeps its edits.
        return render(
            request,
            "parts/connection_test.html",
            {"tested": actions.test_connection(actor, target, request.get_host())},
        )
    context: dict[str, Any] = paginate(request, actions.visible_connections(actor).order_by("name"))
    if request.method == "GET" and (proposed := _proposed_oauth(request, stored)):
        shown = stored | {"oauth2": proposed}
        context["oauth_is_proposed"] = True
    if request.method == "POST":
        sent = read_form(form, kind)
        shown = sent.shown
        try:
            if "delete" in form:
                actions.delete_connection(actor, target)
                report_done(request, f"Deleted {target}.")
                return redirect("connections")
            if sent.mistakes:
                raise invalid_definition(sent.mistakes)
            refuse_if_taken(Connection, name, target)
            refuse_if_changed(form, stored)
            actions.save_connection(actor, target, sent.document)
            report_done(request, f"Saved {target}.")
            return redirect("connection", target)
        except Failure as failure:
            context |= {"failure": failure, "verb": "Delete", "lost_secrets": sent.lost_secrets}
    if name and "oauth2" in kind.fields:
        context["redirect_uri"] = redirect_uri(request, name)
    if name and account_recipient(stored):
        context["account_link"] = link_path(actor, name)
    if name and isinstance(kind, McpConnectionKind):
        context["findings"] = last_findings(actor, name)
    context |= {
        "editing": name,
        "document": shown,
        "seen": fingerprint(stored),
        "kind": kind,
        "kinds": CONNECTION_KINDS.values(),
        "owners": owner_choices(actor, actions.PERMISSION),
        "hidden": HIDDEN,
        "type_again": TYPE_AGAIN,
    }
    return render_form(request, "connections.html", context)
