"""The state that a tool keeps between the calls of one session."""

from concurrent.futures import ThreadPoolExecutor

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
