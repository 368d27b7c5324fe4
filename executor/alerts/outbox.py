"""Stores alerts for the webhooks that want them. Nothing here waits for a receiver."""

import threading
from dataclasses import dataclass, field
from typing import Any

from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from executor.call.ids import new_id
from executor.core.config import config
from executor.core.errors import printable
from registry.models import Webhook, WebhookDelivery

_MAX_SUMMARY_LENGTH = 2500

work_to_do = threading.Event()


@dataclass(frozen=True)
class Alert:
    """Something that happened. It leaves the installation, so it must hold no arguments, results or secrets."""

    event: str  # One of `events.EVENTS`.
    summary: str  # A sentence or two of plain text, for people.
    data: dict[str, Any] = field(default_factory=dict)  # The same facts, for programs.
    owner: str | None = None  # The role that owns its subject. No other role's webhooks are told.
    url: str = ""  # The page that has more, from `page_url`.


def page_url(path: str) -> str:
    """Return the address of one of Toolcrib's pages, or "" if TOOLCRIB_PUBLIC_URL does not say where they are."""
    return config.public_url and config.public_url.rstrip("/") + path


def raise_alert(alert: Alert) -> None:
    """Queue the alert. Call this inside the transaction of what it reports, so that both are stored or neither."""
    listening = Webhook.objects.filter(Q(owner=None) | Q(owner__name__in=[alert.owner]))
    for webhook in listening.only("events"):
        if webhook.wants(alert.event):
            enqueue(webhook, alert)


def enqueue(webhook: Webhook | None, alert: Alert) -> WebhookDelivery:
    delivery = new_delivery(webhook, alert)
    delivery.save()
    transaction.on_commit(work_to_do.set)
    return delivery


def new_delivery(webhook: Webhook | None, alert: Alert) -> WebhookDelivery:
    return WebhookDelivery(
        message_id=f"msg_{new_id()}",
        webhook=webhook,
        event=alert.event,
        summary=printable(alert.summary, _MAX_SUMMARY_LENGTH),
        url=alert.url,
        data=alert.data,
        due_at=timezone.now(),
    )
