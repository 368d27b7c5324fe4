"""Replaces a flood of one event's alerts with one summary a minute."""

from datetime import timedelta

from django.db import transaction

from executor.alerts import events, outbox
from executor.alerts.outbox import MAX_LISTED, Alert
from registry.models import Webhook, WebhookDelivery
from registry.models.webhooks import HELD, PENDING, SLACK

MAX_SINGLE_ALERTS = 20
WINDOW = timedelta(minutes=1)
_MAX_QUOTED = 3


def hold_if_in_storm(webhook: Webhook, delivery: WebhookDelivery) -> bool:
    """Return whether a claimed delivery must wait for a summary. Stored rows decide, so all servers agree."""
    if delivery.attempts or not _may_be_summarized(webhook, delivery.event):
        return False
    same_event = webhook.deliveries.filter(event=delivery.event)
    since = delivery.created_at - WINDOW
    earlier = same_event.filter(pk__lt=delivery.pk, created_at__gt=since)
    summaries = webhook.deliveries.filter(event=events.STORM, created_at__gt=since)
    is_storm = earlier[MAX_SINGLE_ALERTS - 1 :].exists() or any(
        summary.data["event"] == delivery.event for summary in summaries
    )
    if is_storm:
        same_event.filter(pk=delivery.pk, status=PENDING).update(
            status=HELD, due_at=delivery.created_at + WINDOW
        )
    return is_storm


def _may_be_summarized(webhook: Webhook, event: str) -> bool:
    """A program may have to act on each approval, so it gets every one."""
    if event in (events.APPROVAL_REQUESTED, events.APPROVAL_DECIDED):
        return webhook.format == SLACK
    return event in events.EVENTS


def summarize(webhook: Webhook, event: str) -> None:
    """Replace the held alerts of this event with one delivery."""
    with transaction.atomic():
        held = webhook.deliveries.filter(event=event, status=HELD).select_for_update().order_by("pk")
        ids = list(held.values_list("pk", flat=True))
        if not ids:  # Another process has just done it.
            return
        latest = list(held.filter(pk__in=ids[-MAX_LISTED:]))
        quoted = " ".join(delivery.summary for delivery in latest[-_MAX_QUOTED:])
        alert = Alert(
            events.STORM,
            f"{event} happened {len(ids):,} more {'time' if len(ids) == 1 else 'times'}. The latest: {quoted}",
            {"event": event, "count": len(ids), "alerts": [delivery.data for delivery in latest]},
        )
        for start in range(0, len(ids), 500):
            WebhookDelivery.objects.filter(pk__in=ids[start : start + 500]).delete()
        outbox.enqueue(webhook, alert)
