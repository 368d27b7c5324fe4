"""Calls sent with `Prefer: respond-async`, run inside the server and on Celery."""

import json
import signal
import threading
from collections import Counter

import pytest
import redis as redis_client

from tests.client import in_parallel
from tests.load import Load
from tests.servers import SECRET_KEY, Site
from tests.upstream import reply, reply_when_set
from tests.waiting import wait_for

SPIN = "def spin():\n    while True: pass"


@pytest.fixture(scope="module")
def celery_server(tmp_path_factory, postgres, redis):
    settings = {
        "database_url": postgres.migrated_database(),
        "broker_url": redis.url,
        "secret_key": SECRET_KEY,
    }
    site = Site(tmp_path_factory.mktemp("celery"), **settings)
    server = site.serve()
    site.worker()
    yield server
    site.stop()


@pytest.fixture(
    params=[
        pytest.param("in_process_server", id="in the server"),
        pytest.param("celery_server", id="on celery", marks=pytest.mark.slow),
    ]
)
def admin(request):
    return request.getfixturevalue(request.param).admin


@pytest.fixture
def gate():
    event = threading.Event()
    yield event
    event.set()


def wait_until_started(api, accepted):
    wait_for(lambda: api.get(accepted["url"])["state"] == "running", "the start")


def test_a_call_is_accepted_and_polled(admin, upstream, gate):
    upstream.answers(reply_when_set(gate, {"receipt": "x" * 50_000}))
    name = admin.payment_tool(upstream, rate_limit="5/hour", quota="5/day")
    user = admin.user_of(name)
    accepted = user.call(
        name, {"cents": "5"}, {"Prefer": "wait=1, Respond-Async", "X-Request-ID": "r-1"}
    ).expect(202)
    assert accepted.headers["Location"] == f"/api/v1/calls/{accepted['call_id']}"
    assert accepted["url"] == f"/api/v1/calls/{accepted['call_id']}"
    assert accepted.headers["Preference-Applied"] == "respond-async"
    assert accepted.headers["X-RateLimit-Remaining"] == "4"
    wait_until_started(user, accepted)
    assert user.get(accepted["url"])["outcome"] == "running"
    assert admin.caller().get(accepted["url"]).status == 404
    gate.set()
    ended = user.wait_for_outcome(accepted)
    assert ended["outcome"] == "ok"
    assert ended["arguments"] == {"cents": 5}
    assert ended["request_id"] == "r-1"
    assert ended["result"]["truncated"] is True
    assert len(ended["reply"]["result"]["receipt"]) == 50_000
    assert "reply" not in admin.get(accepted["url"]).body
    again = user.call(name, {"cents": 1})
    assert again.headers["X-RateLimit-Remaining"] == "3"
    assert again.headers["X-Quota-Remaining"] == "3"
    assert len(upstream.requests) == 2
    assert len(admin.rows("calls", tool=name)) == 2


def test_what_can_be_refused_is_refused_at_once(admin):
    assert admin.call_async("add", {"a": 1}).refusal == (422, "invalid_input")
    assert admin.call_async("ad").refusal == (404, "unknown_tool")
    assert admin.call_async(admin.tool(SPIN, quota="0/day")).refusal == (429, "quota_exceeded")
    assert admin.call_async("add", {"a": 1, "b": 1}, dry_run=True).expect(200)["dry_run"]
    assert (
        admin.anonymous()
        .call_async(admin.tool("def f(): return 1", requires_auth=False, rate_limit="9/day"))
        .result
        == 1
    )


def test_a_failure_is_a_final_state(admin):
    ended = admin.wait_for_outcome(admin.call_async(admin.tool(SPIN, timeout_seconds=0.2)))
    assert ended["outcome"] == "timeout"
    assert ended["reply"]["error"]["code"] == "timeout"


def test_approvals_and_idempotency_hold(admin, upstream, gate):
    upstream.answers(reply_when_set(gate, 7))
    pay = admin.payment_tool(upstream, requires_approval=True)
    flow = admin.define("workflow", {"steps": [{"id": "a", "tool": pay, "arguments": {"cents": 5}}]})["name"]
    user = admin.user_of(pay, flow)
    key = {"Idempotency-Key": "k"}
    admin.approve(user.call_async(flow, headers=key))
    accepted = user.call_async(flow, headers=key).expect(202)
    assert user.call_async(flow, headers=key).error["first_call_id"] == accepted["call_id"]
    gate.set()
    reply = user.wait_for_outcome(accepted)["reply"]
    assert reply["result"] == 7
    wait_for(lambda: user.call_async(flow, headers=key).body == reply, "the stored reply")
    assert user.call_async(flow).refusal == (403, "approval_required")
    assert len(upstream.requests) == 1


def test_a_running_call_is_cancelled(admin):
    name = admin.tool(SPIN)
    user = admin.user_of(name)
    accepted = user.call_async(name)
    wait_until_started(user, accepted)
    cancel = f"{accepted['url']}/cancel"
    assert admin.caller().post(cancel).status == 404
    assert admin.caller(admin.role("read_audit", scope="all")).post(cancel).refusal == (403, "forbidden")
    user.post(cancel).expect(200, 202)
    assert f"cancelled by {user.name}" in user.wait_for_outcome(accepted)["reply"]["error"]["message"]
    assert user.post(cancel).expect(200)["outcome"] == "cancelled"
    assert admin.post(f"calls/{admin.call('add')['call_id']}/cancel").refusal == (409, "conflict")


def test_what_changes_while_a_call_waits_applies_to_it(own_site, upstream):
    server = own_site.serve(long_call_threads=1, max_queued_calls=8)
    admin = server.admin
    blocker = admin.call_async(admin.tool(SPIN))
    wait_until_started(admin, blocker)
    schema = {
        "type": "object",
        "properties": {"token": {"type": "string", "writeOnly": True}},
        "required": ["token"],
    }
    tools = [admin.tool("def f(token): return 1", parameters=schema) for _ in range(5)]
    users = [admin.user_of(name) for name in tools]
    waiting = [
        user.call_async(name, {"token": "hunter2"}).expect(202)
        for user, name in zip(users, tools, strict=True)
    ]
    assert "hunter2" not in str(own_site.sql("SELECT * FROM registry_longcall"))
    admin.patch(f"tools/{tools[0]}", {"enabled": False})
    admin.delete(f"callers/{users[1].name}").expect(204)
    admin.patch(f"tools/{tools[2]}", {"requires_approval": True})
    for name in tools[3:]:
        admin.tool("def f(token): return 2", name, parameters=schema)
    admin.post(f"tools/{tools[3]}/withdraw", {"version": 1}).expect(200)

    pay = admin.payment_tool(upstream, requires_approval=True)
    payer = admin.user_of(pay)
    key = {"Idempotency-Key": "k"}
    admin.approve(payer.call_async(pay, {"cents": 1}))
    assert (
        payer.post(f"{payer.call_async(pay, {'cents': 1}, key)['url']}/cancel").expect(200)["outcome"]
        == "cancelled"
    )
    assert not upstream.requests
    payer.call(pay, {"cents": 1}, key).expect(200)  # Both the approval and the key were given back.

    answers = [admin.call_async("add", {"a": 1, "b": 1}) for _ in range(4)]
    assert [answer.status for answer in answers] == [202, 202, 202, 503]
    assert answers[-1].headers["Retry-After"]
    admin.post(f"{blocker['url']}/cancel")
    ended = [admin.wait_for_outcome(accepted) for accepted in waiting]
    assert [each["outcome"] for each in ended] == [
        "unknown_tool",
        "forbidden",
        "approval_required",
        "conflict",
        "ok",
    ]
    assert ended[4]["result"] == 1
    assert "hunter2" not in str(ended)


def test_a_killed_server_loses_no_call(new_site, upstream, gate):
    upstream.answers(reply_when_set(gate))
    server = new_site.serve(long_call_threads=2)
    admin = server.admin
    key = {"Idempotency-Key": "k"}
    pay = admin.payment_tool(upstream)
    spin = admin.tool(SPIN)
    accepted = [
        admin.call_async(pay, {"cents": 1}, key),
        admin.call_async(spin),
        admin.call_async("add", {"a": 1, "b": 2}),
    ]
    wait_until_started(admin, accepted[1])
    wait_for(lambda: upstream.requests, "the payment")
    server.kill()
    admin = new_site.serve().admin
    write, read, queued = (admin.wait_for_outcome(each)["reply"] for each in accepted)
    assert write["error"]["code"] == "outcome_unknown"
    assert read["error"]["code"] == "unavailable"
    assert queued["result"] == 3
    assert admin.call_async(pay, {"cents": 1}, key).refusal == (424, "outcome_unknown")
    assert len(upstream.requests) == 1
    assert new_site.command("audit", "verify").returncode == 0


def test_a_killed_worker_and_a_redelivery_do_not_repeat_a_write(cluster, own_redis, upstream, gate):
    upstream.answers(reply_when_set(gate))
    admin = cluster.serve().admin
    broker = redis_client.Redis(port=own_redis.port)
    accepted = admin.call_async(admin.payment_tool(upstream), {"cents": 1})
    [queue] = wait_for(lambda: broker.keys("toolcrib-*"), "the message")
    message = broker.lindex(queue, 0)
    first = cluster.worker()
    wait_for(lambda: upstream.requests, "the payment")
    first.process.kill()
    broker.lpush(queue, message, message)
    cluster.worker()
    assert admin.wait_for_outcome(accepted)["outcome"] == "outcome_unknown"
    assert admin.wait_for_outcome(admin.call_async("add", {"a": 1, "b": 2}))["result"] == 3
    assert broker.llen(queue) == 0
    assert len(upstream.requests) == 1


def test_a_worker_killed_under_load(cluster, upstream):
    upstream.answers(reply(delay=0.3))
    admin = cluster.serve().admin
    to_kill = cluster.worker(long_call_threads=4)
    _ = cluster.worker(long_call_threads=4)
    pay = admin.payment_tool(upstream)
    with Load(admin, threads=2) as load:
        accepted = in_parallel(80, lambda cents: admin.call_async(pay, {"cents": cents}))
        wait_for(lambda: '"outcome":"ok"' in to_kill.log, "its first calls")
        to_kill.process.kill()
        outcomes = [admin.wait_for_outcome(each)["outcome"] for each in accepted]
    paid = Counter(json.loads(request.body)["cents"] for request in upstream.requests)
    assert set(outcomes) <= {"ok", "outcome_unknown"}
    assert max(paid.values()) == 1
    assert load.outcomes == {"ok"}
    assert outcomes.count("ok") >= 76
    assert outcomes.count("ok") == sum(paid[cents] for cents in range(80) if outcomes[cents] == "ok")


def test_a_call_outlasts_a_lost_message_and_a_stopped_broker(cluster, own_redis):
    admin = cluster.serve().admin
    key = {"Idempotency-Key": "k"}
    lost = admin.call_async("add", {"a": 1, "b": 1}, key)
    wait_for(lambda: redis_client.Redis(port=own_redis.port).keys("toolcrib-*"), "the message")
    own_redis.stop()
    unsent = admin.call_async("add", {"a": 2, "b": 2})
    # This makes it look as if the call had waited for longer than any lease.
    for table in ("callrecord", "idempotencykey"):
        cluster.sql(f"UPDATE registry_{table} SET abandoned_after = 1")
    assert admin.call_async("add", {"a": 1, "b": 1}, key).refusal == (409, "in_progress")
    cluster.start("worker")
    own_redis.start()
    assert [admin.wait_for_outcome(each)["result"] for each in (lost, unsent)] == [2, 4]


def test_a_lost_read_whose_step_became_a_write_is_not_repeated(cluster, upstream, gate):
    upstream.answers(reply_when_set(gate))
    admin = cluster.serve().admin
    key = {"Idempotency-Key": "k"}
    spec = {"connection": admin.connection("http", upstream.url), "path": "/"}
    admin.define("http", spec, "step").expect(201)
    flow = admin.define("workflow", {"steps": [{"tool": "step"}]}, effect="read")["name"]
    accepted = admin.call_async(flow, {}, key)
    admin.define("http", spec | {"method": "POST"}, "step").expect(200)
    worker = cluster.worker()
    wait_for(lambda: upstream.requests, "the write")
    worker.process.kill()
    assert admin.wait_for_outcome(accepted)["outcome"] == "outcome_unknown"
    assert admin.call(flow, {}, key).error["code"] == "outcome_unknown"
    assert len(upstream.requests) == 1


def test_the_queue_is_bounded_under_parallel_calls(own_site, own_redis):
    admin = own_site.serve(broker_url=own_redis.url, max_queued_calls=8).admin
    statuses = [
        answer.status for answer in in_parallel(60, lambda _: admin.call_async("add", {"a": 1, "b": 1}))
    ]
    assert Counter(statuses) == {202: 6, 503: 54}


def test_a_worker_is_not_ready_without_its_broker(cluster, own_redis):
    server = cluster.serve().admin
    worker = cluster.worker().admin
    assert worker.get("/readyz").expect(200)["checks"]["broker"]
    own_redis.stop()
    wait_for(lambda: worker.get("/readyz").status == 503, "the check")
    assert not server.get("/readyz").expect(200)["checks"]["broker"]
    own_redis.start()
    wait_for(lambda: worker.get("/readyz").status == 200, "readiness")


def test_a_call_that_no_worker_takes_expires(cluster):
    admin = cluster.serve(queue_seconds=1).admin
    error = admin.wait_for_outcome(admin.call_async("add", {"a": 1, "b": 1}))["reply"]["error"]
    assert error["code"] == "unavailable"
    assert error["retry"] is True
    assert "has not run" in error["message"]


def test_a_worker_finishes_its_calls_on_sigterm(cluster, upstream, gate):
    upstream.answers(reply_when_set(gate, 7))
    admin = cluster.serve().admin
    worker = cluster.worker(drain_seconds=5)
    accepted = [
        admin.call_async(admin.payment_tool(upstream), {"cents": 1}),
        admin.call_async(admin.tool(SPIN)),
    ]
    for each in accepted:
        wait_until_started(admin, each)
    worker.process.send_signal(signal.SIGTERM)
    wait_for(lambda: worker.admin.get("/readyz").status == 503, "the drain")
    gate.set()
    assert [admin.wait_for_outcome(each)["outcome"] for each in accepted] == ["ok", "unavailable"]
    assert worker.process.wait(60) == 0
    assert "Traceback" not in worker.log
