"""Stands in for connections and other tools while a saved test runs."""

import copy
import threading
from typing import Any

from executor.catalog.lookup import Catalog
from executor.core.errors import Failure, printable, raised_by_tool
from executor.sdk.file_arguments import summarized
from executor.sdk.files import File, file_from_argument
from registry import jsontext


class TestRun:
    """With `replies`, every request of the tool is answered from them.

    With None, reads are made for real, and SQL statements are run and rolled back.
    """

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

    def unanswered(self, target: str, request: dict[str, Any]) -> Failure:
        shown = printable(jsontext.dumps(summarized(request)), 500)
        return self.fail(f"None of the test's `replies` answers this request to {target}: {shown}")

    def reply_to(self, target: str, request: dict[str, Any]) -> Any:
        """Returns the result, or raises the error, of the first unused reply that matches."""
        assert self.replies is not None
        with self.lock:
            reply = next((reply for reply in self.replies if _matches(reply, target, request)), None)
            if reply is None:
                raise self.unanswered(target, request)
            self.replies.remove(reply)
        if "error" in reply:
            raise raised_by_tool(reply["error"], reply.get("message", "A recorded failure."), False, None)
        if not reply.get("attachments"):
            return reply.get("result")
        try:
            files = [file_from_argument(each) for each in reply["attachments"]]
        except ValueError as error:
            raise self.fail(f"An attachment in the test's `replies` is not a valid file: {error}.") from None
        return _with_files(reply.get("result", {"attachment": 0}), files)


def _with_files(result: Any, files: list[File]) -> Any:
    """Puts each of a reply's files where its result has `{"attachment": INDEX}`."""
    if isinstance(result, list):
        return [_with_files(item, files) for item in result]
    if not isinstance(result, dict):
        return result
    index = result.get("attachment")
    if len(result) == 1 and type(index) is int and 0 <= index < len(files):
        return files[index]
    return {key: _with_files(item, files) for key, item in result.items()}


def _matches(reply: dict[str, Any], target: str, request: dict[str, Any]) -> bool:
    """Only the parts of the request that the reply names are compared."""
    expected = reply.get("request", {})
    actual = {name: request.get(name) for name in expected}
    return reply.get("to", target) == target and jsontext.same(summarized(expected), summarized(actual))
