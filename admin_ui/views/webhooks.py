"""The list of webhooks, and the page that edits one, tests it and shows its deliveries."""

from typing import Any

from django.contrib import messages
from django.db.models import OuterRef, Subquery
from django.http import HttpResponse, QueryDict
from django.shortcuts import redirect, render

from admin_ui.forms.edit_conflicts import fingerprint, refuse_if_changed, refuse_if_taken
from admin_ui.forms.owners import owner_choices
from admin_ui.forms.submissions import note_done, report_done
from admin_ui.views.pages import PageRequest, page, paginate, render_form
from administration.actions import webhooks as actions
from administration.changes import require_somewhere
from executor.alerts.events import EVENTS
from executor.core.config import config
from executor.core.errors import Failure
from registry.identity import MANAGE_WEBHOOKS
from registry.models import Webhook, WebhookDelivery
from registry.models.webhooks import JSON, SLACK

_FORMATS = {JSON: "JSON, signed (Standard Webhooks)", SLACK: "Slack"}
_DELIVERIES_PER_PAGE = 20


@page()
def webhook_list(request: PageRequest) -> HttpResponse:
    latest = WebhookDelivery.objects.filter(webhook=OuterRef("pk")).order_by("-id").values("status")[:1]
    rows = actions.visible_webhooks(request.actor).annotate(latest_status=Subquery(latest)).order_by("name")
    context = paginate(request, rows)
    if config.approval_webhook_url and request.may_everywhere[MANAGE_WEBHOOKS]:
        announcements = WebhookDelivery.objects.filter(webhook=None).order_by("-id")
        context |= {"has_approval_webhook": True, "announcements": announcements[:_DELIVERIES_PER_PAGE]}
    return render(request, "webhooks/list.html", context)


@page("GET", "POST")
def webhook(request: PageRequest, name: str | None = None) -> HttpResponse:
    actor, form = request.actor, request.POST
    require_somewhere(actor, MANAGE_WEBHOOKS, "Managing webhooks")
    stored = actions.find_webhook(actor, name) if name else None
    document = stored.document() if stored else {}
    context: dict[str, Any] = {}
    if request.method == "POST":
        target = name or form.get("name", "").strip()
        try:
            if "delete" in form:
                actions.delete_webhook(actor, target)
                report_done(request, f"Deleted {target}.")
                return redirect("webhooks")
            if "test" in form:
                _test(request, target)
            else:
                refuse_if_taken(Webhook, name, target)
                refuse_if_changed(form, document)
                actions.save_webhook(actor, target, _read_form(form))
                report_done(request, f"Saved {target}.")
            return redirect("webhook", target)
        except Failure as failure:
            context |= {"failure": failure, "verb": "Delete" if "delete" in form else "Save"}
    if stored:
        context |= paginate(request, stored.deliveries.order_by("-id"), _DELIVERIES_PER_PAGE)
    context |= {
        "webhook": stored,
        "seen": fingerprint(document),
        "formats": _FORMATS,
        "events": EVENTS,
        "owners": owner_choices(actor, MANAGE_WEBHOOKS),
    }
    return render_form(request, "webhooks/webhook.html", context)


def _test(request: PageRequest, name: str) -> None:
    if error := actions.test_webhook(request.actor, name).attempts[-1]["error"]:
        note_done(request, "The test message was sent.")
        messages.warning(request, f"The test message was not accepted: {error}")
    else:
        report_done(request, "The test message was accepted.")


def _read_form(form: QueryDict) -> dict[str, Any]:
    return {
        "url": form.get("url", ""),
        "secret": form.get("secret") or None,
        "format": form.get("format", JSON),
        "events": form.getlist("events"),
        "allow_private": "allow_private" in form,
        "owner": form.get("owner") or None,
    }
