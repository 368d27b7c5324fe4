"""Requests to an HTTP connection: where they may go, and what their replies mean."""

import base64
import contextlib
import json
import math
import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from email.message import Message
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlencode, urljoin, urlsplit

import httpcore2

from executor.connections.http_transport import Response, exchange
from executor.connections.open_connection import OpenConnection
from executor.core.config import config
from executor.core.deadline import Deadline
from executor.core.errors import Delivery, Failure, printable
from executor.sdk.results import NotJSON, to_json
from registry import jsontext

METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS")
SAFE_METHODS = ("GET", "HEAD", "OPTIONS")
HEADER_NAME = r"^[A-Za-z0-9!#$%&'*+.^_`|~-]+$"
HEADER_VALUE = r"^[\x20-\x7e]*$"
# These decide where a request goes, or where it ends.
RESERVED_HEADERS = frozenset(
    ("host", "content-length", "transfer-encoding", "connection", "upgrade", "te", "expect")
)

_PATH_CHARACTERS = "/%:@!$&'()*+,;="
_MOST_REDIRECTS = 5
_EXCERPT = 500


@dataclass
class Request:
    method: str
    path: str  # Below the connection's address.
    query: list[tuple[str, str]] = field(default_factory=list)
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes | None = None
    resendable: bool = True  # Whether a GET may be sent again if a kept connection breaks.
    # For a request that changes something: called once the upstream has taken it.
    on_accepted: Callable[[], None] | None = None

    def described(self) -> dict[str, Any]:
        """As a saved test names it."""
        described: dict[str, Any] = {"method": self.method, "path": self.path}
        if self.query:
            described["query"] = urlencode(self.query)
        if self.body is not None:
            described["body"] = self.body.decode()
            with contextlib.suppress(ValueError):
                described["body"] = jsontext.loads(described["body"])
        return described


def has_dot_segment(path: str) -> bool:
    """Whether some server would read a step of this path as `.` or `..`, however often it decodes it."""
    for _ in range(4):
        path = unquote(path)
    return any(step.partition(";")[0].strip() in (".", "..") for step in re.split(r"[/\\]", path))


def path_problem(path: str) -> str | None:
    if not path.startswith("/") or path.startswith("//"):
        return "Must begin with one /. The host comes from the connection."
    if "?" in path or "#" in path:
        return "Must not hold ? or #. Give query parameters under query."
    return "Must not hold . or .. as a step." if has_dot_segment(path) else None


def header_problem(name: str, value: str) -> str | None:
    if name.lower() in RESERVED_HEADERS or not re.fullmatch(HEADER_NAME, name):
        return f"A header cannot be named {printable(name, 60)}."
    if not re.fullmatch(HEADER_VALUE, value):
        return "Goes into a header, so it must be printable ASCII on one line."
    return None


def send(connection: OpenConnection, request: Request, deadline: Deadline) -> Any:
    """The decoded body of a successful reply."""
    with connection.scrubbing_failures():
        received = fetch(connection, request, deadline)
        if received.status >= 300:
            raise _failure(connection, received, request.method in SAFE_METHODS)
        return connection.scrubbed(_decoded(connection, received))


def fetch(connection: OpenConnection, request: Request, deadline: Deadline) -> Response:
    base = urlsplit(connection.fields["url"])
    method, body, query = request.method, request.body, request.query
    path = quote(base.path.rstrip("/") + request.path, _PATH_CHARACTERS)
    for hop in range(_MOST_REDIRECTS + 1):
        try:
            assembled = _assemble(connection, method, path, query, request.headers, body)
            received = exchange(connection, assembled, deadline, method == "GET" and request.resendable)
        except Failure as failure:
            if hop > 0 and failure.delivery is Delivery.NEVER_SENT:
                failure.delivery = None  # The request that led to this redirect was sent.
            raise
        if request.on_accepted and received.status < 400 and received.status not in (307, 308):
            request.on_accepted()
        if received.status not in (301, 302, 303, 307, 308) or "location" not in received.headers:
            return received
        try:
            target = urlsplit(urljoin(f"{base.scheme}://{base.netloc}{path}", received.headers["location"]))
            at_home = _origin(target.geturl()) == _origin(base.geturl())
        except ValueError:
            at_home = False
        if not at_home:
            message = f"The upstream answered {received.status}, pointing to another origin. That is never followed."
            raise Failure(
                "upstream_error",
                message,
                started=True,
                traceback=re.split("[?#]", received.headers["location"])[0],
            )
        path, query = (
            quote(target.path or "/", _PATH_CHARACTERS),
            parse_qsl(target.query, keep_blank_values=True),
        )
        if received.status == 303 or (received.status in (301, 302) and method == "POST"):
            method, body = "GET", None
    raise Failure(
        "upstream_error", f"The upstream redirected more than {_MOST_REDIRECTS} times.", started=True
    )


def _origin(url: str) -> tuple[str, str, int]:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)


def _assemble(
    connection: OpenConnection,
    method: str,
    path: str,
    query: list[tuple[str, str]],
    headers: dict[str, str],
    body: bytes | None,
) -> httpcore2.Request:
    """The connection's credentials go in last, so that no argument can replace them."""
    url, secret_query = connection.fields["url"], connection.fields.get("secret_query", {})
    query = [
        pair
        for pair in query
        if pair[0].partition("[")[0] not in secret_query and pair[0] not in secret_query
    ] + list(secret_query.items())
    layers = [
        {"Host": urlsplit(url).netloc, "Accept": "application/json, */*;q=0.5", "Accept-Encoding": "gzip"},
        {"User-Agent": "toolcrib"},
        headers,
        connection.fields.get("secret_headers", {}),
        {} if body is None and method in ("GET", "HEAD") else {"Content-Length": str(len(body or b""))},
    ]
    merged = {name.lower(): (name, value.strip()) for layer in layers for name, value in layer.items()}
    scheme, host, port = _origin(url)
    target = f"{path}?{urlencode(query, quote_via=quote, safe=',')}" if query else path
    address = httpcore2.URL(scheme=scheme, host=host, port=port, target=target)
    return httpcore2.Request(method, address, headers=list(merged.values()), content=body)


def _text(received: Response) -> str | None:
    """None for binary data."""
    content_type, charset = received.headers.get("content-type", ""), None
    if "charset" in content_type.lower():
        header = Message()
        header["content-type"] = content_type
        charset = header.get_content_charset()
    try:
        return received.body.decode(charset or "utf-8").removeprefix("\ufeff")
    except (UnicodeError, LookupError):
        return received.body.decode(errors="replace") if re.search("text/|json|xml", content_type) else None


def _decoded(connection: OpenConnection, received: Response) -> Any:
    text = _text(received)
    if text is None:
        body = received.body
        for form in connection.scrubber.forms:  # Once in base64, a secret would not be recognised.
            body = body.replace(form.encode(), b"[masked]")
        return base64.b64encode(body).decode()
    if not text.strip():
        return None
    # Many services label their JSON as text; but the text `42` is not a number.
    labelled, opens_like_json = "json" in received.headers.get("content-type", ""), text.lstrip()[0] in "{["
    if labelled or opens_like_json:
        try:
            return to_json(json.loads(text), config.max_nesting)
        except json.JSONDecodeError as error:
            if labelled and opens_like_json and received.status < 300:
                raise Failure(
                    "upstream_error",
                    f"The upstream's JSON is malformed or cut off: {error.msg}.",
                    started=True,
                ) from None
        except (NotJSON, RecursionError, ValueError):
            message = "The upstream's JSON is nested too deeply, or holds too long a number."
            raise Failure("upstream_error", message, started=True) from None
    return text


def _excerpt(connection: OpenConnection, received: Response) -> str:
    """Scrubbed before it is cut, or half a secret could survive."""
    try:
        body = connection.scrubbed(_decoded(connection, received))
    except Failure:
        return ""
    if body is None or _text(received) is None:
        return ""
    if not isinstance(body, str):
        body = json.dumps(body, ensure_ascii=False)
    elif "html" in received.headers.get("content-type", ""):
        body = re.sub(r"<[^<>]*>", " ", body[:20_000])
    return printable(" ".join(body[:20_000].split()), _EXCERPT)


def _retry_after(received: Response) -> int | None:
    value = received.headers.get("retry-after", "").strip()
    try:
        seconds = int(value) if value.isdigit() else parsedate_to_datetime(value).timestamp() - time.time()
    except (ValueError, OverflowError):
        return None
    return min(max(0, math.ceil(seconds)), 86400)


def _failure(connection: OpenConnection, received: Response, safe: bool) -> Failure:
    status, excerpt = received.status, _excerpt(connection, received)
    message = f"The upstream answered HTTP {status}" + (f": {excerpt}" if excerpt else ".")
    code, fault, retry = "upstream_error", "upstream", status in (408, 425, 429)
    if status in (404, 410):
        code, fault = "not_found", "caller"
    elif status == 503:
        code, retry = "unavailable", True
    elif status in (401, 403, 407):
        message += f" The credentials of the connection {connection.name} may be wrong or too weak."
    elif 400 <= status < 500 and not retry:
        fault = "caller"
    elif status in (500, 502, 504):
        retry = safe
    return Failure(
        code,
        message,
        details=[{"path": "", "message": message, "status": status}],
        retry=retry,
        fault=fault,
        retry_after=_retry_after(received),
        started=True,
        delivery=Delivery.SERVER_ERROR if status in (500, 502, 504) else None,
    )
