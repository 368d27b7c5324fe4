"""Answers POST /api/v1/tools/NAME/invoke with JSON, a stream of events, or the URL of a queued call."""

import math
import re
from collections.abc import Iterator
from typing import Any

from django.http import HttpRequest

from executor.background.accepting import accept
from executor.call.request import Call
from executor.call.state import CallState
from executor.catalog.lookup import Catalog, current_catalog
from executor.core.errors import Detail, Failure, invalid_input, printable
from executor.core.progress import Progress
from executor.guards.toolsets import narrow_to_toolset
from executor.pipeline.stages import invoke
from executor.pipeline.streaming import QUIET, CallStream
from gateway import http
from registry import jsontext
from registry.models.state import QUEUED

_BODY_FIELDS = frozenset(("arguments", "user_id", "session_id", "version", "dry_run", "toolset"))
_RESPOND_ASYNC = re.compile(r"(^|,)[ \t]*respond-async[ \t]*($|[,;])", re.IGNORECASE)


def invoke_tool(request: HttpRequest, name: str) -> http.Response:
    if request.method != "POST":
        return http.wrong_method(request.method, ["POST"])
    try:
        catalog = current_catalog()
        credential = http.identify(request, catalog)
        call = Call(
            credential.identity, name, None, "rest", credential.key_id, request_id=http.request_id_of(request)
        )
        try:
            _read_request_into(call, request, catalog)
        except Failure as failure:
            call.refusal = failure  # The pipeline reports it, so that the call is still recorded.
        # An anonymous call is never queued, because its caller could not read the result later.
        if _RESPOND_ASYNC.search(request.META.get("HTTP_PREFER", "")) and not call.identity.anonymous:
            state, is_queued = accept(catalog, call)
            return _accepted_response(state) if is_queued else json_response(state)
        if "text/event-stream" in request.META.get("HTTP_ACCEPT", ""):
            return _streaming_response(CallStream(catalog, call))
        return json_response(invoke(catalog, call))
    except Exception as error:
        return http.failure_response(http.as_failure(error))


def _read_request_into(call: Call, request: HttpRequest, catalog: Catalog) -> None:
    # Any step may raise, so each leaves what it has read in `call.arguments` for the audit record.
    call.user_id = call.identity.fixed_user_id
    call.arguments = http.read_text(request)
    body = http.parse_body(call.arguments)
    call.arguments = body
    if not isinstance(body, dict):
        raise invalid_input([{"path": "", "message": 'The body must be an object: {"arguments": {...}}.'}])
    if "arguments" in body or body.keys() <= _BODY_FIELDS:
        call.arguments = body.get("arguments")
    http.read_call_context(call, request, body)
    if details := _body_mistakes(body):
        raise invalid_input(details)
    call.version = body.get("version")
    call.dry_run = bool(body.get("dry_run"))
    call.key_is_for_writes = request.META.get("HTTP_TOOLCRIB_IDEMPOTENCY") == "writes"
    call.identity = narrow_to_toolset(catalog, call.identity, body.get("toolset"))


def _body_mistakes(body: dict[str, Any]) -> list[Detail]:
    misplaced = 'Not a field of the request. Put the tool\'s arguments inside {"arguments": {...}}.'
    unknown = [name for name in body if name not in _BODY_FIELDS]
    details = (
        [{"path": printable(name, 100), "message": misplaced} for name in unknown[:20]] if unknown else []
    )
    version = body.get("version")
    if version is not None and (type(version) is not int or not 0 < version < 2**31):
        details.append({"path": "version", "message": "Must be a version number, such as 3, or left out."})
    if not isinstance(body.get("dry_run"), bool | None):
        details.append({"path": "dry_run", "message": "Must be true or false."})
    if not isinstance(body.get("toolset"), str | None):
        details.append({"path": "toolset", "message": "Must be a toolset's name, or left out."})
    return details


def json_response(state: CallState) -> http.Response:
    return _with_headers(state, http.JsonReply(state.text(), state.status, state.failure))


def _accepted_response(state: CallState) -> http.Response:
    url = f"/api/v1/calls/{state.call_id}"
    body = {
        "ok": True,
        "call_id": state.call_id,
        "tool": state.tool,
        "version": state.resolution.version_number,
    }
    response = http.JsonReply(jsontext.dumps(body | {"state": QUEUED, "url": url}), 202)
    response.headers |= {"Location": url, "Preference-Applied": "respond-async"}
    return _with_headers(state, response)


def _streaming_response(stream: CallStream) -> http.Response:
    """Streams the call's chunks. A call that is refused before it starts gets the usual status and JSON."""
    state = stream.wait_for_start()
    if stream.refused:
        return json_response(state)

    def events() -> Iterator[bytes]:
        for chunk in stream.chunks():
            if isinstance(chunk, Progress):
                yield http.event("progress", chunk.document())
            else:
                yield http.HEARTBEAT if chunk is QUIET else http.event("chunk", {"data": chunk})
        yield http.event("complete", state.document())

    return _with_headers(state, http.event_stream(events(), stream.cancel))


def _with_headers(state: CallState, response: http.Response) -> http.Response:
    headers = response.headers
    headers["X-Request-ID"] = state.request_id
    if state.outcome.replay:
        headers["Idempotent-Replayed"] = "true"
    for prefix, allowance in (
        ("X-RateLimit", state.admission.rate_limit),
        ("X-Quota", state.admission.quota),
    ):
        if allowance:
            headers[f"{prefix}-Limit"] = str(allowance.limit.rate.calls)
            headers[f"{prefix}-Remaining"] = str(allowance.remaining)
            headers[f"{prefix}-Reset"] = str(math.ceil(allowance.ends_at))
    return response
