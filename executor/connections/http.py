"""Requests to an HTTP connection: what they may hold, and where they may go."""

import contextlib
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, unquote_plus, urlencode, urljoin, urlsplit

import httpcore2

from executor.connections import http_files, http_replies
from executor.connections.http_transport import Response, exchange
from executor.connections.open_connection import OpenConnection
from executor.core.deadline import Deadline
from executor.core.errors import Delivery, Failure, printable
from registry import jsontext

METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS")
SAFE_METHODS = ("GET", "HEAD", "OPTIONS")
FORM = "application/x-www-form-urlencoded"
HEADER_NAME = r"^[A-Za-z0-9!#$%&'*+.^_`|~-]+$"
HEADER_VALUE = r"^[\x20-\x7e]*$"
# A tool may not set these, because they decide where a request goes or where it ends.
RESERVED_HEADERS = frozenset(
    ("host", "content-length", "transfer-encoding", "connection", "upgrade", "te", "expect")
)

_PATH_CHARACTERS = "/%:@!$&'()*+,;="
_MAX_REDIRECTS = 5


@dataclass
class Request:
    method: str
    path: str  # This is appended to the connection's URL.
    query: str = ""  # This is already escaped.
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes | None = None
    described_body: Any = None  # This stands for a body that is neither JSON nor a URL-encoded form.
    cookies: str = ""  # These are sent beside those of any Cookie header.
    resendable: bool = True  # Whether a GET may be sent again if a pooled socket breaks.
    follows_redirects: bool = True
    # A request that changes something calls this once the upstream has accepted it.
    on_accepted: Callable[[], None] | None = None

    def note_status(self, status: int) -> None:
        # A 302 is also how many servers say "done, see there".
        if self.on_accepted and status < 400 and status not in (301, 307, 308):
            self.on_accepted()

    def described(self) -> dict[str, Any]:
        """Returns the request in the form that a saved test matches against."""
        described: dict[str, Any] = {"method": self.method, "path": self.path}
        if self.query:
            described["query"] = _in_one_spelling(self.query)
        if self.described_body is not None:
            described["body"] = self.described_body
        elif self.body is not None:
            described["body"] = self.body.decode()
            if self.headers.get("Content-Type") == FORM:
                described["body"] = _in_one_spelling(described["body"])
            with contextlib.suppress(ValueError):
                described["body"] = jsontext.loads(described["body"])
        return described


def _in_one_spelling(query: str) -> str:
    return urlencode(parse_qsl(query, keep_blank_values=True))


def has_dot_segment(path: str) -> bool:
    """Whether some server would read a step of this path as `.` or `..`, however often it decodes it."""
    for _ in range(4):
        path = unquote(path)
    return any(step.partition(";")[0].strip() in (".", "..") for step in re.split(r"[/\\]", path))


def path_problem(path: str) -> str | None:
    """Returns what is wrong with the path of a request, if anything."""
    if not path.startswith("/") or path.startswith("//"):
        return "Must begin with one /. The host comes from the connection."
    if "?" in path or "#" in path:
        return "Must not hold ? or #. Give query parameters under query."
    return "Must not hold . or .. as a step." if has_dot_segment(path) else None


def header_problem(name: str, value: str) -> str | None:
    """Returns what is wrong with a header, if anything."""
    if name.lower() in RESERVED_HEADERS or not re.fullmatch(HEADER_NAME, name):
        return f"A header cannot be named {printable(name, 60)}."
    if not re.fullmatch(HEADER_VALUE, value):
        return "Goes into a header, so it must be printable ASCII on one line."
    return None


def send(
    connection: OpenConnection,
    request: Request,
    deadline: Deadline,
    *,
    charset: str | None = None,
    reply_headers: Sequence[str] = (),
    as_file: bool = False,
) -> Any:
    """Returns the decoded body of a successful reply, with secrets masked. Any other reply raises.

    Given `reply_headers`, it returns an object with the `body` and those `headers`. With `as_file`, the body is a File.
    """
    with connection.scrubbing_failures():
        response = fetch(connection, request, deadline)
        if response.status >= 300:
            safe = request.method in SAFE_METHODS
            raise http_replies.status_failure(connection, response, deadline, charset, safe=safe)
        if as_file:
            body = http_files.file_in(connection, response, request.path, deadline)
        else:
            body = connection.scrubbed(
                http_replies.decode_body(connection, response, deadline, charset), deadline
            )
        if not reply_headers:
            return body
        headers = http_replies.chosen_headers(response, reply_headers)
        return {"body": body, "headers": connection.scrubbed(headers, deadline)}


def fetch(connection: OpenConnection, request: Request, deadline: Deadline) -> Response:
    """Returns the reply whatever its status. Follows redirects, but only within the connection's origin."""
    base = urlsplit(connection.url)
    method = request.method
    body = request.body
    query = request.query
    path = quote(base.path.rstrip("/") + request.path, _PATH_CHARACTERS)
    for hop in range(_MAX_REDIRECTS + 1):
        try:
            outgoing = _build_request(connection, method, path, query, request, body)
            response = _authorized_exchange(connection, outgoing, request, deadline)
        except Failure as failure:
            if hop > 0 and failure.delivery is Delivery.NEVER_SENT:
                failure.delivery = None  # The request that led to this redirect was sent.
            raise
        is_redirect = response.status in (301, 302, 303, 307, 308) and "location" in response.headers
        if not (is_redirect and request.follows_redirects):
            return response
        try:
            target = urlsplit(urljoin(f"{base.scheme}://{base.netloc}{path}", response.headers["location"]))
            same_origin = is_same_origin(target.geturl(), base.geturl())
        except ValueError:
            same_origin = False
        if not same_origin:
            message = f"The upstream answered {response.status}, pointing to another origin. That is never followed."
            raise Failure(
                "upstream_error",
                message,
                started=True,
                traceback=re.split("[?#]", response.headers["location"])[0],
            )
        path = quote(target.path or "/", _PATH_CHARACTERS)
        query = quote(target.query, _PATH_CHARACTERS + "?[]", encoding="latin-1")
        if response.status in (301, 302) and method == "POST":
            # A GET would skip the action and yet succeed, and a second POST might repeat it.
            moved_to = printable(connection.scrubber.text(path), 500)
            message = (
                f"The upstream answered the POST with {response.status}, pointing to {moved_to}. "
                "That is not followed. If the address has moved, send the request there."
            )
            raise Failure("upstream_error", message, fault="tool", started=True)
        if response.status == 303 and method != "HEAD":
            method, body = "GET", None
    raise Failure(
        "upstream_error", f"The upstream redirected more than {_MAX_REDIRECTS} times.", started=True
    )


def _authorized_exchange(
    connection: OpenConnection, outgoing: httpcore2.Request, request: Request, deadline: Deadline
) -> Response:
    """Adds the OAuth token, if there is one. A 401 says that nothing was done, so even a write is then sent again."""
    resendable = outgoing.method == b"GET" and request.resendable
    if connection.tokens is None:
        return exchange(connection, outgoing, deadline, resendable, request.note_status)
    headers = [pair for pair in outgoing.headers if pair[0].lower() != b"authorization"]

    def exchange_with(token: str) -> Response:
        outgoing.headers = [*headers, (b"Authorization", f"Bearer {token}".encode())]
        return exchange(connection, outgoing, deadline, resendable, request.note_status)

    token = connection.tokens.current(deadline)
    response = exchange_with(token)
    return exchange_with(connection.tokens.renew(token, deadline)) if response.status == 401 else response


def is_same_origin(url: str, other: str) -> bool:
    return _origin(url) == _origin(other)


def _origin(url: str) -> tuple[str, str, int]:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)


def _build_request(
    connection: OpenConnection,
    method: str,
    path: str,
    query: str,
    request: Request,
    body: bytes | None,
) -> httpcore2.Request:
    """The connection's credentials go in last, so that no argument can replace them."""
    url = connection.url
    if connection.credential.query:
        query = with_secret_query(query, connection.credential.query)
    layers: list[Mapping[str, str]] = [
        {"Host": urlsplit(url).netloc, "Accept": "application/json, */*;q=0.5", "Accept-Encoding": "gzip"},
        {"User-Agent": "toolcrib"},
        request.headers,
        connection.credential.headers,
        {} if body is None and method in ("GET", "HEAD") else {"Content-Length": str(len(body or b""))},
    ]
    merged = {name.lower(): (name, value.strip()) for layer in layers for name, value in layer.items()}
    if body is None and request.body is not None:  # A redirect has dropped the body.
        merged.pop("content-type", None)
    if request.cookies:
        merged["cookie"] = ("Cookie", _with_cookies(merged.get("cookie", ("", ""))[1], request.cookies))
    scheme, host, port = _origin(url)
    target = f"{path}?{query}" if query else path
    address = httpcore2.URL(scheme=scheme, host=host, port=port, target=target)
    return httpcore2.Request(method, address, headers=list(merged.values()), content=body)


def with_secret_query(query: str, secrets: Mapping[str, str]) -> str:
    def is_free(parameter: str) -> bool:
        name = unquote_plus(parameter.partition("=")[0])
        return name not in secrets and name.partition("[")[0] not in secrets

    kept = filter(is_free, query.split("&") if query else ())
    return "&".join([*kept, urlencode(secrets, quote_via=quote, safe=",")])


def _with_cookies(header: str, cookies: str) -> str:
    """Adds to a Cookie header the cookies whose names it does not have."""
    fixed = [cookie.strip() for cookie in header.split(";") if cookie.strip()]
    taken = {cookie.partition("=")[0] for cookie in fixed}
    return "; ".join(
        fixed + [cookie for cookie in cookies.split("; ") if cookie.partition("=")[0] not in taken]
    )
