"""Which request follows a redirect."""

import pytest

from tests.upstream import reply


def call(api, upstream, method, status):
    upstream.answers(reply(status, Location="/orders/?token=abc"), reply(body=[]))
    spec = {"connection": api.connection("http", upstream.url), "method": method, "path": "/orders"}
    return api.call(api.define("http", spec)["name"], {"sku": "A"})


@pytest.mark.parametrize(("status", "in_doubt"), [(301, False), (302, True)])
def test_a_post_is_never_turned_into_a_get(api, upstream, status, in_doubt):
    failed = call(api, upstream, "POST", status)
    assert failed.refusal == (424, "upstream_error")
    assert "pointing to /orders/. " in failed.error["message"]
    assert ("may have happened" in failed.error["message"]) == in_doubt
    assert len(upstream.requests) == 1


@pytest.mark.parametrize(("method", "status"), [("POST", 307), ("POST", 308), ("PUT", 301), ("PATCH", 302)])
def test_the_request_is_repeated_whole(api, upstream, method, status):
    call(api, upstream, method, status).expect(200)
    assert upstream.requests[1].method == method
    assert upstream.requests[1].body == '{"sku":"A"}'


def test_a_303_is_fetched_without_the_body(api, upstream):
    call(api, upstream, "POST", 303).expect(200)
    assert upstream.requests[1].method == "GET"
    assert "Content-Type" not in upstream.requests[1].headers
