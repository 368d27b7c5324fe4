"""Answers POST /mcp and /mcp/TOOLSET: authenticates the request, and hands each message to an `Exchange`."""

import dataclasses
from typing import Any

from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.views.decorators.csrf import csrf_exempt

from executor.catalog.declarations import declarations_for
from executor.catalog.lookup import Catalog, Credential, current_catalog
from executor.core.config import config
from executor.core.errors import Failure
from executor.guards.authentication import missing_key
from executor.guards.toolsets import narrow_to_toolset
from executor.limits import result_budget
from gateway import cors, http
from gateway.disconnects import DisconnectWatch
from gateway.mcp import protocol
from gateway.mcp.exchange import Exchange, id_of
from gateway.mcp.protocol import INVALID_REQUEST, RpcError
from gateway.oauth.addresses import challenge
from registry import jsontext


@csrf_exempt
def mcp(request: HttpRequest, toolset: str | None = None) -> HttpResponseBase:
    return http.for_django(answer_mcp(request, toolset))


def answer_mcp(request: HttpRequest, toolset: str | None = None) -> http.Response:
    try:
        cors_headers = cors.headers_for(request)
    except Failure as failure:
        return _failure_response(failure, None)
    watch = DisconnectWatch(request.META, cors_headers)
    response = _answer_allowed_origin(request, watch, toolset)
    if watch.deadline:
        assert isinstance(response, http.JsonReply | HttpResponse)
        watch.finish(response.content)
    if "WWW-Authenticate" in response.headers:
        response.headers["WWW-Authenticate"] = challenge(request)
    for name, value in cors_headers.items():
        response.headers[name] = value
    return response


def _answer_allowed_origin(
    request: HttpRequest, watch: DisconnectWatch, toolset: str | None
) -> http.Response:
    body = None
    try:
        if request.method != "POST":
            if request.method == "OPTIONS" and "HTTP_ORIGIN" in request.META:
                return cors.preflight_response(request)
            return http.wrong_method(request.method, ["POST"])
        catalog = current_catalog()
        credential = http.identify(request, catalog, toolset or "")
        if toolset is not None:
            narrowed = narrow_to_toolset(catalog, credential.identity, toolset)
            credential = dataclasses.replace(credential, identity=narrowed)
        if credential.identity.anonymous and _must_sign_in(request, catalog, credential):
            raise missing_key(http.address_of(request))
        body = http.parse_body(http.read_text(request))
        # Only the revision 2025-03-26 allows a batch, and its clients need not send the header.
        if (
            isinstance(body, list)
            and body
            and request.META.get("HTTP_MCP_PROTOCOL_VERSION", "") in ("", "2025-03-26")
        ):
            return _answer_batch(request, watch, credential, body)
        return Exchange(request, watch, catalog, credential, body).respond()
    except Exception as error:
        return _failure_response(http.as_failure(error), id_of(body))


def _must_sign_in(request: HttpRequest, catalog: Catalog, anonymous: Credential) -> bool:
    """Most clients sign in only after a 401, so where tools are open to anyone the address can ask for one."""
    asks_to_sign_in = "sign_in=true" in request.META.get("QUERY_STRING", "").split("&")
    return asks_to_sign_in or not declarations_for(catalog, anonymous.identity)


def _failure_response(failure: Failure, message_id: str | int | None) -> HttpResponse:
    """Reports a failure of the whole request as a JSON-RPC error, with the failure's HTTP status."""
    if failure.code == "bad_json":
        code = protocol.PARSE_ERROR
    elif failure.status >= 500:
        code = protocol.INTERNAL_ERROR
    else:
        code = INVALID_REQUEST
    error = RpcError(code, failure.message, data=failure.document())
    reply = {"jsonrpc": "2.0", "id": message_id, "error": error.document}
    # MCP has these refusals carry no id. Elsewhere it stays null, without which the Python SDK hides the message.
    if message_id is None and failure.status in (401, 403):
        del reply["id"]
    return http.json_response(jsontext.dumps(reply), failure.status, failure)


def _answer_batch(
    request: HttpRequest, watch: DisconnectWatch, credential: Credential, messages: list[Any]
) -> HttpResponse:
    if len(messages) > config.max_batch_calls:
        raise Failure("too_large", f"A batch may hold at most {config.max_batch_calls} messages.")
    budget = result_budget.ResultBudget()
    # Each message gets the catalog as it is when its turn comes, since earlier ones may take long.
    exchanges = (
        Exchange(request, watch, current_catalog(), credential, message, budget)
        for message in messages
        if not (watch.deadline and watch.deadline.cancelled)
    )
    replies = [reply for exchange in exchanges if (reply := exchange.reply())]
    return http.json_response(jsontext.dumps(replies)) if replies else HttpResponse(status=202)
