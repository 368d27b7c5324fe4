"""The receiver that TOOLCRIB_APPROVAL_WEBHOOK_URL names. It has a payload and a signature of its own."""

import hmac
import time

from django.db import transaction
from django.utils import timezone

from executor.alerts import approvals, outbox
from executor.alerts.messages import Message
from executor.alerts.receivers import Receiver
from executor.core.config import config
from registry import jsontext
from registry.models import Approval, WebhookDelivery
from registry.models.approvals import PENDING

NAME = "TOOLCRIB_APPROVAL_WEBHOOK_URL"
_BATCH_SIZE = 200


def queue_announcements() -> None:
    """Turn each `announce_at` into a delivery. Earlier releases set it too, so what they left unsent is sent."""
    for approval in Approval.objects.in_state(PENDING).filter(announce_at__isnull=False)[:_BATCH_SIZE]:
        with transaction.atomic():
            if Approval.objects.filter(pk=approval.pk, announce_at__isnull=False).update(announce_at=None):
                outbox.enqueue(None, approvals.request_alert(approval))


def undecided_approval(delivery: WebhookDelivery) -> Approval | None:
    """Return the request that it announces, unless that can never be pending again."""
    undecided = Approval.objects.filter(state=PENDING, expires_at__gt=timezone.now())
    return undecided.filter(pk=delivery.data["id"]).first()


def receiver() -> Receiver:
    return Receiver(NAME, config.approval_webhook_url, allow_private=True, follows_redirects=True)


def message_for(delivery: WebhookDelivery) -> Message:
    body = jsontext.dumps({"type": delivery.event, "approval": delivery.data, "url": delivery.url}).encode()
    timestamp = int(time.time())
    signature = hmac.digest(
        config.approval_webhook_secret.encode(), f"{timestamp}.".encode() + body, "sha256"
    )
    return Message(body, {"Toolcrib-Signature": f"t={timestamp},v1={signature.hex()}"})
