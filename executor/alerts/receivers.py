"""Who a delivery goes to, and one attempt to post it there."""

import re
import string
import time
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

from django.utils import timezone

from executor.alerts.messages import Message
from executor.connections import http, http_replies
from executor.connections.kinds.http import HttpConnectionKind
from executor.core.deadline import Deadline
from executor.core.errors import Delivery, Failure, printable
from executor.schemas.masking import MASK

TIMEOUT_SECONDS = 10


class Attempt(NamedTuple):
    at: str
    duration_ms: float
    status: int | None = None  # That of the HTTP reply, if there was one.
    error: str | None = None  # None if the receiver accepted it.
    retry_after: int | None = None

    def document(self) -> dict[str, Any]:
        return {"at": self.at, "duration_ms": self.duration_ms, "status": self.status, "error": self.error}


@dataclass(frozen=True)
class Receiver:
    name: str
    url: str = field(repr=False)
    allow_private: bool
    follows_redirects: bool = False

    def post(self, message: Message) -> Attempt:
        """The reply's body is never kept, since it may repeat a secret address or come from a private one."""
        address = urlsplit(self.url)
        connection = HttpConnectionKind().open(
            self.name, {"url": f"{address.scheme}://{address.netloc}", "allow_private": self.allow_private}
        )
        request = http.Request(
            "POST",
            address.path or "/",
            query=quote(address.query, string.punctuation),
            headers={"Content-Type": "application/json", "Connection": "close", **message.headers},
            body=message.body,
            follows_redirects=self.follows_redirects,
        )
        at, started = timezone.now().isoformat(), time.monotonic()
        status = error = retry_after = None
        try:
            response = http.fetch(connection, request, Deadline(TIMEOUT_SECONDS))
            status, retry_after = response.status, http_replies.retry_after(response)
            error = _error_of_status(status)
        except TimeoutError:
            error = f"It did not answer within {TIMEOUT_SECONDS} s."
        except Failure as failure:
            error = self._error_of_failure(failure)
        return Attempt(at, round((time.monotonic() - started) * 1000, 1), status, error, retry_after)

    def _error_of_failure(self, failure: Failure) -> str:
        """The transport words its failures for the caller of a tool."""
        if failure.delivery is Delivery.INTERRUPTED:
            return "It broke off its reply."
        if failure.delivery is Delivery.NEVER_SENT and failure.traceback:
            return printable(failure.traceback, 500)
        text = failure.message.replace(f"The connection {self.name} ", "The address ")
        # A redirect's address may repeat ours, and some receivers put a token into that.
        address = urlsplit(self.url)
        for token in re.findall(r"[\w-]{16,}", f"{address.path}?{address.query}"):
            text = text.replace(token, MASK)
        return printable(text, 500)


def _error_of_status(status: int) -> str | None:
    if status < 300:
        return None
    return f"HTTP {status}. Redirects are not followed." if status < 400 else f"HTTP {status}"
