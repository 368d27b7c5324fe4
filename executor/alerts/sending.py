"""Delivers the stored alerts. Every process does so, and claims each delivery before it sends it."""

import logging
import threading
from datetime import timedelta

from django.db import Error as DatabaseError
from django.db.models import Q
from django.utils import timezone

from executor.alerts import approval_webhook, events, messages, outbox, storms
from executor.alerts.receivers import TIMEOUT_SECONDS, Attempt, Receiver
from executor.core.config import config
from executor.core.errors import Failure
from executor.storage import vault
from executor.storage.group_commit import release_connection
from registry.models import Webhook, WebhookDelivery
from registry.models.webhooks import CANCELLED, DELIVERED, FAILED, HELD, PENDING

logger = logging.getLogger(__name__)

# The seconds to wait after each failed attempt. The attempt after the last pause is the final one.
PAUSES = (2, 5, 15, 60, 300, 900, 3600, 3 * 3600, 6 * 3600, 12 * 3600)
_LONGEST_APPROVAL_PAUSE = 3600
_CLAIM = timedelta(seconds=TIMEOUT_SECONDS + 5)
_KEPT_FOR = timedelta(days=14)
_GONE = 410
_IDLE_POLLING_SECONDS = 10

_senders: dict[int | None, threading.Thread] = {}
_is_idle = False


def _has_receivers() -> bool:
    return bool(config.approval_webhook_url or outbox.wanted_events())


def polling_seconds() -> float:
    """Without a webhook, only another process can make work, since this one wakes the sender when it does."""
    return _IDLE_POLLING_SECONDS if _is_idle else 1


def send_due_deliveries() -> None:
    """Give each receiver that has something due a thread of its own, so that a slow one holds up no other."""
    global _is_idle
    _is_idle = False  # If the database fails, the next try must come soon.
    if not _has_receivers():
        _is_idle = True
        return
    due = WebhookDelivery.objects.filter(due_at__lte=timezone.now())
    if config.approval_webhook_url:
        approval_webhook.queue_announcements()
    else:
        due = due.exclude(webhook=None)
    for webhook_id in [key for key, thread in _senders.items() if not thread.is_alive()]:
        del _senders[webhook_id]
    for webhook_id in set(due.values_list("webhook", flat=True).distinct()) - _senders.keys():
        _senders[webhook_id] = threading.Thread(target=_drain, args=[webhook_id], name="webhook", daemon=True)
        _senders[webhook_id].start()


def _drain(webhook_id: int | None) -> None:
    try:
        while delivery := _claim_next(webhook_id):
            if delivery.webhook is None:
                _send_to_approval_webhook(delivery)
            elif delivery.status == HELD:
                storms.summarize(delivery.webhook, delivery.event)
            elif not storms.hold_if_in_storm(delivery.webhook, delivery):
                _send(delivery.webhook, delivery)
    except (DatabaseError, Failure) as error:  # The claim runs out, and then any process tries again.
        logger.warning("An alert could not be sent: %s", error)
    finally:
        release_connection()


def _claim_next(webhook_id: int | None) -> WebhookDelivery | None:
    queue = WebhookDelivery.objects.filter(webhook=webhook_id).select_related("webhook")
    while delivery := queue.filter(due_at__lte=timezone.now()).order_by("due_at", "pk").first():
        until = timezone.now() + _CLAIM
        # Only one process succeeds in moving the time.
        if queue.filter(pk=delivery.pk, due_at=delivery.due_at).update(due_at=until):
            delivery.due_at = until
            return delivery
    return None


def send_test(webhook: Webhook, actor_name: str) -> WebhookDelivery:
    """Post a test message now, once, and return its delivery."""
    summary = f"{actor_name} sent this test to the webhook {webhook.name}."
    alert = outbox.Alert(events.TEST, summary, {"webhook": webhook.name, "actor": actor_name})
    delivery = outbox.new_delivery(webhook, alert)
    delivery.due_at = timezone.now() + _CLAIM
    delivery.save()
    _send(webhook, delivery)
    return delivery


def _send(webhook: Webhook, delivery: WebhookDelivery) -> None:
    secrets = vault.decrypt_connection(webhook.sealed)
    release_connection()
    receiver = Receiver(webhook.name, secrets["url"], webhook.allow_private)
    attempt = receiver.post(messages.message_for(delivery, webhook.format, secrets["secret"]))
    if attempt.error:
        logger.warning("The webhook %s did not take %s: %s", webhook.name, delivery.message_id, attempt.error)
    is_last = (
        len(delivery.attempts) >= len(PAUSES) or attempt.status == _GONE or delivery.event == events.TEST
    )
    _note_attempt(delivery, attempt, None if is_last else PAUSES[len(delivery.attempts)])


def _send_to_approval_webhook(delivery: WebhookDelivery) -> None:
    """This one is repeated for as long as its request is pending, and no longer."""
    approval = approval_webhook.undecided_approval(delivery)
    if approval is None:
        _settle(delivery, CANCELLED, None)
    elif approval.out_of_date:  # It is pending again if the cause goes in time.
        _settle(delivery, PENDING, _CLAIM.seconds)
    else:
        release_connection()
        attempt = approval_webhook.receiver().post(approval_webhook.message_for(delivery))
        if attempt.error:
            logger.warning("The webhook did not take approval %s: %s", approval.id, attempt.error)
        pause = PAUSES[min(len(delivery.attempts), len(PAUSES) - 1)]
        _note_attempt(delivery, attempt, min(pause, _LONGEST_APPROVAL_PAUSE))


def _note_attempt(delivery: WebhookDelivery, attempt: Attempt, pause: int | None) -> None:
    """`pause` is the least number of seconds before another attempt, or None if there will be none."""
    delivery.attempts.append(attempt.document())
    if attempt.error is None:
        _settle(delivery, DELIVERED, None)
    elif pause is None:
        _settle(delivery, FAILED, None)
    else:
        _settle(delivery, PENDING, max(pause, attempt.retry_after or 0))


def _settle(delivery: WebhookDelivery, status: str, pause: int | None) -> None:
    """Store the outcome, unless the claim ran out and another process has taken the delivery over."""
    claimed = WebhookDelivery.objects.filter(pk=delivery.pk, due_at=delivery.due_at)
    delivery.status = status
    delivery.due_at = None if pause is None else timezone.now() + timedelta(seconds=pause)
    claimed.update(status=status, due_at=delivery.due_at, attempts=delivery.attempts)


def prune() -> None:
    """Delete the old deliveries that have ended, and those for an approval webhook that is no longer set."""
    if _has_receivers():
        is_over = Q(due_at=None) if config.approval_webhook_url else Q(due_at=None) | Q(webhook=None)
        WebhookDelivery.objects.filter(is_over, created_at__lt=timezone.now() - _KEPT_FOR).delete()
