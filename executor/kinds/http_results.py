"""Turns the reply to an HTTP tool's request into the tool's result."""

from typing import Any

from executor.connections.http_replies import excerpt
from executor.core.deadline import Deadline
from executor.core.errors import Failure
from executor.kinds.http_requests import HttpSpec
from executor.kinds.json_paths import MissingPath, keep_fields, pick
from executor.sdk.files import File
from registry import jsontext


def split_reply(spec: HttpSpec, reply: Any) -> tuple[Any, Any]:
    """Returns the body and the headers. A saved test may give a body alone, even with `reply_headers`."""
    if spec.reply_headers and isinstance(reply, dict) and reply.keys() == {"body", "headers"}:
        return reply["body"], reply["headers"]
    return reply, {}


def reported_error(spec: HttpSpec, body: Any) -> Failure | None:
    """Returns the failure that the body reports, if it meets the tool's `error_when`."""
    if spec.error_when is None:
        return None
    if isinstance(body, File):  # An API may send its error, as JSON, in place of the file.
        try:
            body = jsontext.loads(body.text or "") if "json" in body.base_type else None
        except (ValueError, RecursionError):
            return None
        if body is None:
            return None
    if not _meets(spec.error_when, body):
        return None
    return Failure("upstream_error", f"The upstream reported an error: {excerpt(body)}", started=True)


def _meets(condition: dict[str, Any], body: Any) -> bool:
    try:
        value = pick(body, condition["path"])
    except MissingPath:
        return "not_equals" in condition
    if "equals" in condition:
        return _same(value, condition["equals"])
    if "not_equals" in condition:
        return not _same(value, condition["not_equals"])
    return bool(value)


def _same(one: Any, other: Any) -> bool:
    """Unlike Python, JSON tells false from 0."""
    return bool(one == other) and isinstance(one, bool) == isinstance(other, bool)


def result_of(spec: HttpSpec, body: Any, headers: Any, deadline: Deadline) -> Any:
    if spec.pick and body is not None:
        try:
            body = pick(body, spec.pick)
        except MissingPath as missing:
            raise Failure("upstream_error", f"The upstream's reply has no {missing}", started=True) from None
    if spec.fields:
        body = keep_fields(body, spec.fields, deadline)
    return {"body": body, "headers": headers} if spec.reply_headers else body
