"""The one family of errors. Each door translates a Failure once, for its own protocol."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

Detail = dict[str, Any]


class Meaning(NamedTuple):
    status: int
    fault: str
    retry: bool = False


CODES = {
    "bad_json": Meaning(400, "caller"),
    "bad_request": Meaning(400, "caller"),
    "unauthenticated": Meaning(401, "caller"),
    "forbidden": Meaning(403, "caller"),
    "approval_required": Meaning(403, "caller", retry=True),
    "approval_denied": Meaning(403, "caller"),
    "unknown_tool": Meaning(404, "caller"),
    "not_found": Meaning(404, "caller"),
    "method_not_allowed": Meaning(405, "caller"),
    "conflict": Meaning(409, "caller"),
    "in_progress": Meaning(409, "caller", retry=True),
    "stale_edit": Meaning(412, "caller"),
    "too_large": Meaning(413, "caller"),
    "invalid_input": Meaning(422, "caller"),
    "invalid_definition": Meaning(422, "caller"),
    "rate_limited": Meaning(429, "caller", retry=True),
    "quota_exceeded": Meaning(429, "caller", retry=True),
    "tool_error": Meaning(424, "tool"),
    "invalid_output": Meaning(424, "tool"),
    "resource_limit": Meaning(424, "tool"),
    "timeout": Meaning(424, "tool", retry=True),
    "outcome_unknown": Meaning(424, "tool"),
    "skipped": Meaning(424, "caller"),
    "cancelled": Meaning(424, "caller"),
    "upstream_error": Meaning(424, "upstream"),
    "internal": Meaning(500, "system"),
    "unavailable": Meaning(503, "system", retry=True),
}
# A client reacts to these by changing its key or waiting, and the last five have a meaning in the audit log.
_NOT_FOR_TOOLS = {
    *("unauthenticated", "forbidden", "approval_required", "approval_denied"),
    *("rate_limited", "quota_exceeded"),
    *("ok", "running", "dry_run", "replayed", "internal"),
}
_CODE = re.compile(r"[A-Za-z][A-Za-z0-9_.-]{0,63}")
_MESSAGE_LIMIT = 4000


class Failure(Exception):
    def __init__(
        self,
        code: str,
        message: str,
        *,
        details: Sequence[Detail] = (),
        retry: bool | None = None,
        fault: str | None = None,
        retry_after: int | None = None,
        started: bool = False,
        interrupted: bool = False,
        never_left: bool = False,
        transient: bool = False,
        traceback: str | None = None,
        extra: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(message)
        meaning = CODES.get(code, CODES["tool_error"])
        self.code = code
        self.message = message
        self.details = list(details)
        self.retry = meaning.retry if retry is None else retry
        self.fault = fault or meaning.fault
        # Proxies repeat a 5xx and eject the server, so nothing that befalls a started tool is one.
        self.status = 424 if started else meaning.status
        self.interrupted = interrupted  # Cut off midway, so a write may or may not have happened.
        self.never_left = never_left  # Nothing was sent, so even a write may be repeated.
        self.transient = transient  # Likely to pass, but the upstream may have acted before it failed.
        self.retry_after = retry_after
        self.traceback = traceback
        self.extra = extra or {}  # Further fields of the error object.

    def document(self) -> dict[str, Any]:
        return {
            "code": self.code,
            "message": self.message,
            "retry": self.retry,
            "fault": self.fault,
            "details": self.details,
            **self.extra,
        }

    @classmethod
    def restored(cls, document: dict[str, Any], status: int) -> "Failure":
        failure = cls(**{name: document[name] for name in ("code", "message", "retry", "fault", "details")})
        failure.status = status
        return failure


def raised_by_tool(code: str, message: str, retry: bool | None, traceback: str | None) -> Failure:
    if code in _NOT_FOR_TOOLS or not _CODE.fullmatch(code):
        code = "tool_error"
    fault = "upstream" if code == "unavailable" else None
    message = printable(message, _MESSAGE_LIMIT)
    return Failure(code, message, retry=retry, fault=fault, started=True, traceback=traceback)


def mistake(path: str, message: str, line: int | None = None) -> Detail:
    """One thing wrong with a definition."""
    return {"path": path, "field": path, "message": message, **({"line": line} if line else {})}


def invalid_definition(mistakes: Sequence[Detail]) -> Failure:
    return Failure("invalid_definition", summarize(mistakes), details=mistakes)


def summarize(details: Sequence[Detail]) -> str:
    return " ".join(_sentence(detail) for detail in details)


def _sentence(detail: Detail) -> str:
    place = detail["path"] + (f", line {detail['line']}" if "line" in detail else "")
    return f"{place}: {detail['message']}" if place else str(detail["message"])


def printable(text: str, limit: int) -> str:
    """Text that any column, log or reply can hold: NUL and lone surrogates are shown as escapes."""
    text = text[: limit + 1].encode("utf-8", "backslashreplace").decode().replace("\0", "\\u0000")
    return text if len(text) <= limit else text[: limit - 1] + "…"


def too_big_a_result(limit: int) -> Failure:
    message = f"The result is larger than {limit:,} bytes of JSON. Ask for less at a time."
    return Failure("resource_limit", message, started=True)


def invalid_input(details: Sequence[Detail]) -> Failure:
    return Failure("invalid_input", summarize(details), details=details)


def database_unavailable() -> Failure:
    return Failure(
        "unavailable", "Toolcrib cannot use its database just now. Try again shortly.", retry_after=1
    )


def internal_failure() -> Failure:
    return Failure("internal", "Toolcrib itself failed. The server's log has the cause.")
