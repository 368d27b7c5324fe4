"""Announces each new request for approval, again and again until the receiver accepts it or it is decided."""

import hmac
import logging
import re
import string
import time
from datetime import timedelta
from urllib.parse import quote, urlsplit

from django.utils import timezone

from executor.connections import http
from executor.connections.kinds.http import HttpConnectionKind
from executor.core.config import config
from executor.core.deadline import Deadline
from executor.core.errors import Failure
from executor.guards.approvals import approval_url
from executor.schemas.masking import MASK
from executor.storage.group_commit import release_connection
from registry import jsontext
from registry.models import Approval
from registry.models.approvals import PENDING

logger = logging.getLogger(__name__)
_TIMEOUT_SECONDS = 5


def announce_requests() -> None:
    for approval in Approval.objects.in_state(PENDING).filter(announce_at__lte=timezone.now())[:50]:
        now = timezone.now()
        row = Approval.objects.filter(pk=approval.pk)
        # The pause grows with the request's age, and is always longer than one delivery can take.
        pause = timedelta(seconds=_TIMEOUT_SECONDS + 1) + min(now - approval.created_at, timedelta(hours=1))
        # Only one process succeeds in moving the time, and only that one delivers.
        if row.filter(announce_at=approval.announce_at).update(announce_at=now + pause):
            release_connection()
            if _deliver(approval):
                row.update(announce_at=None)


def _deliver(approval: Approval) -> bool:
    """Returns whether the receiver accepted it. The arguments are left out: only approvers may see them."""
    facts = {name: value for name, value in approval.document().items() if name != "arguments"}
    body = jsontext.dumps(
        {"type": "approval.requested", "approval": facts, "url": approval_url(approval.id, approval.host)}
    ).encode()
    timestamp = int(time.time())
    address = urlsplit(config.approval_webhook_url)
    signature = hmac.digest(
        config.approval_webhook_secret.encode(), f"{timestamp}.".encode() + body, "sha256"
    ).hex()
    headers = {
        "Content-Type": "application/json",
        "Toolcrib-Signature": f"t={timestamp},v1={signature}",
        "Connection": "close",
    }
    connection = HttpConnectionKind().open(
        "webhook", {"url": f"{address.scheme}://{address.netloc}", "allow_private": True}
    )
    request = http.Request(
        "POST", address.path or "/", quote(address.query, string.punctuation), headers, body
    )
    try:
        status = http.fetch(connection, request, Deadline(_TIMEOUT_SECONDS)).status
        problem = f"HTTP {status}" if status >= 300 else ""
    except (Failure, TimeoutError) as error:
        problem = str(error) or "It timed out."
    # A redirect's address may repeat ours, and some receivers put a token into that.
    for token in re.findall(r"[\w-]{16,}", f"{address.path}?{address.query}"):
        problem = problem.replace(token, MASK)
    if problem:
        logger.warning("The webhook did not take approval %s: %s", approval.id, problem)
    return not problem
