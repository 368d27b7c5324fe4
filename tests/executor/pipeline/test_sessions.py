"""The state that a tool keeps between the calls of one session."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from executor.audit import leases
from executor.storage.group_commit import write
from tests.upstream import reply_when_set
from tests.waiting import wait_for

COUNT = """
def count(context: Context, fail: bool = False, pad: int = 0):
    context.session["n"] = context.session.get("n", 0) + 1
    context.session["pad"] = "x" * pad
    if fail:
        raise ToolError("no")
    return context.session["n"]
"""


def test_a_session_is_private_deletable_and_never_cached(admin):
    name = admin.tool(COUNT, cache={"ttl_seconds": 60})
    one, other = admin.user_of(name), admin.user_of(name)
    assert [one.call(name, session_id="s/1").result for _ in range(3)] == [1, 2, 3]
    other_sessions = [
        other.call(name, session_id="s/1"),
        one.call(name, session_id="s/1", user_id="u"),
        one.call(name, session_id="t"),
    ]
    assert [answer.result for answer in (*other_sessions, one.call(name), one.call(name))] == [1] * 5
    other.delete("sessions/s/1").expect(204)
    assert one.call(name, headers={"Toolcrib-Session": "s/1"}).result == 4
    one.delete("sessions/s/1").expect(204)
    assert one.call(name, session_id="s/1").result == 1


@pytest.mark.parametrize(("effect", "code"), [("read", "unavailable"), ("write", "outcome_unknown")])
def test_a_database_fault_during_a_write_does_not_invite_a_repeat(api, effect, code):
    name = api.tool(COUNT, effect=effect)
    refuse = "SELECT RAISE(ABORT, 'The disk is full.')"
    write(f"CREATE TRIGGER full_disk BEFORE UPDATE OF value ON registry_sessionstate BEGIN {refuse}; END")
    try:
        error = api.call(name, session_id=name)["error"]
    finally:
        write("DROP TRIGGER full_disk")
    assert error["code"] == code
    assert error["retry"] == (effect == "read")


def test_a_failed_or_oversized_call_changes_nothing(api):
    name = api.tool(COUNT)
    assert api.call(name, session_id=name).result == 1
    assert api.call(name, {"fail": True}, session_id=name).refusal == (424, "tool_error")
    assert api.call(name, {"pad": 300_000}, session_id=name).refusal == (424, "resource_limit")
    assert api.call(name, session_id=name).result == 2


def test_parallel_calls_over_two_servers_lose_no_update(admin, other_server):
    name = admin.tool(COUNT)
    clients = [admin, admin.at(other_server)]
    with ThreadPoolExecutor(20) as threads:
        counts = threads.map(lambda n: clients[n % 2].call(name, session_id=name).result, range(20))
    assert sorted(counts) == list(range(1, 21))


def test_a_nested_call_shares_the_session(api):
    inner = api.tool(COUNT)
    code = f"def f(context: Context):\n    context.session['n'] = 10\n    context.call('{inner}')\n    return context.session['n']"
    outer = api.define("python", {"code": code, "tools": [inner]})["name"]
    assert api.call(outer, session_id=outer).result == 11
    assert api.call(outer).result == 10  # Without a session id, each call has its own.


def test_a_session_expires(new_site):
    api = new_site.serve(session_seconds=1).admin
    api.call(api.tool(COUNT), session_id="s").expect(200)
    code = "def f(context: Context):\n    raise ToolError('seen', str(context.session))"
    peek = api.tool(code)
    wait_for(lambda: api.call(peek, session_id="s").error["message"] == "{}", "the session to expire", 10)


def holding_tool(api, upstream, gate):
    """Publishes a tool with an hour's timeout, which holds its session until the gate is set."""
    upstream.answers(reply_when_set(gate, 1))
    connection = api.connection("http", upstream.url)
    code = f"def f(context: Context):\n    context.session['n'] = 100\n    return context.http('{connection}', 'GET', '/')"
    spec = {"code": code, "connections": [connection]}
    return api.define("python", spec, timeout_seconds=3600).expect(201)["name"]


def test_a_session_is_held_while_its_process_lives_and_freed_when_it_is_killed(new_site, upstream):
    gate = threading.Event()
    server = new_site.serve("--no-examples")
    hold = holding_tool(server.admin, upstream, gate)
    with ThreadPoolExecutor() as threads:
        threads.submit(server.admin.call, hold, session_id="s")
        try:
            wait_for(lambda: upstream.requests, "the call")
            held_until = "SELECT leased_until FROM registry_sessionstate"
            first = new_site.sql(held_until)
            wait_for(lambda: new_site.sql(held_until) > first, "a renewal", 20)
        finally:
            server.kill()
            gate.set()
    admin = new_site.serve().admin
    assert admin.call(admin.tool(COUNT, timeout_seconds=20), session_id="s").result == 1


def test_a_call_that_lost_its_session_says_that_nothing_was_saved(api, upstream, monkeypatch):
    gate = threading.Event()
    hold = holding_tool(api, upstream, gate)
    count = api.tool(COUNT)
    with ThreadPoolExecutor() as threads:
        with monkeypatch.context() as stall:
            stall.setattr(leases, "expiry", time.time)
            holding = threads.submit(api.call, hold, session_id=hold)
            wait_for(lambda: upstream.requests, "the call")
            overtaking = api.call(count, session_id=hold)
        gate.set()
    assert overtaking.result == 1
    assert holding.result().refusal == (424, "unavailable")
    assert "Nothing was saved" in holding.result().error["message"]
    assert api.call(count, session_id=hold).result == 2
