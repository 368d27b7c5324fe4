"""The page that lists, creates and revokes API keys."""

from datetime import timedelta
from typing import Any

from django.db.models import Q, QuerySet
from django.db.models.functions import Now
from django.http import HttpResponse, QueryDict
from django.shortcuts import redirect
from django.urls import reverse
from django.utils import timezone

from admin_ui.forms.submissions import note_done, report_done
from admin_ui.views.pages import PageRequest, page, paginate, query_text, render_form
from administration.actions import access
from executor.core.errors import Failure
from registry.models import ApiKey

# The keys are numbers of days.
_EXPIRY_CHOICES = {"": "Never", "7": "In 7 days", "30": "In 30 days", "90": "In 90 days", "365": "In a year"}
_UNEXPIRED = Q(expires_at=None) | Q(expires_at__gt=Now())
_STATE_FILTERS = {
    "live": _UNEXPIRED & Q(revoked_at=None, caller__is_active=True),
    "caller disabled": _UNEXPIRED & Q(revoked_at=None, caller__is_active=False),
    "expired": Q(revoked_at=None, expires_at__lte=Now()),
    "revoked": Q(revoked_at__isnull=False),
}


@page("GET", "POST")
def keys(request: PageRequest) -> HttpResponse:
    callers = access.visible_callers(request.actor).order_by("name").values_list("name", flat=True)
    context: dict[str, Any] = {
        "callers": callers,
        "expiry_choices": _EXPIRY_CHOICES,
        "states": _STATE_FILTERS,
    }
    if request.method == "POST":
        try:
            created = access.create_key(request.actor, _read_form(request.POST))
            context["created"], context["key_text"] = created
            note_done(request, f"The key {created.key.id} was created, and is not shown a second time.")
        except Failure as failure:
            context["failure"] = failure
    context |= paginate(request, _matching_keys(request).order_by("-created_at"))
    return render_form(request, "access/keys.html", context)


def _read_form(form: QueryDict) -> dict[str, Any]:
    days = form.get("days", "")
    document = {"caller": form.get("caller", ""), "user_id": form.get("user_id", "").strip() or None}
    document["toolset"] = form.get("toolset") or None
    if form.get("until"):
        document["expires_at"] = f"{form['until']}T23:59:59Z"
    elif days and days in _EXPIRY_CHOICES:
        document["expires_at"] = (timezone.now() + timedelta(days=int(days))).isoformat()
    return document


def _matching_keys(request: PageRequest) -> QuerySet[ApiKey]:
    text = query_text(request, "q")
    return access.visible_keys(request.actor).filter(
        Q(id__icontains=text)
        | Q(caller__name__icontains=text)
        | Q(user_id__icontains=text)
        | Q(toolset__icontains=text),
        _STATE_FILTERS.get(query_text(request, "state"), Q()),
    )


@page("POST")
def revoke_key(request: PageRequest, key_id: str) -> HttpResponse:
    """Returns to the list with its filters, or to the page of the key's caller if the button was there."""
    key = access.revoke_key(request.actor, key_id)
    report_done(request, f"Revoked the key {key_id}.")
    if "from_caller" in request.POST:
        return redirect("caller", key.caller.name)
    return redirect(f"{reverse('keys')}?{request.GET.urlencode()}".rstrip("?"))
