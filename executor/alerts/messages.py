"""The body and headers of a delivery: signed as Standard Webhooks says, or shaped for Slack."""

import base64
import hmac
import html
import re
import time
from typing import Any, NamedTuple
from urllib.parse import quote

from executor.core.errors import printable
from registry import jsontext
from registry.models import WebhookDelivery
from registry.models.webhooks import SLACK

SECRET_PREFIX = "whsec_"
_MAX_SLACK_TEXT = 3000


class Message(NamedTuple):
    body: bytes
    headers: dict[str, str]


def signing_key(secret: str) -> bytes:
    """Decode base64, as the specification's libraries do. Raises ValueError if `whsec_` promised it in vain."""
    encoded = secret.removeprefix(SECRET_PREFIX)
    try:
        return base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)
    except ValueError:
        if encoded != secret:
            raise
        return secret.encode()


def message_for(delivery: WebhookDelivery, format_name: str, secret: str | None) -> Message:
    payload = _slack_payload(delivery) if format_name == SLACK else _json_payload(delivery)
    body = jsontext.dumps(payload).encode("utf-8", "backslashreplace")
    if not secret:
        return Message(body, {})
    timestamp = str(int(time.time()))
    signed = f"{delivery.message_id}.{timestamp}.".encode() + body
    signature = base64.b64encode(hmac.digest(signing_key(secret), signed, "sha256")).decode()
    headers = {
        "webhook-id": delivery.message_id,
        "webhook-timestamp": timestamp,
        "webhook-signature": f"v1,{signature}",
    }
    return Message(body, headers)


def _json_payload(delivery: WebhookDelivery) -> dict[str, Any]:
    return {
        "type": delivery.event,
        "timestamp": delivery.created_at.isoformat(),
        "summary": delivery.summary,
        "url": delivery.url or None,
        "data": delivery.data,
    }


def _slack_payload(delivery: WebhookDelivery) -> dict[str, Any]:
    """Slack shows the blocks, and finds no markup in `plain_text`. It uses `text` only for notifications."""
    text = _slack_text(delivery.summary)
    sections: list[dict[str, Any]] = [{"type": "plain_text", "text": text, "emoji": False}]
    if delivery.url:
        address = quote(delivery.url, safe=":/[]%?=")
        sections.append({"type": "mrkdwn", "text": f"<{address}>", "verbatim": True})
    return {
        "text": text,
        "blocks": [{"type": "section", "text": section} for section in sections],
        "mrkdwn": False,
        "parse": "none",
        "unfurl_links": False,
        "unfurl_media": False,
    }


def _slack_text(summary: str) -> str:
    """Keep it to one line, so that a user's text cannot pose as another alert."""
    line = " ".join(summary.split())
    # A zero-width space keeps @channel from being a mention in the products that copy Slack's format.
    line = re.sub(r"(?<![^\W_])@", "@\u200b", line)
    escaped = printable(html.escape(line, quote=False), _MAX_SLACK_TEXT)
    return re.sub(r"&\w*…$", "…", escaped)
