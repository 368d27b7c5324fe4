"""The fields of an HTTP tool that say how to read a reply: charset, reply_headers and error_when."""

import pytest

from executor.kinds.http_requests import HttpSpec
from executor.kinds.http_results import reported_error
from tests.upstream import reply

NOT_OK = {"path": "ok", "equals": False}
REFUSAL = {"ok": False, "error": "no_such_channel"}


@pytest.fixture
def define(api, upstream):
    connection = api.connection("http", upstream.url, secret_query={"key": "s3cr3t-key"})
    return lambda spec, **fields: api.define("http", {"connection": connection, "path": "/"} | spec, **fields)


def test_text_without_a_charset_needs_the_tools(api, define, upstream):
    upstream.answers(reply(body="größe".encode("latin-1"), Content_Type="text/plain"))
    assert "tool's charset" in api.call(define({})["name"]).error["message"]
    assert api.call(define({"charset": "latin-1"})["name"]).result == "größe"


def test_json_lines_can_be_filtered(api, define, upstream):
    upstream.answers(reply(body=b'{"a":1,"b":1}\n{"a":2}\n', Content_Type="application/x-ndjson"))
    assert api.call(define({"fields": ["a"]})["name"]).result == [{"a": 1}, {"a": 2}]


def test_reply_headers_come_beside_the_picked_body(api, define, upstream):
    links = ['</?page=2&key=s3cr3t-key>; rel="next"', '</?page=9>; rel="last"']
    name_in_utf_8 = "größe".encode().decode("latin-1")
    upstream.answers(reply(body={"items": [{"a": 1, "b": 2}]}, link=links, X_Name=name_in_utf_8, X_Other=1))
    spec = {"reply_headers": ["Link", "x-name", "ETag"], "pick": "items", "fields": ["a"]}
    assert api.call(define(spec)["name"]).result == {
        "body": [{"a": 1}],
        "headers": {"Link": '</?page=2&key=[masked]>; rel="next", </?page=9>; rel="last"', "x-name": "größe"},
    }


def test_a_reply_without_a_body_still_has_headers(api, define, upstream):
    upstream.answers(reply(201, Location="/orders/7"))
    name = define({"method": "POST", "reply_headers": ["Location"]})["name"]
    assert api.call(name).result == {"body": None, "headers": {"Location": "/orders/7"}}


def test_an_error_in_a_200_is_a_failure_and_is_not_cached(api, define, upstream):
    upstream.answers(reply(body=REFUSAL | {"key": "s3cr3t-key"}), reply(body={"ok": True, "id": 7}))
    name = define({"error_when": NOT_OK, "pick": "id"}, cache={"ttl_seconds": 60})["name"]
    failed = api.call(name)
    assert failed.refusal == (424, "upstream_error")
    assert "no_such_channel" in failed.error["message"]
    assert "s3cr3t" not in failed.text
    assert api.call(name).result == 7


def test_a_write_that_reports_an_error_was_refused_unless_it_was_accepted_before(api, define, upstream):
    name = define({"method": "POST", "error_when": NOT_OK, "reply_headers": ["Link"]})["name"]
    upstream.answers(reply(body=REFUSAL), reply(303, Location="/result"), reply(body=REFUSAL))
    assert "may have happened" not in api.call(name).error["message"]
    assert "may have happened" in api.call(name).error["message"]


@pytest.mark.parametrize(
    ("condition", "body", "is_error"),
    [
        (NOT_OK, {"ok": 0}, False),
        (NOT_OK, {}, False),
        (NOT_OK, "text", False),
        ({"path": "a.0.code", "equals": 1}, {"a": [{"code": 1.0}]}, True),
        ({"path": "data", "equals": None}, {"data": None}, True),
        ({"path": "data", "equals": None}, {}, False),
        ({"path": "code", "not_equals": 0}, {"code": 0}, False),
        ({"path": "code", "not_equals": 0}, {"code": False}, True),
        ({"path": "code", "not_equals": 0}, None, True),
        ({"path": "errors"}, {"errors": [{"message": "No."}]}, True),
        ({"path": "errors"}, {"errors": []}, False),
        ({"path": "errors"}, {"data": 1}, False),
    ],
)
def test_error_conditions(condition, body, is_error):
    assert (reported_error(HttpSpec("c", "/", error_when=condition), body) is not None) == is_error


def test_a_403_with_retry_after_is_retried(api, define, upstream):
    upstream.answers(reply(403, Retry_After=0), reply(body=1))
    assert api.call(define({}, retries=1)["name"]).result == 1


@pytest.mark.parametrize(
    "spec",
    [
        {"charset": "klingon"},
        {"charset": "base64"},
        {"reply_headers": ["Link: next"]},
        {"reply_headers": ["Set-Cookie"]},
        {"error_when": NOT_OK | {"not_equals": True}},
    ],
)
def test_a_field_that_cannot_work_is_refused_when_saved(define, spec):
    assert define(spec).paths == [f"spec.{field}" for field in spec]
