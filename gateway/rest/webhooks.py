"""The routes for webhooks."""

from rest_framework.request import Request
from rest_framework.response import Response

from administration.actions import webhooks
from gateway.rest import shapes
from gateway.rest.base import Route
from gateway.rest.openapi import PAGING, operation
from registry.models import Webhook, WebhookDelivery
from registry.models.webhooks import DELIVERED


class Webhooks(Route):
    @operation(
        "list_webhooks",
        "List webhooks, without their secrets.",
        {200: shapes.page_of("Webhook")},
        query=PAGING,
    )
    def get(self, request: Request) -> Response:
        return self.paginated(webhooks.visible_webhooks(self.actor), ("name",), Webhook.document)


class OneWebhook(Route):
    @operation("get_webhook", "Read a webhook. Each secret is shown as ***.", {200: "Webhook"})
    def get(self, request: Request, name: str) -> Response:
        return Response(webhooks.find_webhook(self.actor, name).document())

    @operation(
        "save_webhook",
        "Create or replace a webhook. A secret that is left out, or sent as it was shown, is kept.",
        {200: "Webhook", 201: "Webhook"},
        body="Webhook",
    )
    def put(self, request: Request, name: str) -> Response:
        webhook, created = webhooks.save_webhook(self.actor, name, self.body())
        return Response(webhook.document(), 201 if created else 200)

    @operation("delete_webhook", "Delete a webhook and its deliveries.", {204: None})
    def delete(self, request: Request, name: str) -> Response:
        webhooks.delete_webhook(self.actor, name)
        return Response(status=204)


class Deliveries(Route):
    @operation(
        "list_webhook_deliveries",
        "List a webhook's deliveries, newest first.",
        {200: shapes.page_of("WebhookDelivery")},
        query=PAGING,
    )
    def get(self, request: Request, name: str) -> Response:
        deliveries = webhooks.find_webhook(self.actor, name).deliveries.all()
        return self.paginated(deliveries, ("-id",), WebhookDelivery.document)


class WebhookTest(Route):
    @operation("test_webhook", "Send a test message, once, and wait for the answer.", {200: "WebhookTest"})
    def post(self, request: Request, name: str) -> Response:
        delivery = webhooks.test_webhook(self.actor, name)
        return Response({"ok": delivery.status == DELIVERED, **delivery.document()})
