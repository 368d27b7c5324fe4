"""The one family of errors. Each door translates a Failure once, for its own protocol."""

import copy
import enum
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

# One entry of an error's `details`: a `path` and a `message`, and for a definition also `field` and `line`.
Detail = dict[str, Any]


class CodeDefaults(NamedTuple):
    """An error code's HTTP status, whose fault it is, and whether the same call may succeed later."""

    status: int
    fault: str
    retry: bool = False


CODES = {
    "bad_json": CodeDefaults(400, "caller"),
    "bad_request": CodeDefaults(400, "caller"),
    "unauthenticated": CodeDefaults(401, "caller"),
    "forbidden": CodeDefaults(403, "caller"),
    "approval_required": CodeDefaults(403, "caller", retry=True),
    "approval_denied": CodeDefaults(403, "caller"),
    "denied_by_rule": CodeDefaults(403, "caller"),
    "authorization_required": CodeDefaults(403, "caller", retry=True),
    "unknown_tool": CodeDefaults(404, "caller"),
    "not_found": CodeDefaults(404, "caller"),
    "method_not_allowed": CodeDefaults(405, "caller"),
    "conflict": CodeDefaults(409, "caller"),
    "in_progress": CodeDefaults(409, "caller", retry=True),
    "stale_cursor": CodeDefaults(410, "caller"),
    "stale_edit": CodeDefaults(412, "caller"),
    "too_large": CodeDefaults(413, "caller"),
    "invalid_input": CodeDefaults(422, "caller"),
    "invalid_definition": CodeDefaults(422, "caller"),
    "rate_limited": CodeDefaults(429, "caller", retry=True),
    "quota_exceeded": CodeDefaults(429, "caller", retry=True),
    "tool_error": CodeDefaults(424, "tool"),
    "invalid_output": CodeDefaults(424, "tool"),
    "resource_limit": CodeDefaults(424, "tool"),
    "too_many_rows": CodeDefaults(424, "caller"),
    "timeout": CodeDefaults(424, "tool", retry=True),
    "outcome_unknown": CodeDefaults(424, "tool"),
    "skipped": CodeDefaults(424, "caller"),
    "cancelled": CodeDefaults(424, "caller"),
    "upstream_error": CodeDefaults(424, "upstream"),
    "internal": CodeDefaults(500, "system"),
    "unavailable": CodeDefaults(503, "system", retry=True),
}
# A client reacts to these codes by changing its key or by waiting, so a tool's code may not raise them.
# This set never grows: a tool may have been raising a code since before Toolcrib had a use for it.
_ACCESS_CODES = {
    "unauthenticated",
    "forbidden",
    "approval_required",
    "approval_denied",
    "rate_limited",
    "quota_exceeded",
}
# These have a meaning of their own in the audit log, so a tool's code may not raise them either.
_AUDIT_OUTCOMES = {"ok", "running", "dry_run", "replayed", "internal"}
# A tool that raises one of these gets its defaults. For the same reason, this set never grows either.
_CODES_SHARED_WITH_TOOLS = {
    *("bad_json", "bad_request", "unknown_tool", "not_found", "method_not_allowed", "conflict"),
    *("in_progress", "stale_edit", "too_large", "invalid_input", "invalid_definition", "timeout"),
    *("skipped", "cancelled", "upstream_error", "unavailable"),
}
_VALID_CODE = re.compile(r"[A-Za-z][A-Za-z0-9_.-]{0,63}")
_MESSAGE_LIMIT = 4000


class Delivery(enum.Enum):
    """What became of a request that failed. It decides whether a write may be sent again."""

    NEVER_SENT = enum.auto()  # Nothing left this machine.
    INTERRUPTED = enum.auto()  # It was cut off midway, so it may or may not have been carried out.
    SERVER_ERROR = enum.auto()  # The error is likely to pass, but the upstream may have acted before it.
    ROLLED_BACK = enum.auto()  # It was part of a transaction that was surely not committed.


WITHOUT_EFFECT = (Delivery.NEVER_SENT, Delivery.ROLLED_BACK)
NOTHING_CHANGED = "This statement changed nothing."


class RolledBackAtDeadline(TimeoutError):
    """The deadline passed, or the call was cancelled, before its transaction was committed."""


class Failure(Exception):
    """An error with a stable code. `retry` and `fault` default to those of the code.

    `started` says that the tool had begun to run, which makes the HTTP status 424 whatever the code.
    """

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
        delivery: Delivery | None = None,
        traceback: str | None = None,
        extra: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(message)
        defaults = CODES.get(code, CODES["tool_error"])
        self.code = code
        self.message = message
        self.details = list(details)
        self.retry = defaults.retry if retry is None else retry
        self.fault = fault or defaults.fault
        # Proxies answer a 5xx by repeating the request and ejecting the server, which a tool must not cause.
        self.status = 424 if started else defaults.status
        self.delivery = delivery
        self.retry_after = retry_after
        self.traceback = traceback
        self.extra = extra or {}  # These are further fields of the error object.
        # A refusal that a tool lets through becomes its `tool_error`. This then keeps the refusal's own fault.
        self.cause_fault: str | None = None

    def document(self) -> dict[str, Any]:
        """The error object of a reply."""
        return {
            "code": self.code,
            "message": self.message,
            "retry": self.retry,
            "fault": self.fault,
            "details": self.details,
            **self.extra,
        }

    def copy(self) -> "Failure":
        """The pipeline edits a call's failure, so calls that fail together each need their own."""
        duplicate = Failure.__new__(type(self), self.message)
        vars(duplicate).update(copy.deepcopy(vars(self)))
        return duplicate

    def without_frames(self) -> "Failure":
        """Lets go of the frames that it passed through, whose variables may hold megabytes. Returns itself."""
        self.__context__ = None
        self.__cause__ = None
        return self.with_traceback(None)

    @classmethod
    def restored(cls, document: dict[str, Any], status: int) -> "Failure":
        """Rebuilds a failure from the error object of a stored reply."""
        failure = cls(**{name: document[name] for name in ("code", "message", "retry", "fault", "details")})
        failure.status = status
        if "authorization_url" in document:
            failure.extra["authorization_url"] = document["authorization_url"]
        if "rules" in document:
            kept = ("rules", "approval_id", "approval_url")
            failure.extra |= {name: document[name] for name in kept if name in document}
        return failure


class AccountNeeded(Failure):
    """A person must connect their own account. A tool can raise the same code, but never this class."""

    def __init__(self, message: str, **fields: Any) -> None:
        super().__init__("authorization_required", message, **fields)

    def passed_on(self, message: str) -> "AccountNeeded":
        """The failure of a tool that this one has stopped. Its caller needs the same link."""
        return AccountNeeded(message, retry=self.retry, extra=dict(self.extra))


class StoppedByRule(Failure):
    """A rule denies a call, or wants it approved. A tool can raise `denied_by_rule` too, but never this class."""

    def passed_on(self, message: str) -> "StoppedByRule":
        """The failure of a tool whose nested call was stopped."""
        return StoppedByRule(self.code, message, retry=self.retry, extra=dict(self.extra))


def raised_by_tool(code: str, message: str, retry: bool | None, traceback: str | None) -> Failure:
    """The failure for an error that a tool's own code raised. A reserved or malformed code becomes tool_error."""
    if code in _ACCESS_CODES or code in _AUDIT_OUTCOMES or not _VALID_CODE.fullmatch(code):
        code = "tool_error"
    defaults = CODES[code if code in _CODES_SHARED_WITH_TOOLS else "tool_error"]
    fault = "upstream" if code == "unavailable" else defaults.fault
    retry = defaults.retry if retry is None else retry
    message = printable(message, _MESSAGE_LIMIT)
    return Failure(code, message, retry=retry, fault=fault, started=True, traceback=traceback)


def mistake(path: str, message: str, line: int | None = None) -> Detail:
    """One thing wrong with a definition."""
    return {"path": path, "field": path, "message": message, **({"line": line} if line else {})}


def invalid_definition(mistakes: Sequence[Detail]) -> Failure:
    return Failure("invalid_definition", summarize(mistakes), details=mistakes)


def summarize(details: Sequence[Detail]) -> str:
    """All the details as one message, for readers who see nothing else."""
    return " ".join(_sentence(detail) for detail in details)


def _sentence(detail: Detail) -> str:
    place = detail["path"] + (f", line {detail['line']}" if "line" in detail else "")
    return f"{place}: {detail['message']}" if place else str(detail["message"])


def printable(text: str, limit: int) -> str:
    """Cuts text to `limit` characters, and escapes NUL and lone surrogates, so that any column or log can hold it."""
    if len(text) <= limit and text.isprintable():
        return text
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
