"""POST /api/v1/tools/NAME/invoke."""

import math
import re
from collections.abc import Iterator
from typing import Any

from django.http import HttpRequest

from executor.background.accepting import accept
from executor.call.request import Call
from executor.call.state import CallState
from executor.catalog.lookup import current_catalog
from executor.core.errors import Detail, Failure, invalid_input, printable
from executor.pipeline.stages import invoke
from executor.pipeline.streaming import QUIET, CallStream
from gateway import http
from registry import jsontext
from registry.models.state import QUEUED

_FIELDS = frozenset(("arguments", "user_id", "session_id", "version", "dry_run"))
_RESPOND_ASYNC = re.compile(r"(^|,)[ \t]*respond-async[ \t]*($|[,;])", re.IGNORECASE)


def invoke_tool(request: HttpRequest, name: str) -> http.Response:
    if request.method != "POST":
        return http.wrong_method(request.method, ["POST"])
    try:
        catalog = current_catalog()
        sender = http.identify(request, catalog)
        call = Call(
            sender.identity, name, None, "rest", sender.key_id, request_id=http.request_id_of(request)
        )
        try:
            _read_into(call, request)
        except Failure as failure:
            call.refusal = failure
        # Without a key, nobody could read the call's address.
        if _RESPOND_ASYNC.search(request.META.get("HTTP_PREFER", "")) and not call.identity.anonymous:
            reply, is_queued = accept(catalog, call)
            return _accepted(reply) if is_queued else _as_json(reply)
        if "text/event-stream" in request.META.get("HTTP_ACCEPT", ""):
            return _streamed(CallStream(catalog, call))
        return _as_json(invoke(catalog, call))
    except Exception as error:
        return http.failure_response(http.as_failure(error))


def _read_into(call: Call, request: HttpRequest) -> None:
    # Until the body makes sense, the record gets as much of it as could be read.
    call.user_id = call.identity.fixed_user_id
    call.arguments = http.read_text(request)
    body = call.arguments = http.parse_body(call.arguments)
    if not isinstance(body, dict):
        raise invalid_input([{"path": "", "message": 'The body must be an object: {"arguments": {...}}.'}])
    if "arguments" in body or body.keys() <= _FIELDS:
        call.arguments = body.get("arguments")
    http.read_call_context(call, request, body)
    if details := _envelope_problems(body):
        raise invalid_input(details)
    call.version, call.dry_run = body.get("version"), bool(body.get("dry_run"))


def _envelope_problems(body: dict[str, Any]) -> list[Detail]:
    misplaced = 'Not a field of the request. Put the tool\'s arguments inside {"arguments": {...}}.'
    details = [{"path": printable(name, 100), "message": misplaced} for name in body if name not in _FIELDS][
        :20
    ]
    version = body.get("version")
    if version is not None and (type(version) is not int or not 0 < version < 2**31):
        details.append({"path": "version", "message": "Must be a version number, such as 3, or left out."})
    if not isinstance(body.get("dry_run"), bool | None):
        details.append({"path": "dry_run", "message": "Must be true or false."})
    return details


def _as_json(reply: CallState) -> http.Response:
    return _with_headers(reply, http.JsonReply(reply.text(), reply.status, reply.failure))


def _accepted(reply: CallState) -> http.Response:
    address = f"/api/v1/calls/{reply.call_id}"
    body = {
        "ok": True,
        "call_id": reply.call_id,
        "tool": reply.tool,
        "version": reply.resolution.version_number,
    }
    response = http.JsonReply(jsontext.dumps(body | {"state": QUEUED, "url": address}), 202)
    response.headers |= {"Location": address, "Preference-Applied": "respond-async"}
    return _with_headers(reply, response)


def _streamed(stream: CallStream) -> http.Response:
    """A call that is refused before it starts gets the usual status and JSON."""
    reply = stream.wait_for_start()
    if stream.refused:
        return _as_json(reply)

    def events() -> Iterator[bytes]:
        for chunk in stream.chunks():
            yield http.HEARTBEAT if chunk is QUIET else http.event("chunk", {"data": chunk})
        yield http.event("complete", reply.document())

    return _with_headers(reply, http.event_stream(events(), stream.cancel))


def _with_headers(reply: CallState, response: http.Response) -> http.Response:
    headers = response.headers
    headers["X-Request-ID"] = reply.request_id
    if reply.outcome.replay:
        headers["Idempotent-Replayed"] = "true"
    for prefix, allowance in (
        ("X-RateLimit", reply.admission.rate_limit),
        ("X-Quota", reply.admission.quota),
    ):
        if allowance:
            headers[f"{prefix}-Limit"] = str(allowance.limit.rate.calls)
            headers[f"{prefix}-Remaining"] = str(allowance.remaining)
            headers[f"{prefix}-Reset"] = str(math.ceil(allowance.ends_at))
    return response
