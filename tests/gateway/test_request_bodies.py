"""Bodies that break off or go unread, and what becomes of their connections."""

import contextlib
import http.client
import json
import socket

import pytest

from tests.browsing import PageClient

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
    assert reply.status == status
    assert reply.headers["Connection"] == "close"


def test_no_request_is_lost_after_a_refusal(connection, api):
    """http.client sends the body apart from the headers, and opens a new connection only when told to."""
    for _ in range(20):
        for path, key, status in [("/healthz", "", 405), (INVOKE, api.key, 200)]:
            connection.request("POST", path, BODY, {"Authorization": f"Bearer {key}"})
            reply = connection.getresponse()
            reply.read()
            assert reply.status == status
            assert reply.will_close == (status != 200)


@pytest.mark.parametrize("chunked", [False, True], ids=["with a length", "chunked"])
def test_a_reply_to_a_fully_read_request_keeps_the_connection_open(connection, api, chunked):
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
        assert reply.status == status
        assert reply.will_close is False


def break_off(connection, method, path, headers, sent):
    connection.putrequest(method, path)
    for name, value in headers.items():
        connection.putheader(name, value)
    connection.endheaders(sent)
    connection.sock.shutdown(socket.SHUT_WR)
    return connection.getresponse()


@pytest.mark.parametrize(
    ("framing", "sent"),
    [
        ({"Content-Length": 30}, b""),
        ({"Content-Length": 30}, b"{}"),
        ({"Transfer-Encoding": "chunked"}, b""),
        ({"Transfer-Encoding": "chunked"}, b"1\r\n \r\n"),
    ],
)
def test_a_call_whose_body_breaks_off_does_not_run_on_defaults(connection, api, framing, sent):
    name = api.tool("def f(scope: str = 'everything'): return scope")
    headers = {"Authorization": f"Bearer {api.key}", **framing}
    reply = break_off(connection, "POST", f"/api/v1/tools/{name}/invoke", headers, sent)
    assert reply.status == 400
    assert reply.will_close is True
    assert "ended before it was complete" in json.load(reply)["error"]["message"]
    assert [call["outcome"] for call in api.rows("calls", tool=name)] == ["bad_json"]


def test_a_document_or_form_that_breaks_off_changes_nothing(default_server, connection, api):
    role = api.role("approve", "read_audit")
    before = api.get(f"roles/{role}").body
    headers = {"Authorization": f"Bearer {api.key}", "Content-Length": 60}
    assert break_off(connection, "PUT", f"/api/v1/roles/{role}", headers, b"").status == 400
    with contextlib.closing(PageClient(default_server, "admin")) as person:
        headers = {
            "Cookie": "; ".join(f"{name}={value}" for name, value in person.cookies.items()),
            "X-CSRFToken": person.cookies["toolcrib_csrf"],
            "Content-Type": "application/x-www-form-urlencoded",
            "Content-Length": 60,
        }
    assert break_off(connection, "POST", f"/roles/{role}", headers, b"permissions=approve").status == 400
    assert api.get(f"roles/{role}").body == before


def test_zeros_before_a_length_do_not_count(connection, api):
    headers = {"Authorization": f"Bearer {api.key}", "Content-Length": str(len(BODY)).zfill(5000)}
    connection.request("POST", INVOKE, BODY, headers)
    assert json.load(connection.getresponse())["result"] == 3
