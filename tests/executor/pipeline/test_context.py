"""What tool code can do with context.http, context.sql and context.call."""

import json
import textwrap
from concurrent.futures import ThreadPoolExecutor

from tests.client import unique
from tests.upstream import reply


def granted(api, code, name=None, connections=(), tools=(), **fields):
    spec = {"code": textwrap.dedent(code), "connections": connections, "tools": tools}
    return api.define("python", spec, name, **fields).expect(200, 201)["name"]


def test_http_and_sql(api, upstream):
    connection = api.connection("http", upstream.url, secret_headers={"X-Key": "s3cr3t-key"})
    upstream.answers(reply(body=lambda request: {"units": 3, "key": request.headers["X-Key"]}))
    code = f"""
        import datetime
        def stock(sku: str, context: Context):
            found = context.http("{connection}", "post", "/stock", query={{"sku": sku}}, json={{"on": datetime.date(2030, 1, 2)}})
            course = context.sql("catalog", "SELECT weeks FROM courses WHERE id = :id", {{"id": "PY-101"}}, rows="one")
            return [found["units"] * course["weeks"], found["key"][::-1]]
    """
    name = granted(api, code, connections=[connection, "catalog"])
    assert api.get(f"tools/{name}")["effect"] == "write"
    assert api.call(name, {"sku": "A-17"}).result == [18, "[masked]"[::-1]]
    assert upstream.requests[0].query == [("sku", "A-17")]
    assert json.loads(upstream.requests[0].body) == {"on": "2030-01-02"}


def test_code_reaches_only_what_was_granted_and_only_paths_below_its_url(api, upstream):
    connection = api.connection("http", upstream.url)
    for use, words in [
        ("sql('catalog', 'SELECT 1')", "spec.connections"),
        ("call('add')", "spec.tools"),
        (f"sql('{connection}', 'SELECT 1')", "no sql connection"),
        (f"http('{connection}', 'GET', 'http://elsewhere.invalid/')", "one /"),
        (f"http('{connection}', 'GET', '/a/../../b')", ".."),
        (f"http('{connection}', 'GET', '/', headers={{'Host': 'b'}})", "Host"),
        (f"http('{connection}', 'CONNECT', 5)", "method"),
        ("_server('call', {})", "private"),
    ]:
        answer = api.call(granted(api, f"def f(c: Context): return c.{use}", connections=[connection]))
        assert answer.refusal == (424, "tool_error"), answer.text
        assert words in answer.error["message"], answer.text
    assert not upstream.requests


def test_failures_can_be_caught_or_let_through(api, upstream):
    connection = api.connection("http", upstream.url)
    code = f"""
        def f(catch: bool, c: Context):
            try:
                return c.http("{connection}", "GET", "/")
            except ToolError as error:
                if catch:
                    return [error.code, error.retry]
                raise
    """
    name = granted(api, code, connections=[connection], effect="read", retries=1)
    upstream.answers(reply(404), reply(503), reply(body=1), reply(429, Retry_After=120))
    assert [api.call(name, {"catch": catch}).result for catch in (True, False)] == [["not_found", False], 1]
    assert api.call(name, {"catch": False}).headers["Retry-After"] == "120"


def test_a_nested_call_runs_as_the_original_caller_with_its_own_record(admin):
    both, outer_only = admin.role(), admin.role()
    inner = admin.tool(
        "def who(n: int, c: Context): return [c.caller, c.user_id]",
        roles=[both],
        rate_limit="2/hour",
        cache={"ttl_seconds": 60},
    )
    code = f"def f(c: Context): return c.call('{inner}', {{'n': '1'}})"
    outer = granted(
        admin, code, tools=[inner], roles=[both, outer_only], effect="read", cache={"ttl_seconds": 60}
    )
    app = admin.caller(both)
    first, second, third = (app.call(outer, user_id="ada") for _ in range(3))
    assert first.result == [app.name, "ada"]
    assert second.result == [app.name, "ada"]
    [child] = admin.rows("calls", parent_id=second["call_id"])
    assert second["cached"] is False
    assert child["cached"] is True
    assert child["door"] == "nested"
    assert child["request_id"] == second["call_id"]
    assert third.refusal == (424, "tool_error")
    assert third.error["retry"] is True
    assert admin.caller(outer_only).call(outer).refusal == (424, "unknown_tool")


def test_a_parents_secret_stays_out_of_its_childs_record(api):
    inner = api.tool("def echo(t: str): return t")
    code = f"def f(token: Annotated[str, {{'writeOnly': True}}], c: Context): c.call('{inner}', {{'t': 'is ' + token}})"
    answer = api.call(granted(api, code, tools=[inner]), {"token": "hunter2"})
    assert "hunter2" not in api.get("calls", parent_id=answer["call_id"]).text
    assert len(api.rows("calls", parent_id=answer["call_id"])) == 1


def test_depth_budget_and_deadline_are_shared(api):
    name = unique("down")
    granted(
        api,
        f"def f(n: int, c: Context): return n and c.call('{name}', {{'n': n - 1}})",
        name,
        tools=[name],
        effect="read",
    )
    assert api.call(name, {"n": 8}).result == 0
    assert "8 deep" in api.call(name, {"n": 9}).error["message"]
    many = granted(
        api, "def f(c: Context):\n  while True: c.call('add', {'a': 1, 'b': 1})", tools=["add"], effect="read"
    )
    assert "at most 256" in api.call(many).error["message"]

    slow = api.tool("import time\ndef f(): time.sleep(60)", timeout_seconds=120)
    answer = api.call(
        granted(api, f"def f(c: Context): c.call('{slow}')", tools=[slow], effect="read", timeout_seconds=0.5)
    )
    assert answer.refusal == (424, "timeout")
    assert api.rows("calls", tool=slow)[0]["outcome"] == "timeout"


def test_a_tool_that_has_called_a_write_is_not_repeated(api):
    write = api.tool("def f(): pass", effect="write")
    code = f"def f(c: Context): c.call('{write}'); raise ToolError('unavailable', 'Later.')"
    api.call(granted(api, code, tools=[write], effect="read", retries=3))
    assert len(api.rows("calls", tool=write)) == 1


def test_nested_calls_cannot_deadlock_a_full_pool(new_site):
    server = new_site.serve(sandbox_workers=2)
    name = granted(server.admin, "def f(c: Context): return c.call('add', {'a': 1, 'b': 1})", tools=["add"])
    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(lambda _: server.admin.call(name).result, range(16))) == [2] * 16
    assert len(server.sandbox_workers()) <= 2 * 3
