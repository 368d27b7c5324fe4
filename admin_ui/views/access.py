"""The pages for callers and roles."""

from typing import Any

from django.http import HttpResponse, QueryDict
from django.shortcuts import redirect

from admin_ui.forms.edit_conflicts import fingerprint, refuse_if_changed, refuse_if_taken
from admin_ui.forms.submissions import report_done
from admin_ui.views.account import stay_signed_in
from admin_ui.views.pages import PageRequest, page, paginate, query_text, render_form
from administration.actions import access, connected_clients, links
from administration.actions.dependencies import missing_connections
from executor.core.config import config
from executor.core.errors import Failure, invalid_definition, mistake
from registry.identity import PERMISSIONS
from registry.models import Caller, Role

_SCOPES = {"own": "What this role owns", "all": "Everything"}
_MAX_KEYS_SHOWN = 20


@page("GET", "POST")
def callers(request: PageRequest, name: str | None = None) -> HttpResponse:
    """Lists the callers beside a form for the named one, or for a new one."""
    actor = request.actor
    form = request.POST
    caller = access.find_caller(actor, name) if name else None
    stored = caller.document() if caller else {"enabled": True}
    matching = access.visible_callers(actor).filter(name__icontains=query_text(request, "q"))
    context: dict[str, Any] = paginate(request, matching.order_by("name"))
    link = caller.provider_link if caller else None
    context |= {"link": link, "subject": link.subject if link else "", "has_provider": bool(config.issuer)}
    if name and ("link" in form or "unlink" in form):
        try:
            refuse_if_changed(form, stored)
            return _change_link(request, name)
        except Failure as failure:
            context |= {"link_failure": failure, "subject": form.get("subject", "")}
    elif request.method == "POST":
        target = name or form.get("name", "").strip()
        document = {
            "name": target,
            "roles": form.getlist("roles"),
            "admin": "admin" in form,
            "enabled": "enabled" in form,
        }
        try:
            if "delete" in form:
                access.delete_caller(actor, target)
            else:
                refuse_if_taken(Caller, name, target)
                refuse_if_changed(form, stored)
                access.save_caller(actor, target, document | _password_change(form))
                if target == actor.name and form.get("password"):
                    stay_signed_in(request)
            report_done(request, f"{'Deleted' if 'delete' in form else 'Saved'} {target}.")
            return redirect("callers")
        except Failure as failure:
            context |= {"failure": failure, "verb": "Delete" if "delete" in form else "Save"}
    if name:
        keys = access.visible_keys(actor).filter(caller__name=name).order_by("-created_at")
        context |= {"keys": keys[:_MAX_KEYS_SHOWN], "has_more_keys": keys[_MAX_KEYS_SHOWN:].exists()}
        context["grants"] = connected_clients.visible_grants(actor).filter(caller__name=name)
    context |= {
        "editing": name,
        "document": stored,
        "seen": fingerprint(stored),
        "roles": Role.objects.order_by("name"),
    }
    response = render_form(request, "access/callers.html", context)
    if "link_failure" in context:  # It is kept apart from `failure`, so that the other form keeps its values.
        response.status_code = context["link_failure"].status
    return response


def _change_link(request: PageRequest, name: str) -> HttpResponse:
    if "unlink" in request.POST:
        links.unlink_caller(request.actor, name)
    else:
        links.link_caller(request.actor, name, {"subject": request.POST.get("subject", "").strip()})
    report_done(request, f"{'Unlinked' if 'unlink' in request.POST else 'Linked'} {name}.")
    return redirect("caller", name)


def _password_change(form: QueryDict) -> dict[str, str | None]:
    """Returns the fields that set or remove a caller's password, or none if it stays as it is."""
    if password := form.get("password"):
        if "no_password" in form:
            raise Failure("invalid_input", "Either set a password or take it away, but not both.")
        return {"password": password}
    if "no_password" in form:
        return {"password": None}
    return {}


@page("GET", "POST")
def roles(request: PageRequest, name: str | None = None) -> HttpResponse:
    """Lists the roles beside a form for the named one, or for a new one."""
    actor = request.actor
    form = request.POST
    access.require_access_rights(actor)
    stored = access.find_role(actor, name).document() if name else {}
    context: dict[str, Any] = paginate(request, Role.objects.with_ownership().order_by("name"))
    if request.method == "POST":
        target = name or form.get("name", "").strip()
        document = stored | {
            "name": target,
            "permissions": form.getlist("permissions"),
            "scope": form.get("scope", "own"),
            "connections": form.get("connections", "").replace(",", " ").split(),
        }
        if "groups" in form:  # A group's name may hold spaces and commas.
            document["groups"] = [
                line.strip() for line in form.get("groups", "").splitlines() if line.strip()
            ]
        try:
            if "delete" in form:
                access.delete_role(actor, target)
            else:
                refuse_if_taken(Role, name, target)
                refuse_if_changed(form, stored)
                _refuse_missing_connections(set(document["connections"]) - set(stored.get("connections", ())))
                access.save_role(actor, target, document)
            report_done(request, f"{'Deleted' if 'delete' in form else 'Saved'} {target}.")
            return redirect("roles")
        except Failure as failure:
            context |= {"failure": failure, "verb": "Delete" if "delete" in form else "Save"}
    context |= {
        "editing": name,
        "document": stored,
        "seen": fingerprint(stored),
        "scopes": _SCOPES,
        "has_provider": bool(config.issuer),
        "groups": "\n".join(stored.get("groups", ())),
        "permissions": PERMISSIONS,
    }
    return render_form(request, "access/roles.html", context)


def _refuse_missing_connections(names: set[str]) -> None:
    """The API only warns of these, since a script may create a role before its connections."""
    if missing := missing_connections(names):
        raise invalid_definition(
            [
                mistake("connections", f"There is no connection named '{name}'. Create it first.")
                for name in missing
            ]
        )
