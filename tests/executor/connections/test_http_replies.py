"""How the body and the status of an upstream's reply are read."""

import base64
import json
import time
from email.utils import formatdate

import pytest
from hypothesis import given
from hypothesis import strategies as st

from executor.connections import http_replies
from executor.connections.http_transport import Response
from executor.connections.kinds.http import HttpConnectionKind
from executor.core.deadline import Deadline
from executor.core.errors import Delivery, Failure
from tests.upstream import reply

CONNECTION = HttpConnectionKind().open("shop", {"url": "http://127.0.0.1"})
LATIN = "größe".encode("latin-1")
SPREADSHEET = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"


def decoded(body, content_type, charset=None):
    response = Response(200, {"content-type": content_type}, body)
    return http_replies.decode_body(CONNECTION, response, Deadline(60), charset)


def failure_for(status, headers=None, body=b"", safe=True):
    response = Response(status, headers or {}, body)
    return http_replies.status_failure(CONNECTION, response, Deadline(60), None, safe=safe)


@pytest.mark.parametrize(
    ("body", "content_type", "charset"),
    [
        (LATIN, "text/plain", "latin-1"),
        (LATIN, 'Text/Plain; Charset="ISO-8859-1"', None),
        (LATIN, "text/plain; charset=utf-8", "latin-1"),
        (LATIN, "text/plain; charset=koi8-r", "latin-1"),
        (LATIN, "application/octet-stream", "latin-1"),
        ("größe".encode(), "text/plain; charset=utf-8", "latin-1"),
        ("größe".encode(), "text/plain; charset=iso-8859-1", "utf-8"),
        ("größe".encode(), "text/plain; charset=us-ascii", None),
        ("größe".encode(), "text/plain; charset=utf8mb4", None),
        ("größe".encode(), "text/plain; charset=unicode_escape", None),
        ("größe".encode("utf-8-sig"), "text/csv; charset=iso-8859-1", None),
        ("größe".encode("utf-16"), "text/csv", None),
        ('"größe"'.encode("utf-32"), "Application/JSON", None),
    ],
)
def test_text_is_read_in_the_charset_that_is_named(body, content_type, charset):
    assert decoded(body, content_type, charset) == "größe"


def test_latin_1_is_read_as_browsers_read_it():
    assert decoded(b"5 \x80", "text/plain; charset=iso-8859-1") == "5 €"


@pytest.mark.parametrize(
    "content_type",
    ["text/plain", "text/csv; charset=utf-8", "application/json", "image/svg+xml", "text/html; charset=what"],
)
def test_text_that_cannot_be_read_is_an_error(content_type):
    with pytest.raises(Failure, match="Set the HTTP tool's charset"):
        decoded(LATIN, content_type)


@pytest.mark.parametrize("content_type", [SPREADSHEET, "application/pdf;charset=ISO-8859-1", "image/png", ""])
def test_binary_data_is_never_read_as_text(content_type):
    assert base64.b64decode(decoded(b"PK\x03\x04\xff", content_type)) == b"PK\x03\x04\xff"


def test_an_error_is_quoted_even_if_its_charset_is_unknown():
    assert "400: gr" in failure_for(400, {"content-type": "text/plain"}, LATIN).message


@pytest.mark.parametrize(
    ("body", "content_type", "values"),
    [
        (b'{"a":1}\n{"a":2}\n', "application/x-ndjson", [{"a": 1}, {"a": 2}]),
        (b'{"a":1}', "application/ndjson; charset=utf-8", [{"a": 1}]),
        (b"", "application/x-ndjson", []),
        (b'1\r\n\r\n"a"\r\nnull', "application/jsonl", [1, "a", None]),
        (b"[1]\n[NaN]", "application/x-jsonlines", [[1], ["NaN"]]),
        (b'\x1e{\n"a": 1\n}\n\x1e2\n', "application/geo+json-seq", [{"a": 1}, 2]),
        (b"{}\n{}", "application/stream+json", [{}, {}]),
    ],
)
def test_a_sequence_of_json_values_is_a_list(body, content_type, values):
    assert decoded(body, content_type) == values


@pytest.mark.parametrize("body", [b'{"a":1}\n{"a":', b"1\noops", b"2024-01"])
def test_a_broken_sequence_is_an_error(body):
    with pytest.raises(Failure, match="malformed or cut off"):
        decoded(body, "application/x-ndjson")


@given(st.lists(st.text() | st.text("\u2028\x85\x1e\n") | st.integers() | st.lists(st.booleans())))
def test_any_json_lines_are_read_back(values):
    lines = "".join(json.dumps(value, ensure_ascii=False) + "\n" for value in values)
    assert decoded(lines.encode(), "application/jsonl") == values


@pytest.mark.parametrize("status", [403, 409, 413, 423])
def test_a_refusal_with_retry_after_may_be_retried(status):
    failure = failure_for(status, {"retry-after": "7"})
    assert failure.retry
    assert failure.retry_after == 7
    assert failure.fault == "upstream"
    assert "credentials" not in failure.message


@pytest.mark.parametrize(
    ("status", "value"), [(400, "7"), (401, "7"), (404, "7"), (403, "soon"), (403, "-1")]
)
def test_retry_after_does_not_make_every_refusal_temporary(status, value):
    assert not failure_for(status, {"retry-after": value}).retry


@pytest.mark.parametrize(
    ("value", "seconds"), [("0", 0), ("1.5", 2), ("9" * 5000, 86400), (formatdate(0), 0)]
)
def test_retry_after_in_seconds(value, seconds):
    assert failure_for(429, {"retry-after": value}).retry_after == seconds


@pytest.mark.parametrize(
    "date", ["Sun, 06 Nov 1994 08:49:37 GMT", "Sunday, 06-Nov-94 08:49:37 GMT", "Sun Nov  6 08:49:37 1994"]
)
def test_retry_after_as_a_date_is_in_utc(date, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "EST5")
        patch.setattr(time, "time", lambda: 784111777 - 30)
        time.tzset()
        seconds = failure_for(429, {"retry-after": date}).retry_after
    time.tzset()
    assert seconds == 30


@pytest.mark.parametrize(
    ("remaining", "reset", "seconds"), [("0", "1800000030", 30), ("0", "30", 30), ("1", "30", None)]
)
def test_a_used_up_rate_limit_says_when_it_resets(remaining, reset, seconds, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 1_800_000_000)
    assert (
        failure_for(403, {"x-ratelimit-remaining": remaining, "x-ratelimit-reset": reset}).retry_after
        == seconds
    )


def test_a_probe_that_is_asked_to_wait_does_not_blame_the_credentials(api, upstream):
    upstream.answers(reply(403, Retry_After=7))
    assert "again in 7 s" in api.post(f"connections/{api.connection('http', upstream.url)}/test")["message"]


@pytest.mark.parametrize("status", [500, 507, 524])
def test_any_server_error_leaves_a_write_in_doubt(status):
    failure = failure_for(status, {"retry-after": "1"}, safe=False)
    assert not failure.retry
    assert failure.delivery is Delivery.SERVER_ERROR
