"""The pages for API keys, callers and roles."""

from datetime import timedelta
from typing import Any

from django.http import HttpResponse, QueryDict
from django.shortcuts import redirect
from django.utils import timezone

from admin_ui.forms.edit_conflicts import fingerprint, refuse_if_changed
from admin_ui.forms.submissions import report_done
from admin_ui.views.pages import PageRequest, page, paginate, query_text, render_form
from administration.actions import access
from executor.core.errors import Failure
from registry.identity import PERMISSIONS
from registry.models import Caller, Connection, Role

# The keys are numbers of days.
_EXPIRY_CHOICES = {"": "Never", "7": "In 7 days", "30": "In 30 days", "90": "In 90 days", "365": "In a year"}


@page("GET", "POST")
def keys(request: PageRequest) -> HttpResponse:
    callers = access.visible_callers(request.actor).order_by("name").values_list("name", flat=True)
    context: dict[str, Any] = {"callers": callers, "expiry_choices": _EXPIRY_CHOICES}
    if request.method == "POST":
        form = request.POST
        days = form.get("days", "")
        document = {"caller": form.get("caller", ""), "user_id": form.get("user_id", "").strip() or None}
        if form.get("until"):
            document["expires_at"] = f"{form['until']}T23:59:59Z"
        elif days and days in _EXPIRY_CHOICES:
            document["expires_at"] = (timezone.now() + timedelta(days=int(days))).isoformat()
        try:
            context["created"], context["key_text"] = access.create_key(request.actor, document)
        except Failure as failure:
            context["failure"] = failure
    context |= paginate(request, access.visible_keys(request.actor).order_by("-created_at"))
    return render_form(request, "access/keys.html", context)


@page("POST")
def revoke_key(request: PageRequest, key_id: str) -> HttpResponse:
    access.revoke_key(request.actor, key_id)
    report_done(request, f"Revoked the key {key_id}.")
    return redirect("keys")


@page("GET", "POST")
def callers(request: PageRequest, name: str | None = None) -> HttpResponse:
    """Lists the callers beside a form for the named one, or for a new one."""
    actor = request.actor
    form = request.POST
    stored = access.find_caller(actor, name).document() if name else {"enabled": True}
    document = stored
    matching = access.visible_callers(actor).filter(name__icontains=query_text(request, "q"))
    context: dict[str, Any] = paginate(request, matching.order_by("name"))
    if request.method == "POST":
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
            report_done(request, f"{'Deleted' if 'delete' in form else 'Saved'} {target}.")
            return redirect("callers")
        except Failure as failure:
            context["failure"] = failure
    context |= {
        "editing": name,
        "document": document,
        "seen": fingerprint(stored),
        "roles": Role.objects.order_by("name"),
    }
    return render_form(request, "access/callers.html", context)


def _password_change(form: QueryDict) -> dict[str, str | None]:
    """Returns the fields that set or remove a caller's password, or none if it stays as it is."""
    if password := form.get("password"):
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
    document = stored
    context: dict[str, Any] = paginate(request, Role.objects.order_by("name"))
    if request.method == "POST":
        target = name or form.get("name", "").strip()
        document = stored | {
            "name": target,
            "permissions": form.getlist("permissions"),
            "scope": form.get("scope", "own"),
            "connections": form.get("connections", "").replace(",", " ").split(),
        }
        try:
            if "delete" in form:
                access.delete_role(actor, target)
            else:
                refuse_if_taken(Role, name, target)
                refuse_if_changed(form, stored)
                access.save_role(actor, target, document)
            report_done(request, f"{'Deleted' if 'delete' in form else 'Saved'} {target}.")
            return redirect("roles")
        except Failure as failure:
            context["failure"] = failure
    context |= {
        "editing": name,
        "document": document,
        "seen": fingerprint(stored),
        "permissions": PERMISSIONS,
    }
    return render_form(request, "access/roles.html", context)


def refuse_if_taken(model: type[Role | Caller | Connection], editing: str | None, name: str) -> None:
    """Raises if the form for a new object names an existing one, which saving would replace."""
    if editing is None and model.objects.filter(name=name.replace("\0", "")).exists():
        raise Failure("conflict", f"{name} exists already. Open it from the list to change it.")
