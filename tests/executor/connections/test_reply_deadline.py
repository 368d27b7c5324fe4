"""A call's deadline covers the work on an upstream's reply, and not only the wait for it."""

import pytest

from executor.connections import http, http_replies
from executor.core.deadline import Deadline
from executor.kinds import http_results
from tests.upstream import reply

ITEMS = {"items": [{"id": number, "note": "text"} for number in range(50)]}


def expire_after(monkeypatch, module, name):
    """Makes every call's time run out at the moment when this function returns."""
    original = getattr(module, name)
    deadlines = []

    def new_deadline(*arguments):
        deadlines.append(Deadline(*arguments))
        return deadlines[-1]

    def expiring(*arguments):
        value = original(*arguments)
        for deadline in deadlines:
            deadline.expires_at = 0
        return value

    monkeypatch.setattr("executor.pipeline.stages.Deadline", new_deadline)
    monkeypatch.setattr(module, name, expiring)


def http_tool(api, upstream, spec=None, **connection_fields):
    connection = api.connection("http", upstream.url, **connection_fields)
    return api.define("http", {"connection": connection, "path": "/", **(spec or {})}).expect(201)["name"]


def test_the_deadline_covers_decoding(api, upstream, monkeypatch):
    upstream.answers(reply(body=ITEMS))
    name = http_tool(api, upstream)
    expire_after(monkeypatch, http, "fetch")
    assert api.call(name).refusal == (424, "timeout")


def test_the_deadline_covers_masking(api, upstream, monkeypatch):
    upstream.answers(reply(body=ITEMS))
    name = http_tool(api, upstream, secret_headers={"X-Key": "a-long-secret"})
    expire_after(monkeypatch, http_replies, "decode_body")
    assert api.call(name).refusal == (424, "timeout")


def test_the_deadline_covers_filtering(api, upstream, monkeypatch):
    upstream.answers(reply(body=ITEMS))
    name = http_tool(api, upstream, {"pick": "items", "fields": ["id"]})
    expire_after(monkeypatch, http_results, "pick")
    assert api.call(name).refusal == (424, "timeout")


def test_an_error_keeps_its_status_if_there_is_no_time_to_quote_its_body(api, upstream, monkeypatch):
    upstream.answers(reply(404, ITEMS))
    name = http_tool(api, upstream)
    expire_after(monkeypatch, http, "fetch")
    assert api.call(name).error["message"] == "The upstream answered HTTP 404."


def test_numbers_that_json_cannot_carry_become_strings(api, upstream):
    upstream.answers(reply(body=b"[NaN, -Infinity, 1e999, 1.5, 2]"))
    assert api.call(http_tool(api, upstream)).result == ["NaN", "-Infinity", "Infinity", 1.5, 2]


@pytest.mark.parametrize(("depth", "status"), [(64, 200), (65, 424)])
def test_a_reply_may_be_nested_as_deeply_as_any_json(api, upstream, depth, status):
    upstream.answers(reply(body=b"[" * depth + b"]" * depth))
    assert api.call(http_tool(api, upstream)).status == status
