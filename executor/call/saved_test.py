"""Stands in for connections and other tools while a saved test runs."""

import copy
import threading
from typing import Any

from executor.catalog.lookup import Catalog
from executor.core.errors import Failure, printable, raised_by_tool
from registry import jsontext


class TestRun:
    """With `replies`, every request of the tool is answered from them. With None, reads are made for real."""

    def __init__(self, preview: Catalog | None, replies: list[dict[str, Any]] | None) -> None:
        # Before a change is committed, this is the catalog as the change would leave it.
        self.preview = preview
        self.replies = copy.deepcopy(replies)  # Each is removed once it has answered a request.
        self.problems: list[str] = []
        self.lock = threading.Lock()

    def fail(self, message: str) -> Failure:
        """Fails the test, even if the tool catches the error that this returns."""
        self.problems.append(message)
        return Failure("tool_error", message, started=True)

    def reply_to(self, target: str, request: dict[str, Any]) -> Any:
        """Returns the result, or raises the error, of the first unused reply that matches."""
        assert self.replies is not None
        with self.lock:
            reply = next((reply for reply in self.replies if _matches(reply, target, request)), None)
            if reply is None:
                shown = printable(jsontext.dumps(request), 500)
                raise self.fail(f"None of the test's `replies` answers this request to {target}: {shown}")
            self.replies.remove(reply)
        if "error" in reply:
            raise raised_by_tool(reply["error"], reply.get("message", "A recorded failure."), False, None)
        return reply.get("result")


def _matches(reply: dict[str, Any], target: str, request: dict[str, Any]) -> bool:
    """Only the parts of the request that the reply names are compared."""
    expected = reply.get("request", {})
    actual = {name: request.get(name) for name in expected}
    return reply.get("to", target) == target and jsontext.same(expected, actual)
