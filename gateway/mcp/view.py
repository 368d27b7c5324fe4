"""POST /mcp."""

import itertools
from collections.abc import Iterator
from importlib.metadata import version
from typing import Any
from urllib.parse import urlsplit

from django.conf import settings
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.http.request import validate_host
from django.views.decorators.csrf import csrf_exempt

from executor.call.request import Call
from executor.call.state import CallState
from executor.catalog.declarations import declarations_for
from executor.catalog.lookup import Catalog, Credential, current_catalog
from executor.connections.providers.base import Answer, ModelCall, refusal_for
from executor.core.config import config
from executor.core.errors import Failure, printable
from executor.guards.authentication import missing_key
from executor.pipeline.stages import invoke
from executor.pipeline.streaming import QUIET, CallStream
from executor.telemetry import tracing
from gateway import discovery, http
from gateway.mcp import protocol, tools
from gateway.mcp.protocol import INVALID_PARAMS, INVALID_REQUEST, NEWEST, RpcError
from gateway.providers.exchange import answer_for
from registry import jsontext

_SERVER = {"name": "toolcrib", "version": version("toolcrib")}
_CAPABILITIES: dict[str, Any] = {"tools": {}}
# Lists differ by key, and a change applies at once.
_UNCACHED = {"ttlMs": 0, "cacheScope": "private"}


@csrf_exempt
def mcp(request: HttpRequest) -> HttpResponseBase:
    return http.for_django(answer_mcp(request))


def answer_mcp(request: HttpRequest) -> http.Response:
    body = None
    try:
        _check_origin(request)
        if request.method != "POST":
            return http.wrong_method(request.method, ["POST"])
        catalog = current_catalog()
        sender = http.identify(request, catalog)
        if sender.identity.anonymous and not declarations_for(catalog, sender.identity):
            raise missing_key(http.address_of(request))
        body = http.parse_body(http.read_text(request))
        if (
            isinstance(body, list)
            and body
            and request.META.get("HTTP_MCP_PROTOCOL_VERSION", "") in ("", "2025-03-26")
        ):
            return _answer_batch([_Exchange(request, catalog, sender, message) for message in body])
        return _Exchange(request, catalog, sender, body).respond()
    except Exception as error:
        failure = http.as_failure(error)
        code = {"bad_json": protocol.PARSE_ERROR}.get(
            failure.code, protocol.INTERNAL_ERROR if failure.status >= 500 else INVALID_REQUEST
        )
        reply = {
            "jsonrpc": "2.0",
            "id": _id_of(body),
            "error": RpcError(code, failure.message, data=failure.document()).document,
        }
        return http.json_response(jsontext.dumps(reply), failure.status, failure)


def _id_of(message: Any) -> str | int | None:
    return message["id"] if isinstance(message, dict) and type(message.get("id")) in (str, int) else None


def _check_origin(request: HttpRequest) -> None:
    origin = request.META.get("HTTP_ORIGIN")
    if origin is not None:
        try:
            parts = urlsplit(origin)
            host = f"[{parts.hostname}]" if ":" in (parts.hostname or "") else parts.hostname or ""
        except ValueError:
            host = ""
        if not validate_host(host, [allowed for allowed in settings.ALLOWED_HOSTS if allowed != "*"]):
            raise Failure(
                "forbidden", "Requests from this Origin are refused. Add its host to TOOLCRIB_ALLOWED_HOSTS."
            )


def _answer_batch(exchanges: list["_Exchange"]) -> HttpResponse:
    if len(exchanges) > config.max_batch_calls:
        raise Failure("too_large", f"A batch may hold at most {config.max_batch_calls} messages.")
    replies = [reply for exchange in exchanges if (reply := exchange.reply()[0])]
    return http.json_response(jsontext.dumps(replies)) if replies else HttpResponse(status=202)


class _Exchange:
    """One JSON-RPC message, and its answer."""

    def __init__(self, request: HttpRequest, catalog: Catalog, sender: Credential, message: Any) -> None:
        self.request, self.catalog, self.sender = request, catalog, sender
        self.message = message if isinstance(message, dict) else {}
        self.id = _id_of(message)
        self.searching = "mode=search" in request.META.get("QUERY_STRING", "").split("&")
        self.revision = ""
        self.may_stream = False
        self.events: HttpResponseBase | None = None

    def respond(self) -> http.Response:
        self.may_stream = "text/event-stream" in self.request.META.get("HTTP_ACCEPT", "")
        reply, status = self.reply()
        if self.events is not None:
            return self.events
        return http.JsonReply(jsontext.dumps(reply), status) if reply else HttpResponse(status=202)

    def reply(self) -> tuple[dict[str, Any] | None, int]:
        method, params = self.message.get("method"), self.message.get("params")
        try:
            if self.message.get("jsonrpc") != "2.0" or not isinstance(params, dict | None):
                raise RpcError(INVALID_REQUEST, "The body must be one JSON-RPC 2.0 message.", 400)
            if "id" not in self.message or self.message.keys() & {"result", "error"}:
                return None, 202
            if self.id is None or not isinstance(method, str):
                raise RpcError(
                    INVALID_REQUEST, "A request needs a method, and a string or an integer as its id.", 400
                )
            self.revision = protocol.revision_of(self.request, method, params or {})
            return self.success(self.dispatch(method, params or {})), 200
        except RpcError as error:
            return {"jsonrpc": "2.0", "id": self.id, "error": error.document}, error.status

    def success(self, result: dict[str, Any]) -> dict[str, Any]:
        if self.revision == NEWEST:
            result = result | {
                "resultType": "complete",
                "_meta": result.get("_meta", {}) | {f"{protocol.META}serverInfo": _SERVER},
            }
        return {"jsonrpc": "2.0", "id": self.id, "result": result}

    def dispatch(self, method: str, params: dict[str, Any]) -> dict[str, Any]:
        newest = self.revision == NEWEST
        if method == "tools/call":
            return self.call_tool(params)
        if method == "tools/list":
            stand_ins = {offer.name: offer for offer in (discovery.SEARCH, discovery.CALL)}
            offers = stand_ins if self.searching else declarations_for(self.catalog, self.sender.identity)
            return tools.page_of(offers, params.get("cursor"), self.revision) | (_UNCACHED if newest else {})
        if method == "server/discover":
            return {
                "supportedVersions": [NEWEST, *protocol.WITH_HANDSHAKE],
                "capabilities": _CAPABILITIES,
            } | _UNCACHED
        if method == "initialize" and not newest:
            return {"protocolVersion": self.revision, "capabilities": _CAPABILITIES, "serverInfo": _SERVER}
        if method == "ping" and not newest:
            return {}
        raise RpcError(
            protocol.METHOD_NOT_FOUND, f"Method not found: {printable(method, 80)}", 404 if newest else 200
        )

    def call_tool(self, params: dict[str, Any]) -> dict[str, Any]:
        if not isinstance(params.get("name"), str):
            raise RpcError(INVALID_PARAMS, "params.name must be a tool's name.")
        asked = ModelCall(None, params["name"], params.get("arguments"))
        try:
            if self.searching and asked.name == discovery.SEARCH.name:
                found = discovery.find_tools(self.catalog, self.sender.identity, asked.arguments)
                listed = {"tools": [tools.declare(offer, self.revision) for offer in found]}
                return tools.result_of(Answer(asked, True, listed), self.revision)
            if self.searching and asked.name == discovery.CALL.name:
                inner = discovery.arguments_for(discovery.CALL, asked.arguments)
                asked = ModelCall(None, inner["name"], inner.get("arguments"))
        except Failure as failure:
            return tools.result_of(refusal_for(asked, failure), self.revision)
        call = Call(self.sender.identity, asked.name, asked.arguments, "mcp", self.sender.key_id)
        call.request_id = http.request_id_of(self.request)
        meta = params["_meta"] if isinstance(params.get("_meta"), dict) else {}
        try:
            http.read_call_context(call, self.request, {})
            call.idempotency_key = (
                http.validate_idempotency_key(meta.get("toolcrib/idempotency_key")) or call.idempotency_key
            )
        except Failure as failure:
            call.refusal = failure
        call.trace = tracing.incoming(meta.get("traceparent"), meta.get("tracestate")) or call.trace
        token = meta.get("progressToken")
        entry = self.may_stream and type(token) in (str, int) and self.catalog.entry(call.identity, call.tool)
        if entry and entry.version.plan.streams:
            stream = CallStream(self.catalog, call)
            self.events = http.event_stream(
                self.progress(stream, stream.wait_for_start(), asked, token), stream.cancel
            )
            return {}
        return self.result(asked, invoke(self.catalog, call))

    def result(self, asked: ModelCall, reply: CallState) -> dict[str, Any]:
        # In search mode the name was an argument, which the model can mend.
        if reply.failure and reply.failure.code == "unknown_tool" and not self.searching:
            raise RpcError(INVALID_PARAMS, reply.failure.message, data=reply.failure.document())
        return tools.result_of(answer_for(asked, reply), self.revision) | {
            "_meta": {
                "toolcrib/call_id": reply.outcome.replay["call_id"] if reply.outcome.replay else reply.call_id
            }
        }

    def progress(self, stream: CallStream, reply: CallState, asked: ModelCall, token: Any) -> Iterator[bytes]:
        count = itertools.count(1)
        for chunk in stream.chunks():
            if chunk is QUIET:
                yield http.HEARTBEAT
                continue
            params = {
                "progressToken": token,
                "progress": next(count),
                "message": Answer(asked, True, chunk).text,
            }
            yield http.event(
                "message", {"jsonrpc": "2.0", "method": "notifications/progress", "params": params}
            )
        yield http.event("message", self.success(self.result(asked, reply)))
