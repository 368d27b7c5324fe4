"""Idempotency keys and quotas."""

import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from tests.client import in_parallel, unique
from tests.servers import free_port
from tests.upstream import reply
from tests.waiting import wait_for

FIVE = {"cents": 5}


def key():
    return {"Idempotency-Key": unique("key")}


def test_the_same_call_gets_the_stored_reply(server, admin, upstream):
    pay = admin.payment_tool(upstream)
    once = key()
    app, other = admin.user_of(pay), admin.user_of(pay)
    assert app.call(pay, {}, once).refusal == (422, "invalid_input")
    first = app.call(pay, FIVE, once).expect(200)
    again = app.call(pay, {"cents": "5"}, once)
    assert again.body == first.body
    assert again.headers["Idempotent-Replayed"] == "true"
    assert len(upstream.requests) == 1
    assert admin.rows("calls", tool=pay, outcome="replayed")[0]["replay_of"] == first["call_id"]
    assert app.call(pay, {"cents": 6}, once).refusal == (409, "conflict")
    assert app.call(pay, FIVE, once, user_id="ada").refusal == (409, "conflict")
    assert other.call(pay, FIVE, once)["call_id"] != first["call_id"]
    server.site.sql(f"UPDATE registry_idempotencykey SET expires_at = 1 WHERE call_id = '{first['call_id']}'")
    app.call(pay, {"cents": 6}, once).expect(200)
    assert len(upstream.requests) == 3


@pytest.mark.parametrize(("first", "second"), [('"{}"', "{}"), ("{}", '"{}"'), ('{} "a"', r'"{} \"a\""')])
def test_a_key_is_the_same_quoted_and_bare(api, upstream, first, second):
    pay = api.payment_tool(upstream)
    stem = unique("key")
    answers = [api.call(pay, FIVE, {"Idempotency-Key": form.format(stem)}) for form in (first, second)]
    assert answers[0].expect(200).body == answers[1].body
    assert len(upstream.requests) == 1
    api.call(pay, FIVE, {"Idempotency-Key": f'"{stem}'}).expect(200)
    assert len(upstream.requests) == 2


def test_a_key_that_was_stored_with_its_quotes_still_replays(api, upstream, monkeypatch):
    pay = api.payment_tool(upstream)
    once = {"Idempotency-Key": f'"{unique("key")}"'}
    with monkeypatch.context() as format_1:
        format_1.setattr("executor.guards.idempotency._QUOTED", re.compile("(?!)"))
        first = api.call(pay, FIVE, once).expect(200)
    assert api.call(pay, FIVE, once).body == first.body
    assert len(upstream.requests) == 1


def test_a_failure_is_stored_unless_no_request_was_sent(admin, upstream):
    pay = admin.payment_tool(upstream)
    once = key()
    upstream.answers(reply(500), reply())
    assert admin.call(pay, FIVE, once).expect(424).body == admin.call(pay, FIVE, once).expect(424).body
    assert len(upstream.requests) == 1

    connection = f"connections/{admin.get(f'tools/{pay}')['spec']['connection']}"
    once = key()
    working = admin.get(connection).body
    admin.put(connection, working | {"url": f"http://127.0.0.1:{free_port()}"})
    assert admin.call(pay, FIVE, once).refusal == (424, "unavailable")
    admin.put(connection, working)
    admin.call(pay, FIVE, once).expect(200)


def test_fifty_calls_with_one_key_over_two_processes_run_once(admin, other_server, upstream):
    pay = admin.payment_tool(upstream)
    once = key()
    upstream.answers(reply(body={"paid": True}, delay=0.5))
    answers = in_parallel(50, lambda n: (admin.at(other_server) if n % 2 else admin).call(pay, FIVE, once))
    assert {answer.refusal for answer in answers if answer.status != 200} == {(409, "in_progress")}
    assert len({answer.text for answer in answers if answer.status == 200}) == 1
    assert len(upstream.requests) == 1


def test_a_quota_counts_real_runs_exactly(admin, other_server):
    name = admin.tool("def f(n: int): return n", quota="10/month", cache={"ttl_seconds": 600})
    app = admin.user_of(name)
    first = app.call(name, {"n": -1})
    assert first.headers["X-Quota-Limit"] == "10"
    assert first.headers["X-Quota-Remaining"] == "9"
    assert f"{datetime.fromtimestamp(int(first.headers['X-Quota-Reset']), UTC):%d %T}" == "01 00:00:00"
    assert app.call(name, {"n": -1})["cached"]
    assert app.call(name, {"n": 1}, dry_run=True)["dry_run"]
    app.call(name, {}).expect(422)
    answers = in_parallel(30, lambda n: (app.at(other_server) if n % 2 else app).call(name, {"n": n}))
    assert Counter(answer.status for answer in answers) == {200: 9, 429: 21}
    refused = app.call(name, {"n": 99})
    assert refused.error["code"] == "quota_exceeded"
    assert int(refused.headers["Retry-After"]) > 0
    admin.user_of(name).call(name, {"n": 99}).expect(200)


def test_a_server_killed_under_load_loses_nothing_and_repeats_nothing(own_site, upstream):
    server = own_site.serve("--no-examples", "--workers", "2")
    api = server.admin
    once = key()
    acknowledged = set()
    pay = api.payment_tool(upstream, quota="1/month")
    echo = api.tool("def f(): return 1")
    upstream.answers(reply(delay=20))

    def keep_calling():
        while True:
            acknowledged.add(api.call(echo).expect(200)["call_id"])

    with ThreadPoolExecutor(9) as threads:
        threads.submit(api.call, pay, FIVE, once)
        for _ in range(8):
            threads.submit(keep_calling)
        wait_for(lambda: upstream.requests and len(acknowledged) > 300, "load")
        assert [record["outcome"] for record in api.rows("calls", tool=pay)] == ["running"]
        server.kill()

    api = own_site.serve().admin
    assert acknowledged <= {row[0] for row in own_site.sql("SELECT id FROM registry_callrecord")}
    wait_for(lambda: api.rows("calls", tool=pay, outcome="outcome_unknown"), "the lost write")
    assert api.call(pay, FIVE, once).refusal == (424, "outcome_unknown")
    assert api.call(pay, FIVE).refusal == (429, "quota_exceeded")
    assert len(upstream.requests) == 1
    assert "intact" in own_site.command("audit", "verify").stdout


def test_a_batch_that_is_sent_again_keeps_its_secrets_masked(api):
    issues = api.tool(
        "def f(): return {'pin': 'hunter' + '2'}", returns={"properties": {"pin": {"writeOnly": True}}}
    )
    flow = api.define("workflow", {"steps": [{"tool": issues}]})["name"]
    echo = api.tool("def f(text: str): return 1")
    batch = {"calls": [{"tool": flow}, {"tool": echo, "arguments": {"text": "{{steps.0.result.pin}}"}}]}
    once = key()
    assert api.post("batch", batch, headers=once).body == api.post("batch", batch, headers=once).body
    assert [record["arguments"] for record in api.rows("calls", tool=echo)] == [{"text": "[masked]"}] * 2
