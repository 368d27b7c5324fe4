"""Stores alerts for the webhooks that want them. Nothing here waits for a receiver."""

import threading
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from django.db import transaction
from django.utils import timezone

from executor.alerts.events import EVENTS
from executor.call.ids import new_id
from executor.catalog.lookup import current_catalog
from executor.core.config import config
from executor.core.errors import printable
from registry.models import RateWindow, Webhook, WebhookDelivery

MAX_LISTED = 100  # An alert about more things than this lists this many, and counts them all.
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
    for webhook in listeners(alert.event):
        if webhook.owner_name in (None, alert.owner):
            enqueue(webhook, alert)


def listeners(event: str) -> list[Webhook]:
    """Return the webhooks that want this event, whoever owns them."""
    return [webhook for webhook in Webhook.objects.select_related("owner") if webhook.wants(event)]


def wanted_events() -> frozenset[str]:
    """Return the events that any webhook wants, from memory. Do not call this inside a transaction."""
    return current_catalog().remember(("webhook events",), _load_wanted_events)


def _load_wanted_events() -> frozenset[str]:
    chosen = Webhook.objects.values_list("events", flat=True)
    return frozenset(event for events in chosen for event in events or EVENTS)


def is_first(key: str, until: datetime) -> bool:
    """Return True for one caller on all servers, and False for every other with this key until that time."""
    # The table of counts already forgets each row at its time.
    defaults = {"used": 1, "ends_at": until.timestamp()}
    return RateWindow.objects.get_or_create(key=f"alert:{key}", defaults=defaults)[1]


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
