"""What the reply to an HTTP request means: a value, or a failure."""

import base64
import json
import math
import re
import time
from collections.abc import Iterable
from datetime import UTC
from email.utils import parsedate_to_datetime
from typing import Any

from executor.connections import charsets, json_replies
from executor.connections.http_transport import Response
from executor.connections.open_connection import OpenConnection
from executor.core.deadline import Deadline
from executor.core.errors import Delivery, Failure, printable

_EXCERPT_CHARACTERS = 500
_EARLIEST_UNIX_TIME = 10**9  # A larger number is a moment, since nobody asks for a wait of 31 years.
_TEXT_TYPE = re.compile(r"text/.*|.*json.*|.*[/+-](xml|yaml|csv|javascript|x-www-form-urlencoded)")
# Some servers add a charset to every type, even to these.
_BINARY_TYPE = re.compile(r"(image|audio|video|font)/.*|.*(pdf|zip|protobuf|officedocument.*|ms-excel)")
_JSON_SEQUENCE_TYPE = re.compile(r".*[/+-](ndjson|jsonl|json-?lines|json-seq|stream\+json)")


def _media_type(response: Response) -> str:
    return response.headers.get("content-type", "").partition(";")[0].strip().lower()


def _body_text(response: Response, charset: str | None) -> str | None:
    """Returns the body as text, or None if it is binary. Text that cannot be read is a failure."""
    media_type = _media_type(response)
    declared = charsets.declared_in(response.headers.get("content-type", ""))
    is_text = _TEXT_TYPE.fullmatch(media_type)
    if not is_text and _BINARY_TYPE.fullmatch(media_type):
        charset = declared = None
    text = charsets.decode(response.body, charset, declared)
    if text is not None or not (is_text or charset):
        return text
    if response.status >= 300:  # It is only quoted in an error.
        return response.body.decode(errors="replace")
    message = (
        f"The upstream's reply is not valid {printable(charset or declared or 'UTF-8', 40)}. "
        "Set the HTTP tool's charset to the one that the upstream uses, such as windows-1252."
    )
    raise Failure("upstream_error", message, fault="tool", started=True)


def decode_body(
    connection: OpenConnection, response: Response, deadline: Deadline, charset: str | None = None
) -> Any:
    """Returns the body as JSON if it is that, as base64 if it is binary, and otherwise as text."""
    text = _body_text(response, charset)
    if text is None:  # Once in base64, a secret would not be recognised.
        return base64.b64encode(connection.scrubbed_bytes(response.body, deadline)).decode()
    media_type = _media_type(response)
    is_sequence = _JSON_SEQUENCE_TYPE.fullmatch(media_type) is not None
    if not text.strip():
        return [] if is_sequence and response.status != 204 else None
    # Many services label their JSON as text; but the text `42` is not a number.
    labelled_json = "json" in media_type
    opens_like_json = is_sequence or text.lstrip()[0] in "{["
    if labelled_json or opens_like_json:
        try:
            return (json_replies.parse_sequence if is_sequence else json_replies.parse)(text, deadline)
        except json.JSONDecodeError as error:
            if labelled_json and opens_like_json and response.status < 300:
                message = f"The upstream's JSON is malformed or cut off: {error.msg}."
                raise Failure("upstream_error", message, started=True) from None
        except (RecursionError, ValueError):
            message = "The upstream's JSON is nested too deeply, or holds too long a number."
            raise Failure("upstream_error", message, started=True) from None
    return text


def chosen_headers(response: Response, names: Iterable[str]) -> dict[str, str]:
    """Returns those of these headers that the reply has, under the names as they are given."""
    return {
        name: charsets.decode(value.encode("latin-1")) or value
        for name in names
        if (value := response.headers.get(name.lower())) is not None
    }


def excerpt(body: Any) -> str:
    """Returns the start of a body for an error message. Mask it first, or half of a secret could survive."""
    text = body if isinstance(body, str) else json.dumps(body, ensure_ascii=False)
    return printable(" ".join(text[:20_000].split()), _EXCERPT_CHARACTERS)


def _error_excerpt(
    connection: OpenConnection, response: Response, deadline: Deadline, charset: str | None
) -> str:
    try:
        body = connection.scrubbed(decode_body(connection, response, deadline, charset), deadline)
    except (Failure, TimeoutError):  # The status is known, and says enough by itself.
        return ""
    if body is None or _body_text(response, charset) is None:
        return ""
    if isinstance(body, str) and "html" in _media_type(response):
        body = re.sub(r"<[^<>]*>", " ", body[:20_000])
    return excerpt(body)


def retry_after(response: Response) -> int | None:
    """Returns how many seconds the upstream asks us to wait, at most a day."""
    value = response.headers.get("retry-after", "").strip()
    # GitHub and others answer 403 when a rate limit is used up, and give only the time at which it resets.
    if not value and response.status in (403, 429) and response.headers.get("x-ratelimit-remaining") == "0":
        value = response.headers.get("x-ratelimit-reset", "")
    try:
        if re.fullmatch(r"[0-9]+(\.[0-9]+)?", value):
            seconds = float(value)
            if seconds > _EARLIEST_UNIX_TIME:
                seconds -= time.time()
        else:
            moment = parsedate_to_datetime(value)  # One of HTTP's three forms of a date names no zone.
            seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() - time.time()
    except (ValueError, OverflowError):
        return None
    return math.ceil(min(max(0, seconds), 86400))


def status_failure(
    connection: OpenConnection, response: Response, deadline: Deadline, charset: str | None, *, safe: bool
) -> Failure:
    """Turns a reply that is no success into a failure. `safe` says that the method changes nothing."""
    status = response.status
    quoted = _error_excerpt(connection, response, deadline, charset)
    message = f"The upstream answered HTTP {status}" + (f": {quoted}" if quoted else ".")
    code = "upstream_error"
    fault = "upstream"
    retry = False
    delivery = None
    wait = retry_after(response)
    if status in (404, 410):
        code = "not_found"
        fault = "caller"
    elif status == 503:
        code = "unavailable"
        retry = True
    elif status in (408, 425, 429) or (402 <= status < 500 and wait is not None):
        retry = True
    elif status in (401, 403, 407):
        message += f" The credentials of the connection {connection.name} may be wrong or too weak."
    elif 400 <= status < 500:
        fault = "caller"
    elif status >= 500 and status not in (501, 505, 511):  # These three say that nothing was tried.
        retry = safe
        delivery = Delivery.SERVER_ERROR
    return Failure(
        code,
        message,
        details=[{"path": "", "message": message, "status": status}],
        retry=retry,
        fault=fault,
        retry_after=wait,
        started=True,
        delivery=delivery,
    )
