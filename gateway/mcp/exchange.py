"""Answers one JSON-RPC message of a request that is already authenticated."""

import itertools
import secrets
from collections.abc import Iterator
from importlib.metadata import version
from typing import Any

from django.http import HttpRequest, HttpResponse, HttpResponseBase

from executor.call.request import Call
from executor.call.state import CallState
from executor.catalog.compiled import CompiledVersion
from executor.catalog.declarations import declarations_for
from executor.catalog.lookup import Catalog, Credential, ToolsetOptions
from executor.connections.providers.base import Answer, ModelCall, refusal_for
from executor.core.deadline import Deadline
from executor.core.errors import Detail, Failure, printable
from executor.core.progress import Progress
from executor.kinds import KINDS
from executor.limits import result_budget
from executor.pipeline.stages import invoke
from executor.pipeline.streaming import QUIET, CallStream
from executor.telemetry import tracing
from gateway import code_mode, discovery, http
from gateway.disconnects import DisconnectWatch
from gateway.mcp import cancellations, protocol, tools
from gateway.mcp.protocol import INVALID_PARAMS, INVALID_REQUEST, NEWEST, RpcError
from gateway.providers.exchange import answer_for
from registry import jsontext

_SERVER_INFO = {"name": "toolcrib", "version": version("toolcrib")}
_CAPABILITIES: dict[str, Any] = {"tools": {}}
# A client must not cache a list, because each key sees its own, and a change applies at once.
_DO_NOT_CACHE = {"ttlMs": 0, "cacheScope": "private"}


def id_of(message: Any) -> str | int | None:
    return message["id"] if isinstance(message, dict) and type(message.get("id")) in (str, int) else None


def _mode_of(request: HttpRequest, toolset: ToolsetOptions) -> str:
    """A mode in the address takes precedence over the toolset's."""
    query = request.META.get("QUERY_STRING", "").split("&")
    return "code" if "mode=code" in query else "search" if "mode=search" in query else toolset.mode


def _stops_with_client(call: Call, called: CompiledVersion) -> bool:
    """A write must not stop halfway, and a client with an idempotency key can come back for its result."""
    may_stop = not called.writes or KINDS[called.definition.kind].passes_on_cancellation
    return may_stop and not call.idempotency_key


def _has_progress(called: CompiledVersion) -> bool:
    return called.plan.streams or KINDS[called.definition.kind].reports_progress


class Exchange:
    """One JSON-RPC message, and its answer."""

    def __init__(
        self,
        request: HttpRequest,
        watch: DisconnectWatch,
        catalog: Catalog,
        credential: Credential,
        message: Any,
        budget: result_budget.ResultBudget | None = None,
    ) -> None:
        self.request = request
        self.watch = watch
        self.catalog = catalog
        self.credential = credential
        self.message = message if isinstance(message, dict) else {}
        self.id = id_of(message)
        self.toolset = catalog.toolset_options(credential.identity)
        self.mode = _mode_of(request, self.toolset)
        self.revision = ""
        self.may_stream = False  # A message in a batch never streams.
        self.result_budget = budget  # The messages of a batch share one.
        self.status = 200
        self.event_stream: HttpResponseBase | None = None  # A call that streams puts its response here.

    def respond(self) -> http.Response:
        """Returns the HTTP response for a message that is not part of a batch."""
        self.may_stream = "text/event-stream" in self.request.META.get("HTTP_ACCEPT", "")
        reply = self.reply()
        if self.event_stream is not None:
            return self.event_stream
        if reply is None:
            return HttpResponse(status=202)
        response = http.JsonReply(jsontext.dumps(reply), self.status)
        if self.message.get("method") == "initialize" and "result" in reply:
            response.headers["Mcp-Session-Id"] = secrets.token_hex(16)
        return response

    def reply(self) -> dict[str, Any] | None:
        """Returns the JSON-RPC reply, or None for a notification or a response, which get none."""
        method = self.message.get("method")
        params = self.message.get("params")
        try:
            if self.message.get("jsonrpc") != "2.0" or not isinstance(params, dict | None):
                raise RpcError(INVALID_REQUEST, "The body must be one JSON-RPC 2.0 message.", 400)
            if "id" not in self.message or self.message.keys() & {"result", "error"}:
                if method == "notifications/cancelled" and params:
                    self.cancel(params.get("requestId"))
                return None
            if self.id is None or not isinstance(method, str):
                raise RpcError(
                    INVALID_REQUEST, "A request needs a method, and a string or an integer as its id.", 400
                )
            self.revision = protocol.revision_of(self.request, method, params or {})
            return self.success(self.dispatch(method, params or {}))
        except RpcError as error:
            self.status = error.status
            return {"jsonrpc": "2.0", "id": self.id, "error": error.document}

    def cancel(self, request_id: Any) -> None:
        if key := cancellations.key_of(self.request, self.credential.identity, request_id):
            cancellations.cancel(key)

    def success(self, result: dict[str, Any]) -> dict[str, Any]:
        """Wraps a result in a JSON-RPC reply."""
        if self.revision == NEWEST:
            result = result | {
                "resultType": "complete",
                "_meta": result.get("_meta", {}) | {f"{protocol.META_PREFIX}serverInfo": _SERVER_INFO},
            }
        return {"jsonrpc": "2.0", "id": self.id, "result": result}

    def dispatch(self, method: str, params: dict[str, Any]) -> dict[str, Any]:
        newest = self.revision == NEWEST
        if method == "tools/call":
            return self.call_tool(params)
        if method == "tools/list":
            return self.list_tools(params)
        if method == "server/discover":
            return {
                "supportedVersions": [NEWEST, *protocol.WITH_HANDSHAKE],
                "capabilities": _CAPABILITIES,
            } | _DO_NOT_CACHE
        if method == "initialize" and not newest:
            return {
                "protocolVersion": self.revision,
                "capabilities": _CAPABILITIES,
                "serverInfo": _SERVER_INFO,
            }
        if method == "ping" and not newest:
            return {}
        raise RpcError(
            protocol.METHOD_NOT_FOUND, f"Method not found: {printable(method, 80)}", 404 if newest else 200
        )

    def list_tools(self, params: dict[str, Any]) -> dict[str, Any]:
        if self.mode == "code":
            declarations = {tool.name: tool for tool in code_mode.TOOLS}
        elif self.mode == "search":
            declarations = {tool.name: tool for tool in (discovery.SEARCH, discovery.CALL)}
        else:
            declarations = declarations_for(self.catalog, self.credential.identity)
        page = tools.page_of(declarations, params.get("cursor"), self.revision)
        if failure := self.count_listing(page):
            raise RpcError(INVALID_REQUEST, failure.message, data=failure.document())
        return page | _DO_NOT_CACHE if self.revision == NEWEST else page

    def count_listing(self, listing: dict[str, Any]) -> Failure | None:
        """Counts a list of tools against a batch's total, as a result is. Returns a failure if it does not fit."""
        budget = self.result_budget
        if budget and (budget.is_spent or not budget.take(len(jsontext.dumps(listing).encode()))):
            return result_budget.not_run()
        return None

    def call_tool(self, params: dict[str, Any]) -> dict[str, Any]:
        if not isinstance(params.get("name"), str):
            raise RpcError(INVALID_PARAMS, "params.name must be a tool's name.")
        model_call = ModelCall(None, params["name"], params.get("arguments"))
        dropped: list[Detail] = []
        try:
            if self.mode == "code" and model_call.name == code_mode.SEARCH.name:
                text = code_mode.search_tools(self.catalog, self.credential.identity, model_call.arguments)
                if refusal := self.count_listing({"signatures": text}):
                    raise refusal
                return {"content": [{"type": "text", "text": text}], "isError": False}
            if self.mode == "search" and model_call.name == discovery.SEARCH.name:
                found = discovery.find_tools(self.catalog, self.credential.identity, model_call.arguments)
                listed = {"tools": [tools.declare(declaration, self.revision) for declaration in found]}
                if refusal := self.count_listing(listed):
                    raise refusal
                return tools.result_of(Answer(model_call, True, listed), self.revision)
            if self.mode == "search" and model_call.name == discovery.CALL.name:
                inner = discovery.arguments_for(
                    discovery.CALL, model_call.arguments, self.toolset.ignore_arguments, dropped
                )
                model_call = ModelCall(None, inner["name"], inner.get("arguments"))
        except Failure as failure:
            return tools.result_of(refusal_for(model_call, failure), self.revision)
        meta = protocol.meta_of(params)
        call = self.build_call(model_call, meta)
        call.repairs = dropped
        progress_token = meta.get("progressToken")
        call.is_program = self.mode == "code" and call.tool == code_mode.RUN.name
        entry = None if call.is_program else self.catalog.entry(call.identity, call.tool)
        entry = entry and entry.for_audience(call.audience)
        # A program that is stopped first lets a write in progress finish.
        stops_with_client = _stops_with_client(call, entry.version) if entry else not call.idempotency_key
        cancel_key = cancellations.key_of(self.request, call.identity, self.id)
        if self.may_stream and type(progress_token) in (str, int) and entry and _has_progress(entry.version):
            stream = CallStream(self.catalog, call)
            events = self.progress_events(stream, stream.wait_for_start(), model_call, progress_token)
            if stops_with_client or entry.version.plan.streams:
                events = cancellations.cancellable_events(cancel_key, stream.within, events)
                self.event_stream = http.event_stream(events, stream.cancel)
            else:
                self.event_stream = http.event_stream(events, lambda: None)
            return {}  # `respond` sends the stream in place of this result.
        until_client_leaves = self.watch.start()
        if stops_with_client and cancel_key:
            call.within = Deadline(float("inf"), until_client_leaves)
            with cancellations.cancellable(cancel_key, call.within):
                return self.result(model_call, invoke(self.catalog, call))
        if stops_with_client:
            call.within = until_client_leaves
        return self.result(model_call, invoke(self.catalog, call))

    def build_call(self, model_call: ModelCall, meta: dict[str, Any]) -> Call:
        """An idempotency key or a trace in `_meta` takes precedence over one in the headers."""
        call = Call(
            self.credential.identity, model_call.name, model_call.arguments, "mcp", self.credential.key_id
        )
        call.takes_aliases = True
        call.result_budget = self.result_budget
        call.request_id = http.request_id_of(self.request)
        try:
            http.read_call_context(call, self.request, {})
            if key := http.validate_idempotency_key(meta.get("toolcrib/idempotency_key")):
                call.idempotency_key = key
        except Failure as failure:
            call.refusal = failure  # The pipeline reports it, so that the call is still recorded.
        call.trace = tracing.incoming(meta.get("traceparent"), meta.get("tracestate")) or call.trace
        return call

    def result(self, model_call: ModelCall, state: CallState) -> dict[str, Any]:
        # MCP makes an unknown tool a protocol error. In the other modes the name is part of an argument,
        # so the model gets a result that it can read and correct.
        if state.failure and state.failure.code == "unknown_tool" and self.mode == "list":
            raise RpcError(INVALID_PARAMS, state.failure.message, data=state.failure.document())
        call_id = state.outcome.replay["call_id"] if state.outcome.replay else state.call_id
        called = state.resolution.version
        has_returns = bool(called and called.returns)
        result = tools.result_of(
            answer_for(model_call, state), self.revision, call_id, has_returns=has_returns
        )
        return result | {"_meta": {"toolcrib/call_id": call_id}}

    def progress_events(
        self, stream: CallStream, state: CallState, model_call: ModelCall, progress_token: Any
    ) -> Iterator[bytes]:
        """Yields each chunk or report of progress as a progress notification, and then the result."""
        count = itertools.count(1)
        for chunk in stream.chunks():
            if chunk is QUIET:
                yield http.HEARTBEAT
                continue
            if not isinstance(chunk, Progress):
                chunk = Progress(next(count), message=Answer(model_call, True, chunk).text)
            params = {"progressToken": progress_token} | chunk.document()
            yield http.event(
                "message", {"jsonrpc": "2.0", "method": "notifications/progress", "params": params}
            )
        yield http.event("message", self.success(self.result(model_call, state)))
