"""The server's side of context.http, context.sql and context.call. Nothing in a request is trusted."""

from typing import Any
from urllib.parse import urlencode

from executor.connections import encoding, http, sql
from executor.core.errors import Failure, printable, summarize
from executor.kinds.base import Job
from executor.schemas.messages import explain
from executor.schemas.validator import Validator
from executor.schemas.values import check_json_value
from registry import jsontext

_TEXT, _OBJECT = {"type": "string"}, {"type": ["object", "null"]}
_SHAPES: dict[str, dict[str, Any]] = {
    "http": {"connection": _TEXT, "method": {"enum": list(http.METHODS)}, "path": _TEXT, "json": {}}
    | dict.fromkeys(("query", "form", "headers"), _OBJECT),
    "sql": {"connection": _TEXT, "query": _TEXT, "parameters": _OBJECT, **sql.ROW_OPTIONS},
    "session": {"value": _OBJECT},
    "call": {"tool": _TEXT, "arguments": {}},
}
_VALIDATORS = {
    service: Validator({"type": "object", "properties": shape, "required": list(shape)})
    for service, shape in _SHAPES.items()
}


def answer(job: Job, service: str, request: Any, *, trusted: bool = False) -> Any:
    """Trusted code needs no grants."""
    if service not in _VALIDATORS:
        raise _misuse(printable(service, 40), "There is no such service.")
    validator, plan = _VALIDATORS[service], job.version.plan
    try:
        details = explain(validator.problems(request, check_json_value(request)), validator.outline)
    except Failure as unfit:
        raise _misuse(service, unfit.message) from None
    if details:
        raise _misuse(service, summarize(details))
    if service == "session":
        return job.take_session() if request["value"] is None else job.put_session(request["value"])
    grants, target = (
        ("tools", request["tool"]) if service == "call" else ("connections", request["connection"])
    )
    if not trusted and target not in getattr(plan, grants):
        raise _misuse(
            service, f"This tool was not granted '{printable(target, 80)}'. List it in spec.{grants}."
        )
    if service == "call":
        return job.call(target, request["arguments"], None)
    if service == "sql":
        values = request["parameters"] or {}
        return job.outside(
            target,
            lambda: {"parameters": values},
            lambda: sql.query(job.link(target, "sql"), request["query"], values, request, job.deadline),
        )
    outgoing = _http_request(request, job)
    return job.outside(
        target, outgoing.described, lambda: http.send(job.link(target, "http"), outgoing, job.deadline)
    )


def _misuse(service: str, message: str) -> Failure:
    return Failure("tool_error", f"context.{service}: {message}", started=True)


def _http_request(asked: dict[str, Any], job: Job) -> http.Request:
    headers = {name: encoding.as_text(value) for name, value in (asked["headers"] or {}).items()}
    if problem := http.path_problem(asked["path"]):
        raise _misuse("http", f"path: {problem}")
    for name, value in headers.items():
        if problem := http.header_problem(name, value):
            raise _misuse("http", f"headers: {problem}")
    request = http.Request(asked["method"], asked["path"], encoding.all_pairs(asked["query"] or {}))
    if job.version.writes and asked["method"] not in http.SAFE_METHODS:
        request.on_accepted = job.acted
    request.resendable = not job.version.writes
    request.headers["X-Request-ID"] = job.context.request_id
    if asked["form"] is not None:
        request.body = urlencode(encoding.all_pairs(asked["form"])).encode()
        request.headers["Content-Type"] = "application/x-www-form-urlencoded"
    elif asked["json"] is not None:
        request.body = jsontext.dumps(asked["json"]).encode()
        request.headers["Content-Type"] = "application/json"
    request.headers |= headers
    return request


class Relay:
    """Hands failures to the tool's code as ToolErrors, and knows one again if the code lets it through."""

    def __init__(self, job: Job, *, trusted: bool = False) -> None:
        self.job, self.trusted = job, trusted
        self.last: Failure | None = None

    def __call__(self, service: str, request: Any) -> list[Any]:
        try:
            return ["answer", answer(self.job, service, request, trusted=self.trusted)]
        except Failure as failure:
            self.job.deadline.remaining()  # A nested call may have used up the time that both share.
            self.last = failure
            return ["raised", failure.code, failure.message, failure.retry]

    def enrich(self, failure: Failure) -> Failure:
        last = self.last
        if last and last.message == failure.message:
            failure.retry_after, failure.interrupted = last.retry_after, last.interrupted
            failure.fault = last.fault if last.code == failure.code else failure.fault
            failure.traceback = "\n".join(filter(None, [failure.traceback, last.traceback]))
        return failure
