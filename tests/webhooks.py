"""A webhook and its receiver, which checks each signature with the official Standard Webhooks library."""

import base64
import contextlib

import standardwebhooks

from tests.client import unique
from tests.upstream import Upstream
from tests.waiting import wait_for

SECRET = "whsec_" + base64.b64encode(b"thirty-two bytes that sign these").decode()


class Hook:
    def __init__(self, api, receiver, path="/hook", **fields):
        self.api = api
        self.receiver = receiver
        self.name = unique("webhook")
        self.path = f"webhooks/{self.name}"
        self.document = {"url": receiver.url + path, "secret": SECRET, "allow_private": True, **fields}
        api.put(self.path, self.document).expect(201)

    @property
    def messages(self):
        verifier = standardwebhooks.Webhook(SECRET)
        return [verifier.verify(request.data, dict(request.headers)) for request in self.receiver.requests[:]]

    def wait(self, count=1):
        wait_for(lambda: len(self.receiver.requests) >= count, f"{count} messages", 30)
        return self.messages

    @property
    def deliveries(self):
        """Oldest first. An alert is here as soon as it is raised, so this can show that none was."""
        return self.api.rows(f"{self.path}/deliveries")[::-1]

    def wait_for_attempts(self, count=1):
        """Returns the latest delivery, once it has been tried this often."""
        return wait_for(
            lambda: (rows := self.deliveries) and len(rows[-1]["attempts"]) >= count and rows[-1],
            "attempts",
            30,
        )


@contextlib.contextmanager
def making_hooks():
    """Yields a function that creates a webhook with a receiver of its own. Each is deleted afterwards."""
    with contextlib.ExitStack() as stack:

        def make(api, *events, **fields):
            hook = Hook(api, stack.enter_context(Upstream()), events=events, **fields)
            stack.callback(lambda: hook.api.delete(hook.path))
            return hook

        yield make
