"""The server's side of context.http, context.sql, context.call and context.session."""

from collections.abc import Container
from typing import Any

from executor.connections import encoding, http, sql
from executor.core.errors import AccountNeeded, Delivery, Failure, StoppedByRule, printable, summarize
from executor.kinds.job import Job
from executor.schemas.messages import explain
from executor.schemas.validator import Validator
from executor.schemas.values import check_json_value
from registry import jsontext

_TEXT, _OBJECT = {"type": "string"}, {"type": ["object", "null"]}
_REQUEST_FIELDS: dict[str, dict[str, Any]] = {
    "http": {"connection": _TEXT, "method": {"enum": list(http.METHODS)}, "path": _TEXT, "json": {}}
    | dict.fromkeys(("query", "form", "headers"), _OBJECT),
    "sql": {"connection": _TEXT, "query": _TEXT, "parameters": _OBJECT, **sql.ROW_OPTIONS},
    "session": {"value": _OBJECT},
    "call": {"tool": _TEXT, "arguments": {}},
}
_VALIDATORS = {
    service: Validator({"type": "object", "properties": shape, "required": list(shape)})
    for service, shape in _REQUEST_FIELDS.items()
}


class ContextServices:
    """Answers what a tool's code asks of its Context during one run. Nothing in such a request is trusted."""

    def __init__(self, job: Job, *, trusted: bool = False) -> None:
        self.job = job
        self.trusted = trusted  # Trusted code may use connections and tools that its spec does not list.
        self.last_failure: Failure | None = None

    def answer(self, service: str, request: Any) -> list[Any]:
        """The message for the tool's code: a value, or a failure that it will raise as a ToolError."""
        try:
            _validate(service, request)
            return ["answer", self._serve(service, request)]
        except Failure as failure:
            self.job.deadline.remaining()  # A nested call may have used up the time that both share.
            self.last_failure = failure
            return ["raised", failure.code, failure.message, failure.retry]

    def restore_details(self, failure: Failure) -> Failure:
        """If the code let our last failure through, gives it back the fields that a ToolError does not carry."""
        original = self.last_failure
        # Only the code and the message cross the process boundary, and the tool may have changed the code.
        is_let_through = original is not None and original.message == failure.message
        if isinstance(original, AccountNeeded) and (is_let_through or failure.code == original.code):
            return original.passed_on(original.message)  # The tool's own words never accompany the link.
        if isinstance(original, StoppedByRule) and is_let_through:
            return original.passed_on(original.message)
        if original and is_let_through:
            failure.retry_after = original.retry_after
            failure.cause_fault = original.cause_fault or original.fault
            if original.delivery is Delivery.INTERRUPTED:
                failure.delivery = original.delivery
            if original.code == failure.code:
                failure.fault = original.fault
            failure.traceback = "\n".join(filter(None, [failure.traceback, original.traceback]))
        return failure

    def _serve(self, service: str, request: dict[str, Any]) -> Any:
        job, plan = self.job, self.job.version.plan
        if service == "session":
            return job.take_session() if request["value"] is None else job.put_session(request["value"])
        if service == "call":
            self._require_grant(service, request["tool"], plan.tools, "spec.tools")
            return job.call_tool(request["tool"], request["arguments"], None)
        name = request["connection"]
        self._require_grant(service, name, plan.connections, "spec.connections")
        if service == "sql":
            values = request["parameters"] or {}
            return job.send(
                name,
                lambda: {"parameters": values},
                lambda: sql.query(
                    job.connection(name, "sql"), request["query"], values, request, job.deadline
                ),
            )
        outgoing = _http_request(request, job)
        return job.send(
            name, outgoing.described, lambda: http.send(job.connection(name, "http"), outgoing, job.deadline)
        )

    def _require_grant(self, service: str, name: str, granted: Container[str], field: str) -> None:
        if not self.trusted and name not in granted:
            raise _misuse(service, f"This tool was not granted '{printable(name, 80)}'. List it in {field}.")


def _validate(service: str, request: Any) -> None:
    if service not in _VALIDATORS:
        raise _misuse(printable(service, 40), "There is no such service.")
    validator = _VALIDATORS[service]
    try:
        details = explain(validator.problems(request, check_json_value(request)), validator.outline)
    except Failure as failure:
        raise _misuse(service, failure.message) from None
    if details:
        raise _misuse(service, summarize(details))


def _misuse(service: str, message: str) -> Failure:
    return Failure("tool_error", f"context.{service}: {message}", started=True)


def _http_request(asked: dict[str, Any], job: Job) -> http.Request:
    given_headers = (asked["headers"] or {}).items()
    headers = {name: encoding.as_text(value) for name, value in given_headers if value is not None}
    if problem := http.path_problem(asked["path"]):
        raise _misuse("http", f"path: {problem}")
    for name, value in headers.items():
        if problem := http.header_problem(name, value):
            raise _misuse("http", f"headers: {problem}")
    query = encoding.query_string(encoding.all_pairs(asked["query"] or {}))
    request = http.Request(asked["method"], asked["path"], query)
    if job.version.writes and asked["method"] not in http.SAFE_METHODS:
        request.on_accepted = job.note_change_accepted
    request.resendable = not job.version.writes
    request.headers["X-Request-ID"] = job.context.request_id
    if asked["form"] is not None:
        request.body = encoding.form_body(encoding.all_pairs(asked["form"]))
        request.headers["Content-Type"] = http.FORM
    elif asked["json"] is not None:
        request.body = jsontext.dumps(asked["json"]).encode()
        request.headers["Content-Type"] = "application/json"
    request.headers |= headers
    return request
