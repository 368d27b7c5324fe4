"""A connection stays usable after a reply, or the reply says that it does not."""

import contextlib
import http.client

import pytest

BODY = b'{"arguments": {"a": 1, "b": 2}}'
INVOKE = "/api/v1/tools/add/invoke"


@pytest.fixture
def connection(default_server):
    with contextlib.closing(
        http.client.HTTPConnection("127.0.0.1", default_server.port, timeout=30)
    ) as opened:
        yield opened


@pytest.mark.parametrize(
    ("path", "status"), [(INVOKE, 401), ("/mcp", 401), ("/api/v1/nothing", 404), ("/healthz", 405)]
)
def test_a_reply_that_does_not_wait_for_the_body_ends_the_connection(connection, path, status):
    connection.request("POST", path, headers={"Authorization": "Bearer wrong", "Content-Length": len(BODY)})
    reply = connection.getresponse()
    assert (reply.status, reply.headers["Connection"]) == (status, "close")


def test_no_request_is_lost_after_a_refusal(connection, api):
    """http.client sends the body apart from the headers, and opens a new connection only when told to."""
    for _ in range(20):
        for path, key, status in [("/healthz", "", 405), (INVOKE, api.key, 200)]:
            connection.request("POST", path, BODY, {"Authorization": f"Bearer {key}"})
            reply = connection.getresponse()
            reply.read()
            assert (reply.status, reply.will_close) == (status, status != 200)


@pytest.mark.parametrize("chunked", [False, True], ids=["with a length", "chunked"])
def test_any_other_reply_keeps_it(connection, api, chunked):
    for method, path, body, status in [
        ("POST", INVOKE, BODY, 200),
        ("POST", INVOKE, b"{}", 422),
        ("POST", "/api/v1/batch", b"{", 400),
        ("GET", "/api/v1/nothing", None, 404),
    ]:
        sent = [body] if chunked and body else body
        connection.request(method, path, sent, {"Authorization": f"Bearer {api.key}"})
        reply = connection.getresponse()
        reply.read()
        assert (reply.status, reply.will_close) == (status, False)
