"""MCP servers over HTTP that are down, refuse, or send rubbish, and the rules on their addresses."""

import gzip
import json
import socket

import pytest

from executor.core.config import config
from tests.client import in_parallel, unique
from tests.mcp_servers import SdkServer, connect, text, tool_on
from tests.proxy import Authority, Proxy
from tests.servers import free_port
from tests.upstream import trickle

JSON = {"content-type": "application/json"}
EVENTS = {"content-type": "text/event-stream"}
SERVER_INFO = {"name": "closing", "version": "1"}


def warm(api, server, **fields):
    """Publishes `add`, and opens its session."""
    name = tool_on(api, connect(api, server.url), "add", **fields)
    api.call(name).expect(200)
    return name


def probe(api, connection):
    return api.post(f"connections/{connection}/test").expect(200).body


def test_a_write_to_a_server_that_is_down_was_never_sent(api):
    connection = connect(api, f"http://127.0.0.1:{free_port()}/mcp")
    error = api.call(tool_on(api, connection, "add")).error
    assert error["code"] == "unavailable"
    assert error["retry"]
    assert "127.0.0.1" not in error["message"]
    assert "refused" in probe(api, connection)["message"]


def answer_and_close(handler, request):
    """A server that closes its socket with each reply, though no header says so."""
    message = json.loads(request.data or "{}")
    results = {
        "initialize": {"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": SERVER_INFO},
        "tools/call": text("done"),
    }
    status, body = 400 if "id" in message else 202, ""
    if result := results.get(message.get("method")):
        status, body = 200, json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result})
    head = f"HTTP/1.1 {status} -\r\nContent-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
    # The flag holds the reply back, so that it arrives together with the close.
    handler.connection.send((head + body).encode(), socket.MSG_MORE)
    handler.connection.shutdown(socket.SHUT_WR)
    handler.close_connection = True


@pytest.mark.skipif(not hasattr(socket, "MSG_MORE"), reason="It needs Linux.")
def test_a_busy_session_sends_no_write_on_a_socket_that_is_already_closed(api, upstream):
    upstream.answers(answer_and_close)
    write = tool_on(api, connect(api, upstream.url), "add", effect="write")
    statuses = in_parallel(8, lambda _: [api.call(write).status for _ in range(10)])
    assert statuses == [[200] * 10] * 8


def test_a_server_that_never_answers_holds_up_no_other(api, upstream, modern):
    upstream.answers(trickle)
    stuck = tool_on(api, connect(api, upstream.url), "add", timeout_seconds=0.3)
    assert api.call(stuck).refusal == (424, "unavailable")
    assert api.call(warm(api, modern), {"a": 1}).result == "1"


@pytest.mark.parametrize(
    "rubbish",
    [
        (200, JSON, b'{"jsonrpc": "2.0", "id": '),
        (200, JSON, b"[]"),
        (200, {"content-type": "text/html"}, b"<h1>Sign in</h1>"),
        (202, {}, b""),
        (200, EVENTS, b"data: \xff nonsense\n\n"),
        (200, EVENTS, b": nothing\n\n"),
        (200, JSON | {"content-encoding": "gzip"}, b"not gzip"),
    ],
)
def test_after_rubbish_a_write_has_an_unknown_outcome_and_the_next_call_works(api, modern, rubbish):
    name = warm(api, modern, retries=2)
    before = len(modern.requests)
    modern.refuse = lambda request: rubbish
    assert api.call(name).refusal == (424, "outcome_unknown")
    assert len(modern.requests) == before + 1
    modern.refuse = lambda request: None
    assert api.call(name, {"a": 1}).result == "1"


@pytest.mark.parametrize(
    ("result", "cause"),
    [
        ({"content": "text"}, "content: Input should be a valid list"),
        ({"content": [{"type": "image", "data": "%%%", "mimeType": "image/png"}]}, "not valid base64"),
        ({"content": [], "structuredContent": {"n": float("nan")}}, "NaN"),
    ],
)
def test_a_malformed_result_names_its_fault(api, modern, result, cause):
    name = warm(api, modern, effect="read")
    reply = {"jsonrpc": "2.0", "id": 1, "result": result | {"resultType": "complete"}}
    modern.refuse = lambda request: (200, EVENTS, f"data: {json.dumps(reply)}\n\n".encode())
    assert cause in api.call(name).error["message"]


@pytest.mark.parametrize(
    ("status", "code", "words"),
    [
        (401, "upstream_error", "credentials"),
        (404, "upstream_error", "no MCP server"),
        (503, "unavailable", "503"),
    ],
)
def test_a_refusal_is_explained(api, modern, status, code, words):
    modern.refuse = lambda request: (status, {}, b"")
    error = api.call(tool_on(api, connect(api, modern.url), "add")).error
    assert error["code"] == code
    assert words in error["message"]


def test_the_wait_that_a_server_asks_for_is_passed_on(api, remote):
    name = warm(api, remote)
    remote.refuse = lambda request: (429, {"retry-after": "7"}, b"")
    assert api.call(name).headers["Retry-After"] == "7"


@pytest.mark.parametrize("status", [400, 404])
def test_a_write_is_sent_to_a_new_session_if_the_server_has_forgotten_ours(api, status):
    with SdkServer(legacy=True) as server:
        server.add("add")
        name = warm(api, server)
        forgotten = server.requests[-1].headers["mcp-session-id"]
        server.refuse = lambda request: (
            request.headers.get("mcp-session-id") == forgotten and (status, {}, b"")
        )
        assert api.call(name, {"a": 1}).result == "1"
        assert len(server.calls) == 2


@pytest.mark.parametrize(
    ("status", "said", "times_sent"),
    [(400, "The card was declined", 1), (404, "No such order", 1), (400, "No valid session ID provided", 2)],
)
def test_a_write_that_the_server_answered_is_not_taken_for_a_lost_session(api, status, said, times_sent):
    with SdkServer(legacy=True) as server:
        server.add("add")
        name = warm(api, server)
        kept, calls_before = server.requests[-1].headers["mcp-session-id"], len(server.calls)
        error = json.dumps({"jsonrpc": "2.0", "id": 4, "error": {"code": -32000, "message": said}}).encode()
        server.refuse = lambda request: (
            request.headers.get("mcp-session-id") == kept and (status, JSON, error)
        )
        assert api.call(name).body["ok"] == (times_sent == 2)
        assert 1 + len(server.calls) - calls_before == times_sent


def test_a_reply_over_the_limit_is_refused(api, remote, monkeypatch):
    monkeypatch.setitem(vars(config), "max_upstream_bytes", 10_000)
    remote.add("large", lambda context, arguments: text("x" * 20_000))
    connection = connect(api, remote.url)
    assert api.call(tool_on(api, connection, "large", effect="read")).refusal == (424, "resource_limit")
    assert api.call(tool_on(api, connection, "add")).result == "0"


def test_the_limit_holds_for_a_compressed_reply(api, modern, monkeypatch):
    name = warm(api, modern, effect="read")
    monkeypatch.setitem(vars(config), "max_upstream_bytes", 10_000)
    modern.refuse = lambda request: (
        200,
        JSON | {"content-encoding": "gzip"},
        gzip.compress(b" " * 1_000_000),
    )
    assert api.call(name).refusal == (424, "resource_limit")


def test_a_private_address_needs_allow_private(api, modern):
    name = tool_on(api, connect(api, modern.url, allow_private=False), "add")
    assert "Set allow_private" in api.call(name).error["message"]
    assert modern.requests == []


def test_a_redirect_to_another_origin_is_not_followed(api, modern, upstream):
    modern.refuse = lambda request: (307, {"location": upstream.url}, b"")
    name = tool_on(api, connect(api, modern.url, secret_headers={"X-Key": "s3cr3t-key"}), "add")
    assert "redirect" in api.call(name).error["message"]
    assert upstream.requests == []


def test_a_proxy_and_a_private_authority_apply(api, modern, tmp_path):
    authority = Authority(tmp_path)
    authority.server_context()
    files = {"ssl_certfile": tmp_path / "server.pem", "ssl_keyfile": tmp_path / "server.key"}
    with SdkServer(**files) as secure, Proxy("ada:hunter2") as proxy:
        through = {"proxy": proxy.url.replace("//", "//ada:hunter2@")}
        assert "Set its ca_certificate" in probe(api, connect(api, secure.url))["message"]
        assert probe(api, connect(api, secure.url, ca_certificate=authority.certificate, **through))["ok"]
        assert proxy.requests[0].method == "CONNECT"
        assert probe(api, connect(api, modern.url, **through))["ok"]
        assert proxy.requests[-1].target == modern.url
        assert (
            "its proxy answered HTTP 407" in probe(api, connect(api, modern.url, proxy=proxy.url))["message"]
        )


def test_a_test_of_the_connection_describes_the_server(api, modern):
    message = probe(api, connect(api, modern.url))["message"]
    assert message == "scripted 1.0 speaks MCP 2026-07-28 over Streamable HTTP, and has 1 tool."


@pytest.mark.parametrize(
    ("fields", "path"),
    [
        ({}, "url"),
        ({"url": "https://mcp.example.com/mcp?key=1"}, "url"),
        ({"url": "stdio://python"}, "url"),
        ({"command": "python"}, "command"),
        ({"server": "python -c 1"}, "server"),
    ],
)
def test_a_connection_needs_an_address_or_a_known_server(api, fields, path):
    assert api.put(f"connections/{unique('mcp')}", {"kind": "mcp", **fields}).paths == [path]
