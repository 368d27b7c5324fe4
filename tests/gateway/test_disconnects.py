"""What becomes of an MCP call that does not stream when its client leaves."""

import contextlib
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

import pytest

from tests.client import unique
from tests.upstream import reply_when_set
from tests.waiting import wait_for

pytestmark = pytest.mark.usefixtures("default_server")


def tool_call(name, **arguments):
    return {
        "jsonrpc": "2.0",
        "id": 1,
        "method": "tools/call",
        "params": {"name": name, "arguments": arguments},
    }


@contextlib.contextmanager
def sending(api, body, **headers):
    """Sends a request, yields its connection, and closes that."""
    with contextlib.closing(HTTPConnection(api.url.removeprefix("http://"), timeout=60)) as connection:
        connection.request(
            "POST", "/mcp", json.dumps(body), {"Authorization": f"Bearer {api.key}", **headers}
        )
        yield connection


def outcome_of(api, name):
    ended = wait_for(
        lambda: [row for row in api.rows("calls", tool=name) if row["outcome"] != "running"], "its end"
    )
    return ended[-1]["outcome"]


@pytest.fixture
def gate(upstream):
    """The upstream answers once this is set."""
    event = threading.Event()
    upstream.answers(reply_when_set(event, {"n": 1}))
    yield event
    event.set()


def waiting_read(api, upstream, **fields):
    spec = {"connection": api.connection("http", upstream.url), "method": "GET", "path": "/"}
    return api.define("http", spec, timeout_seconds=300, **fields).expect(201)["name"]


def leave_a_read(api):
    """Returns once the server has noticed a client that left later than any before it."""
    name = api.tool("def f():\n  while True: pass", timeout_seconds=300)
    with sending(api, tool_call(name)) as connection:
        connection.getresponse().close()
    return outcome_of(api, name)


def test_stored_code_stops(api):
    assert leave_a_read(api) == "cancelled"


def test_a_request_stops_though_the_client_left_before_any_reply(api, upstream, gate):
    name = waiting_read(api, upstream)
    with sending(api, tool_call(name)):
        wait_for(lambda: upstream.requests, "the request")
    assert outcome_of(api, name) == "cancelled"


def test_a_write_finishes_and_the_rest_of_its_batch_does_not_run(api, upstream, gate):
    pay = api.payment_tool(upstream, timeout_seconds=300)
    with sending(api, [tool_call(pay, cents=1), tool_call(pay, cents=2)]):
        wait_for(lambda: upstream.requests, "the request")
    assert leave_a_read(api) == "cancelled"
    gate.set()
    assert outcome_of(api, pay) == "ok"
    assert leave_a_read(api) == "cancelled"
    assert len(upstream.requests) == 1


def test_a_read_with_an_idempotency_key_finishes_for_a_client_that_comes_back(api, upstream, gate):
    name, key = waiting_read(api, upstream), {"Idempotency-Key": unique("key")}
    with sending(api, tool_call(name), **key):
        wait_for(lambda: upstream.requests, "the request")
    assert leave_a_read(api) == "cancelled"
    gate.set()
    assert outcome_of(api, name) == "ok"


def test_a_client_that_stays_gets_the_whole_reply_and_keeps_its_connection(api, upstream, gate):
    name = waiting_read(api, upstream)
    with sending(api, tool_call(name), Origin="http://localhost:6274") as connection:
        response = connection.getresponse()
        gate.set()
        assert response.headers["Content-Type"] == "application/json"
        assert response.headers["Access-Control-Allow-Origin"] == "http://localhost:6274"
        assert json.load(response)["result"]["content"][0]["text"] == '{"n":1}'
        connection.request("GET", "/healthz")
        assert connection.getresponse().status == 200


def test_a_call_that_shared_the_run_of_one_that_left_still_gets_its_result(api, upstream, gate):
    name = waiting_read(api, upstream, cache={"ttl_seconds": 60})
    with ThreadPoolExecutor() as pool:
        with sending(api, tool_call(name)) as connection:
            wait_for(lambda: upstream.requests, "the request")
            stayed = pool.submit(api.post, "/mcp", tool_call(name))
            connection.getresponse().close()
        assert outcome_of(api, name) == "cancelled"
        gate.set()
        assert stayed.result()["result"]["content"][0]["text"] == '{"n":1}'
