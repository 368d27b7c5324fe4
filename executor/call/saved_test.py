"""The world as a saved test sees it."""

import copy
import threading
from typing import Any

from executor.catalog.lookup import Catalog
from executor.core.errors import Failure, printable, raised_by_tool
from registry import jsontext


class TestRun:
    """With `replies`, nothing leaves the tool. Without, only reads do."""

    def __init__(self, catalog: Catalog, replies: list[dict[str, Any]] | None) -> None:
        self.catalog, self.replies = catalog, copy.deepcopy(replies)
        self.complaints: list[str] = []  # They fail the test even if the tool catches the error.
        self.lock = threading.Lock()

    def complain(self, message: str) -> Failure:
        self.complaints.append(message)
        return Failure("tool_error", message, started=True)

    def reply_to(self, target: str, request: dict[str, Any]) -> Any:
        assert self.replies is not None
        with self.lock:
            found = next((each for each in self.replies if _answers(each, target, request)), None)
            if found is None:
                asked = printable(jsontext.dumps(request), 500)
                raise self.complain(f"None of the test's `replies` answers this request to {target}: {asked}")
            self.replies.remove(found)
        if "error" in found:
            raise raised_by_tool(found["error"], found.get("message", "A recorded failure."), False, None)
        return found.get("result")


def _answers(reply: dict[str, Any], target: str, request: dict[str, Any]) -> bool:
    expected = reply.get("request", {})
    return reply.get("to", target) == target and jsontext.same(
        expected, {name: request.get(name) for name in expected}
    )
