"""Webhooks, the alerts on their way to them, and what is remembered of a tool's recent failures."""

from typing import Any, Self

from django.db import models
from django.utils import timezone

from registry.fields import JSONTextField
from registry.identity import MANAGE_WEBHOOKS, Identity
from registry.models.access import Role
from registry.models.ownership import OwnedQuerySet
from registry.models.tools import Tool

JSON = "json"
SLACK = "slack"
FORMATS = (JSON, SLACK)

PENDING = "pending"
HELD = "held"  # It is part of a storm, and waits to be summarized.
DELIVERED = "delivered"
FAILED = "failed"
CANCELLED = "cancelled"


class WebhookQuerySet(OwnedQuerySet["Webhook"]):
    def managed_by(self, identity: Identity) -> Self:
        return self.covered_by(identity, MANAGE_WEBHOOKS)


class Webhook(models.Model):
    """An address that is told of events. One with an owner is told only about what that role owns."""

    name = models.CharField(max_length=64, unique=True)
    owner = models.ForeignKey(Role, models.PROTECT, null=True, related_name="owned_webhooks")
    format = models.CharField(max_length=8, default=JSON)
    events = JSONTextField(default=list)  # An empty list stands for every event.
    allow_private = models.BooleanField(default=False)
    shown = JSONTextField()  # Its `url` and `secret`, with what is secret replaced by a placeholder.
    sealed = models.TextField()  # The same two with their secrets, encrypted.
    references = JSONTextField(default=dict)  # For export: the ${VARIABLE} that each secret was applied from.

    objects = WebhookQuerySet.as_manager()

    def __str__(self) -> str:
        return self.name

    @property
    def owner_name(self) -> str | None:
        return self.owner.name if self.owner else None

    def wants(self, event: str) -> bool:
        return not self.events or event in self.events

    def document(self) -> dict[str, Any]:
        return {
            "name": self.name,
            **self.shown,
            "events": self.events,
            "format": self.format,
            "allow_private": self.allow_private,
            "owner": self.owner_name,
        }


class WebhookDelivery(models.Model):
    """One alert for one receiver. This table is the queue, and then the history."""

    message_id = models.CharField(max_length=40)  # The receiver sees this, the same at every attempt.
    # None stands for the receiver that TOOLCRIB_APPROVAL_WEBHOOK_URL names.
    webhook = models.ForeignKey(Webhook, models.CASCADE, null=True, related_name="deliveries")
    event = models.CharField(max_length=32)
    summary = models.TextField()
    url = models.TextField(blank=True)  # The page that has more, if Toolcrib knows its own address.
    data = JSONTextField(default=dict)
    created_at = models.DateTimeField(default=timezone.now, db_index=True)
    status = models.CharField(max_length=10, default=PENDING)
    # A process claims it by moving this past the longest attempt. It is None once nothing more will be sent.
    due_at = models.DateTimeField(null=True, db_index=True)
    attempts = JSONTextField(default=list)

    class Meta:
        indexes = [models.Index(fields=["webhook", "event", "created_at"], name="delivery_by_event")]

    def __str__(self) -> str:
        return self.message_id

    def document(self) -> dict[str, Any]:
        return {
            "id": self.message_id,
            "event": self.event,
            "summary": self.summary,
            "data": self.data,
            "created_at": self.created_at.isoformat(),
            "status": self.status,
            "next_attempt_at": self.due_at and self.due_at.isoformat(),
            "attempts": self.attempts,
        }


class ToolHealth(models.Model):
    """The latest outcomes of a tool that has failed lately, and what was last announced of it."""

    tool = models.OneToOneField(Tool, models.CASCADE, primary_key=True, related_name="+")
    recent = JSONTextField(default=list)  # Whether each call failed, oldest first.
    is_failing = models.BooleanField(default=False)
    recovered_at = models.FloatField(default=0)  # Unix time, as is failing_until.
    failing_until = models.FloatField(default=0)  # After a relapse, no recovery is announced before this.

    def __str__(self) -> str:
        return f"health of tool {self.tool_id}"
