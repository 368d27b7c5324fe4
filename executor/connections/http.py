"""Requests to an HTTP connection: where they may go, and what their replies mean."""

import base64
import contextlib
import json
import math
import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from email.message import Message
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, unquote_plus, urlencode, urljoin, urlsplit

import httpcore2

from executor.connections import json_replies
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
_EXCERPT_CHARACTERS = 500


@dataclass
class Request:
    method: str
    path: str  # This is appended to the connection's URL.
    query: str = ""  # This is already escaped.
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes | None = None
    cookies: str = ""  # These are sent beside those of any Cookie header.
    resendable: bool = True  # Whether a GET may be sent again if a pooled socket breaks.
    # A request that changes something calls this once the upstream has accepted it.
    on_accepted: Callable[[], None] | None = None

    def described(self) -> dict[str, Any]:
        """Returns the request in the form that a saved test matches against."""
        described: dict[str, Any] = {"method": self.method, "path": self.path}
        if self.query:
            described["query"] = _in_one_spelling(self.query)
        if self.body is not None:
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


def send(connection: OpenConnection, request: Request, deadline: Deadline) -> Any:
    """Returns the decoded body of a successful reply, with secrets masked. Any other reply raises."""
    with connection.scrubbing_failures():
        response = fetch(connection, request, deadline)
        if response.status >= 300:
            raise _status_failure(connection, response, request.method in SAFE_METHODS, deadline)
        return connection.scrubbed(_decode_body(connection, response, deadline), deadline)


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
            response = exchange(connection, outgoing, deadline, method == "GET" and request.resendable)
        except Failure as failure:
            if hop > 0 and failure.delivery is Delivery.NEVER_SENT:
                failure.delivery = None  # The request that led to this redirect was sent.
            raise
        if request.on_accepted and response.status < 400 and response.status not in (307, 308):
            request.on_accepted()
        if response.status not in (301, 302, 303, 307, 308) or "location" not in response.headers:
            return response
        try:
            target = urlsplit(urljoin(f"{base.scheme}://{base.netloc}{path}", response.headers["location"]))
            same_origin = _origin(target.geturl()) == _origin(base.geturl())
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
        if response.status == 303 or (response.status in (301, 302) and method == "POST"):
            method, body = "GET", None
    raise Failure(
        "upstream_error", f"The upstream redirected more than {_MAX_REDIRECTS} times.", started=True
    )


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
        query = _with_secret_query(query, connection.credential.query)
    layers: list[Mapping[str, str]] = [
        {"Host": urlsplit(url).netloc, "Accept": "application/json, */*;q=0.5", "Accept-Encoding": "gzip"},
        {"User-Agent": "toolcrib"},
        request.headers,
        connection.credential.headers,
        {} if body is None and method in ("GET", "HEAD") else {"Content-Length": str(len(body or b""))},
    ]
    merged = {name.lower(): (name, value.strip()) for layer in layers for name, value in layer.items()}
    if request.cookies:
        merged["cookie"] = ("Cookie", _with_cookies(merged.get("cookie", ("", ""))[1], request.cookies))
    scheme, host, port = _origin(url)
    target = f"{path}?{query}" if query else path
    address = httpcore2.URL(scheme=scheme, host=host, port=port, target=target)
    return httpcore2.Request(method, address, headers=list(merged.values()), content=body)


def _with_secret_query(query: str, secrets: Mapping[str, str]) -> str:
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


def _body_text(response: Response) -> str | None:
    """Returns the body as text, or None if it is binary."""
    content_type = response.headers.get("content-type", "")
    charset = None
    if "charset" in content_type.lower():
        header = Message()
        header["content-type"] = content_type
        charset = header.get_content_charset()
    try:
        return response.body.decode(charset or "utf-8").removeprefix("\ufeff")
    except (UnicodeError, LookupError):
        return response.body.decode(errors="replace") if re.search("text/|json|xml", content_type) else None


def _decode_body(connection: OpenConnection, response: Response, deadline: Deadline) -> Any:
    """Returns the body as JSON if it is that, as base64 if it is binary, and otherwise as text."""
    text = _body_text(response)
    if text is None:
        body = response.body
        for form in connection.scrubber.forms:  # Once in base64, a secret would not be recognised.
            body = body.replace(form.encode(), b"[masked]")
        return base64.b64encode(body).decode()
    if not text.strip():
        return None
    # Many services label their JSON as text; but the text `42` is not a number.
    labelled_json = "json" in response.headers.get("content-type", "")
    opens_like_json = text.lstrip()[0] in "{["
    if labelled_json or opens_like_json:
        try:
            return json_replies.parse(text, deadline)
        except json.JSONDecodeError as error:
            if labelled_json and opens_like_json and response.status < 300:
                raise Failure(
                    "upstream_error",
                    f"The upstream's JSON is malformed or cut off: {error.msg}.",
                    started=True,
                ) from None
        except (RecursionError, ValueError):
            message = "The upstream's JSON is nested too deeply, or holds too long a number."
            raise Failure("upstream_error", message, started=True) from None
    return text


def _body_excerpt(connection: OpenConnection, response: Response, deadline: Deadline) -> str:
    """Returns the start of the body for an error message.

    Secrets are masked before it is cut, or half of one could survive.
    """
    try:
        body = connection.scrubbed(_decode_body(connection, response, deadline), deadline)
    except (Failure, TimeoutError):  # The status is known, and says enough by itself.
        return ""
    if body is None or _body_text(response) is None:
        return ""
    if not isinstance(body, str):
        body = json.dumps(body, ensure_ascii=False)
    elif "html" in response.headers.get("content-type", ""):
        body = re.sub(r"<[^<>]*>", " ", body[:20_000])
    return printable(" ".join(body[:20_000].split()), _EXCERPT_CHARACTERS)


def _retry_after(response: Response) -> int | None:
    """Returns the Retry-After header in seconds, at most a day."""
    value = response.headers.get("retry-after", "").strip()
    try:
        seconds = int(value) if value.isdigit() else parsedate_to_datetime(value).timestamp() - time.time()
    except (ValueError, OverflowError):
        return None
    return min(max(0, math.ceil(seconds)), 86400)


def _status_failure(
    connection: OpenConnection, response: Response, safe: bool, deadline: Deadline
) -> Failure:
    """Turns a reply that is no success into a failure. `safe` says that the method changes nothing."""
    status = response.status
    excerpt = _body_excerpt(connection, response, deadline)
    message = f"The upstream answered HTTP {status}" + (f": {excerpt}" if excerpt else ".")
    code = "upstream_error"
    fault = "upstream"
    retry = status in (408, 425, 429)
    if status in (404, 410):
        code = "not_found"
        fault = "caller"
    elif status == 503:
        code = "unavailable"
        retry = True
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
        retry_after=_retry_after(response),
        started=True,
        delivery=Delivery.SERVER_ERROR if status in (500, 502, 504) else None,
    )
