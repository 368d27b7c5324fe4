"""When tokens are fetched, where the secret goes, and what a call is told if there is no token."""

import base64
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from urllib.parse import parse_qsl, quote

import pytest

from executor.connections import access_tokens
from tests.client import in_parallel
from tests.executor.connections.oauth.conftest import SECRET, numbered_tokens
from tests.upstream import hang_up, reply, reply_when_set
from tests.waiting import wait_for

BASIC = "Basic " + base64.b64encode(f"toolcrib:{quote(SECRET, safe='')}".encode()).decode()


@pytest.fixture
def clock(monkeypatch):
    """Setting `ahead` ages the tokens, and no deadline."""
    clock = SimpleNamespace(ahead=0, monotonic=lambda: time.monotonic() + clock.ahead)
    monkeypatch.setattr(access_tokens, "time", clock)
    return clock


@pytest.fixture
def connection(api, upstream, oauth2):
    return api.connection("http", upstream.url, oauth2=oauth2)


def tool_on(api, connection, method="GET", **fields):
    spec = {"connection": connection, "method": method, "path": "/orders"}
    return api.define("http", spec, **{"retries": 0} | fields).expect(201)["name"]


def tokens_seen(upstream):
    return [int(request.headers["Authorization"].split("-")[1]) for request in upstream.requests]


def test_the_secret_goes_only_to_the_provider_and_the_other_secrets_do_not(api, upstream, endpoint, oauth2):
    settings = oauth2 | {"token_url": f"{endpoint.url}/token/?p=b2c", "scope": "a b", "audience": "orders"}
    others = {"secret_headers": {"X-Key": "mine"}, "secret_query": {"key": "mine"}}
    api.call(tool_on(api, api.connection("http", upstream.url, oauth2=settings, **others))).expect(200)
    (asked,) = endpoint.requests
    assert asked.target == "/token/?p=b2c"
    assert dict(parse_qsl(asked.body)) == {
        "grant_type": "client_credentials",
        "scope": "a b",
        "audience": "orders",
    }
    assert asked.headers["Authorization"] == BASIC
    assert "X-Key" not in asked.headers
    assert upstream.requests[0].headers.get_all("Authorization") == ["Bearer token-1-5f3a"]
    assert upstream.requests[0].headers["X-Key"] == "mine"


def test_stored_code_bears_the_token_and_cannot_replace_it(api, upstream, connection):
    code = f"def f(c: Context): return c.http('{connection}', 'GET', '/', headers={{'authorization': 'x'}})"
    name = api.define("python", {"code": code, "connections": [connection]})["name"]
    upstream.answers(reply(body=lambda request: request.headers.get_all("Authorization")))
    assert api.call(name).result == ["Bearer [masked]"]


def test_calls_share_one_token_and_one_renewal(api, upstream, endpoint, connection):
    name = tool_on(api, connection)
    endpoint.answers(reply(body=numbered_tokens(), delay=0.2))

    def refuse_the_first_token(handler, request):
        reply(401 if "token-1" in request.headers["Authorization"] else 200, {})(handler, request)

    upstream.answers(refuse_the_first_token)
    assert {answer.status for answer in in_parallel(8, lambda _: api.call(name))} == {200}
    assert len(endpoint.requests) == 2


def test_a_token_is_replaced_before_it_expires_while_calls_go_on(api, upstream, endpoint, connection, clock):
    name = tool_on(api, connection)
    api.call(name).expect(200)
    gate = threading.Event()
    endpoint.answers(reply_when_set(gate, {"access_token": "token-2-5f3a"}))
    clock.ahead = 3545
    api.call(name).expect(200)
    assert tokens_seen(upstream) == [1, 1]
    gate.set()
    wait_for(lambda: api.call(name) and tokens_seen(upstream)[-1] == 2, "the new token")
    assert len(endpoint.requests) == 2


@pytest.mark.parametrize(
    ("expires_in", "tokens"), [(60, [1, 2]), ("60", [1, 2]), (None, [1, 1]), (0, [1, 1])]
)
def test_an_expired_token_is_never_sent(api, upstream, endpoint, connection, clock, expires_in, tokens):
    name = tool_on(api, connection)
    endpoint.answers(reply(body=numbered_tokens(expires_in=expires_in)))
    api.call(name)
    clock.ahead = 60
    api.call(name)
    assert tokens_seen(upstream) == tokens


def test_a_write_is_sent_once_more_after_a_401_and_no_more(api, upstream, oauth2):
    spec = {"connection": api.connection("http", upstream.url, oauth2=oauth2), "method": "POST", "path": "/"}
    parameters = {"type": "object", "properties": {"cents": {"type": "integer"}}}
    name = api.define("http", spec, parameters=parameters)["name"]
    upstream.answers(reply(401))
    assert api.call(name, {"cents": 5}).refusal == (424, "upstream_error")
    assert tokens_seen(upstream) == [1, 2]
    assert [json.loads(request.body) for request in upstream.requests] == [{"cents": 5}] * 2


def test_a_401_after_a_redirect_does_not_repeat_the_write(api, upstream, connection):
    upstream.answers(reply(303, Location="/receipt"), reply(401), reply(200, {}))
    api.call(tool_on(api, connection, "POST")).expect(200)
    assert [request.method for request in upstream.requests] == ["POST", "GET", "GET"]


def test_an_upstream_that_refuses_every_token_does_not_cost_one_for_each_call(
    api, upstream, endpoint, connection, clock
):
    name = tool_on(api, connection)
    clock.monotonic = lambda: clock.ahead
    upstream.answers(reply(401))
    for _ in range(8):
        api.call(name)
    assert len(endpoint.requests) == 6
    clock.ahead = 11
    api.call(name)
    assert len(endpoint.requests) == 7


def test_a_failure_is_shared_for_as_long_as_the_provider_asks(api, endpoint, connection, clock):
    name = tool_on(api, connection)
    endpoint.answers(reply(429, Retry_After=50), reply(body=numbered_tokens()))
    assert {answer.refusal for answer in in_parallel(6, lambda _: api.call(name))} == {(424, "unavailable")}
    assert len(endpoint.requests) == 1
    clock.ahead = 50
    api.call(name).expect(200)


def test_a_write_that_runs_out_of_time_waiting_was_not_sent_and_fails_no_other(
    api, upstream, endpoint, connection
):
    hasty, patient = tool_on(api, connection, "POST", timeout_seconds=0.3), tool_on(api, connection)
    gate = threading.Event()
    endpoint.answers(reply_when_set(gate, {"access_token": "token-1-5f3a"}))
    late = api.call(hasty)
    assert late.refusal == (424, "timeout")
    assert "waited for an OAuth token" in late.error["message"]
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(api.call, patient)
        gate.set()
        waiting.result().expect(200)
    assert len(endpoint.requests) == 1
    assert [request.method for request in upstream.requests] == ["GET"]


def test_a_write_without_a_token_keeps_its_idempotency_key(api, upstream, endpoint, connection, clock):
    name = tool_on(api, connection, "POST")
    endpoint.answers(reply(401, {"error": "invalid_client"}), reply(body=numbered_tokens()))
    api.call(name, headers={"Idempotency-Key": name}).expect(424)
    clock.ahead = 1
    api.call(name, headers={"Idempotency-Key": name}).expect(200)
    assert len(upstream.requests) == 1


@pytest.mark.parametrize(
    ("answer", "code", "advice"),
    [
        (reply(400, {"error": "invalid_client"}), "upstream_error", "client_auth: post"),
        (reply(200, {"error": "invalid_scope"}), "upstream_error", "oauth2.scope"),
        (
            reply(400, {"error": "odd", "error_description": "No {tenant}"}),
            "upstream_error",
            "odd: No {tenant}",
        ),
        (reply(404, b"<html>"), "upstream_error", "oauth2.token_url"),
        (reply(200, b"[" * 5000), "upstream_error", "no access_token"),
        (reply(200, {"access_token": "two\r\nlines"}), "upstream_error", "a header can hold"),
        (reply(200, {"access_token": "bound", "token_type": "DPoP"}), "upstream_error", "bearer tokens"),
        (reply(200, lambda request: b" " * 30_000_000), "upstream_error", "too large"),
        (reply(503), "unavailable", "provider is down"),
        (hang_up, "unavailable", "provider is down"),
    ],
)
def test_a_write_without_a_token_is_not_sent_and_says_why(
    api, upstream, endpoint, connection, answer, code, advice
):
    endpoint.answers(answer)
    failed = api.call(tool_on(api, connection, "POST"))
    assert failed.refusal == (424, code)
    assert advice in failed.error["message"]
    assert upstream.requests == []


def test_the_secret_follows_no_redirect_to_another_origin(api, upstream, endpoint, connection):
    endpoint.answers(reply(307, Location=f"{upstream.url}/token"))
    assert "another origin" in api.call(tool_on(api, connection)).error["message"]
    assert upstream.requests == []


def test_a_private_provider_needs_allow_private(api, upstream, endpoint, oauth2):
    connection = api.connection("http", upstream.url, oauth2=oauth2, allow_private=False)
    message = api.post(f"connections/{connection}/test")["message"]
    assert f"{endpoint.url}/token failed: it leads to a private or loopback address" in message
    assert endpoint.requests == []


def test_secrets_and_tokens_old_and_new_are_masked_everywhere(
    api, upstream, endpoint, connection, clock, caplog
):
    name = tool_on(api, connection, cache={"ttl_seconds": 60})
    quoting = {"error": "invalid_client", "error_description": f"{SECRET} {BASIC}"}
    endpoint.answers(reply(401, quoting), reply(body=numbered_tokens()))
    answers = [api.call(name)]
    clock.ahead = 1

    def echo(request):
        return [each.headers["Authorization"] for each in upstream.requests]

    upstream.answers(reply(401, echo), reply(401, echo), reply(200, echo))
    answers += [api.call(name) for _ in range(3)]
    assert answers[-1]["cached"]
    assert answers[-1].result == ["Bearer [masked]"] * 3
    texts = [answer.text + json.dumps(api.record(answer)) for answer in answers]
    texts += [caplog.text, api.get("changes").text, api.get(f"connections/{connection}").text]
    assert [text for text in texts if "-5f3a" in text or "s3cr3t" in text or BASIC[6:20] in text] == []
