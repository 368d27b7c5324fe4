"""What REST, MCP and the pages share: reading a request, authenticating it, and replying in JSON."""

import json
import logging
import re
import sqlite3
from collections.abc import Callable, Iterator
from typing import Any

from django.core.exceptions import RequestDataTooBig
from django.db import Error as DatabaseError
from django.db import InterfaceError, OperationalError
from django.http import HttpRequest, HttpResponse, HttpResponseBase, StreamingHttpResponse

from administration.single_sign_on import access_tokens
from executor.call.request import Call
from executor.catalog.lookup import Catalog, Credential
from executor.core.config import config
from executor.core.errors import Failure, database_unavailable, internal_failure, invalid_input
from executor.guards.authentication import authenticate
from executor.schemas.values import too_deep
from executor.telemetry import tracing
from gateway.request_body import IncompleteBody
from registry import jsontext
from registry.identity import Identity

logger = logging.getLogger(__name__)

# Clients ignore this server-sent comment. It is sent because only a write reveals that a client has left.
HEARTBEAT = b":\n\n"

# A label is a user id or a session id.
_LABEL = re.compile(r"[^\x00-\x1f\x7f\ud800-\udfff]{1,256}")
_REQUEST_ID = re.compile(r"[\x21-\x7e]{1,256}")
_LABEL_HEADERS = {"user_id": "HTTP_TOOLCRIB_USER", "session_id": "HTTP_TOOLCRIB_SESSION"}


def address_of(request: HttpRequest) -> str:
    """Returns the client's IP address."""
    return str(request.META.get("REMOTE_ADDR", ""))


def identify(request: HttpRequest, catalog: Catalog, mcp_toolset: str | None = None) -> Credential:
    """Authenticates the request's API key. Without a key, the client is anonymous and known by its address."""
    header = request.META.get("HTTP_AUTHORIZATION")
    if header is None:
        return Credential("", Identity.at_address(address_of(request)), None)
    key = bearer_key(header)
    if key is None:
        raise Failure("unauthenticated", "Send the API key as the header Authorization: Bearer KEY.")
    if access_tokens.is_access_token(key):
        return access_tokens.authenticate(catalog, key, address_of(request))
    return authenticate(catalog, key, address_of(request), mcp_toolset)


def bearer_key(authorization: str) -> str | None:
    """Returns the key in an Authorization header, or None if the header has another scheme."""
    scheme, _, key = authorization.strip().partition(" ")
    return key.strip() if scheme.lower() == "bearer" else None


def read_text(request: HttpRequest) -> str:
    try:
        return request.body.decode("utf-8-sig")
    except RequestDataTooBig:
        raise Failure(
            "too_large", f"The request is larger than {config.max_request_bytes:,} bytes."
        ) from None
    except UnicodeDecodeError as error:
        raise Failure("bad_json", f"The body is not UTF-8: byte {error.start} is invalid.") from None
    except IncompleteBody as error:
        raise Failure("bad_json", f"{error} Send it again, or {{}} if it is meant to be empty.") from None


def parse_body(text: str) -> Any:
    """Parses a body as JSON. An empty body counts as an empty object."""
    try:
        return jsontext.loads_exactly(text) if text.strip() else {}
    except json.JSONDecodeError as error:
        message = f"The body is not valid JSON: {error.msg} (line {error.lineno}, column {error.colno})."
        raise Failure("bad_json", message) from None
    except RecursionError:
        raise too_deep() from None


def request_id_of(request: HttpRequest) -> str | None:
    """Returns the client's X-Request-ID, or None if it is missing or could not be sent back in a header."""
    sent = request.META.get("HTTP_X_REQUEST_ID")
    return sent if sent and _REQUEST_ID.fullmatch(sent) else None


def read_call_context(call: Call, request: HttpRequest, body: dict[str, Any]) -> None:
    """Sets a call's user, session, host, trace and idempotency key from the request's headers and body."""
    identity = call.identity
    call.user_id = identity.fixed_user_id  # This is set first, so that the record of a refusal has it too.
    call.host = request.META.get("HTTP_HOST", call.host)
    call.trace = tracing.incoming(request.META.get("HTTP_TRACEPARENT"), request.META.get("HTTP_TRACESTATE"))
    call.idempotency_key = validate_idempotency_key(request.META.get("HTTP_IDEMPOTENCY_KEY"))
    user_id = _read_label(request, body, "user_id")
    session_id = _read_label(request, body, "session_id")
    if identity.anonymous and (user_id or session_id):
        raise Failure("forbidden", "A call without a key cannot name a user or a session.")
    if identity.fixed_user_id and user_id not in (None, identity.fixed_user_id):
        raise Failure(
            "forbidden", "This key is fixed to one user and cannot name another. Leave user_id out."
        )
    call.user_id = identity.fixed_user_id or user_id
    call.session_id = session_id


def _read_label(request: HttpRequest, body: dict[str, Any], name: str) -> str | None:
    """Returns the user id or the session id, which may come in the body or in a header."""
    in_body = body.get(name)
    in_header = request.META.get(_LABEL_HEADERS[name])
    if in_body is None and in_header is None:
        return None
    # The server blanks a header that is not ASCII. Ignoring that would merge different users into one.
    if in_header == "" and not in_body:
        message = f"Its header is empty or not ASCII. Leave the header out, or send {name} in the body."
        raise invalid_input([{"path": name, "message": message}])
    if type(in_body) is int:
        in_body = str(in_body)
    value = in_header if in_body in (None, "") else in_body
    if in_header and in_header != value:
        raise invalid_input(
            [{"path": name, "message": "The header and the body disagree. Send one of them."}]
        )
    return validate_label(name, value)


def validate_idempotency_key(value: Any) -> str | None:
    if value is None:
        return None
    if isinstance(value, str) and re.fullmatch(r"[\x20-\x7e]{1,256}", value):
        return value
    raise invalid_input(
        [{"path": "Idempotency-Key", "message": "Must be 1 to 256 ASCII characters, such as a UUID."}]
    )


def validate_label(name: str, value: Any) -> str | None:
    if value is None or (isinstance(value, str) and _LABEL.fullmatch(value)):
        return value
    message = "Must be a string of at most 256 characters, with no control characters."
    raise invalid_input([{"path": name, "message": message}])


class JsonReply:
    """A JSON response that is cheaper to build than Django's. Its headers are sent without any escaping."""

    __slots__ = ("content", "headers", "status")

    def __init__(self, text: str, status: int = 200, failure: Failure | None = None) -> None:
        self.content = text.encode("utf-8", "backslashreplace")
        self.status = status
        self.headers = {"Content-Type": "application/json", "X-Content-Type-Options": "nosniff"}
        if failure and failure.retry_after is not None:
            self.headers["Retry-After"] = str(failure.retry_after)
        if status == 401:
            self.headers["WWW-Authenticate"] = "Bearer"

    def for_django(self) -> HttpResponse:
        return HttpResponse(self.content, status=self.status, headers=self.headers)


Response = JsonReply | HttpResponseBase


def for_django(response: Response) -> HttpResponseBase:
    return response.for_django() if isinstance(response, JsonReply) else response


def json_response(text: str, status: int = 200, failure: Failure | None = None) -> HttpResponse:
    return JsonReply(text, status, failure).for_django()


def event(name: str, data: Any) -> bytes:
    """Encodes one server-sent event."""
    return f"event: {name}\ndata: {jsontext.dumps(data)}\n\n".encode("utf-8", "backslashreplace")


class _ClosableEvents:
    """Gives Django a `close` to call. A generator's `finally` does not run if the client leaves before it starts."""

    def __init__(self, events: Iterator[bytes], close: Callable[[], None]) -> None:
        self.events = events
        self.close = close

    def __iter__(self) -> Iterator[bytes]:
        return self.events


def event_stream(events: Iterator[bytes], on_close: Callable[[], None]) -> StreamingHttpResponse:
    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    return StreamingHttpResponse(
        _ClosableEvents(events, on_close), content_type="text/event-stream", headers=headers
    )


def failure_response(failure: Failure) -> HttpResponse:
    return json_response(jsontext.dumps({"ok": False, "error": failure.document()}), failure.status, failure)


def as_failure(error: Exception) -> Failure:
    """Returns the Failure to report for an exception, and logs the exception if it was not one already."""
    if isinstance(error, Failure):
        return error
    if isinstance(error, DatabaseError):
        logger.error("The database failed: %s", error, exc_info=None if _is_outage(error) else error)
        return database_unavailable()
    logger.error("A request failed inside Toolcrib.", exc_info=error)
    return internal_failure()


def _is_outage(error: DatabaseError) -> bool:
    """Tells an unavailable database from a faulty query, for which SQLite raises the same class."""
    code = getattr(error.__cause__, "sqlite_errorcode", None)
    return isinstance(error, OperationalError | InterfaceError) and code != sqlite3.SQLITE_ERROR


def wrong_method(method: str | None, allowed: list[str]) -> HttpResponse:
    response = failure_response(
        Failure("method_not_allowed", f"Use {' or '.join(allowed)} here, not {method}.")
    )
    response["Allow"] = ", ".join(allowed)
    return response
