"""Calls whose results arrive as server-sent events."""

from tests.upstream import reply
from tests.waiting import wait_for

COUNT = "def count(n: int, fail: bool = False):\n  yield from ({'i': i, 't': 'a\\nb'} for i in range(n))\n  if fail: raise ToolError('broken', 'No more.')"
CHUNKS = [{"i": 0, "t": "a\nb"}, {"i": 1, "t": "a\nb"}]


def events_of(api, name, arguments=None):
    with api.stream(name, arguments) as (response, events):
        assert response.status_code == 200
        assert response.headers["Content-Type"] == "text/event-stream"
        return list(events)


def test_chunks_then_the_usual_reply(admin):
    name = admin.tool(COUNT, cache={"ttl_seconds": 60})
    for cached in (False, True):
        *chunks, (last, complete) = events_of(admin, name, {"n": 2})
        assert chunks == [("chunk", {"data": chunk}) for chunk in CHUNKS]
        assert last == "complete"
        assert complete["result"] == CHUNKS
        assert complete["cached"] == cached
        assert admin.record(complete)["result"] == CHUNKS
    assert admin.call(name, {"n": 1}).result == CHUNKS[:1]
    assert [event for event, _ in events_of(admin, "add", {"a": 1, "b": 1})] == ["complete"]


def test_failures_before_and_after_the_start(api):
    name = api.tool(COUNT)
    with api.stream(name, {}) as (response, _):
        assert response.status_code == 422
        assert response.headers["Content-Type"] == "application/json"
    events = events_of(api, name, {"n": 1, "fail": True})
    assert [event for event, _ in events] == ["chunk", "complete"]
    assert events[-1][1]["error"]["code"] == "broken"
    assert api.run("def f():\n  while True: yield 'x' * 100_000").refusal == (424, "resource_limit")


def test_chunks_arrive_as_they_happen(api, upstream):
    connection = api.connection("http", upstream.url)
    seen = []
    upstream.answers(reply(body=lambda _: wait_for(lambda: seen, "the first chunk", 20)))
    code = f"def f(c: Context):\n  yield 'first'\n  yield c.http('{connection}', 'GET', '/')"
    with api.stream(api.define("python", {"code": code, "connections": [connection]})["name"]) as (_, events):
        seen.append(next(events)[1]["data"])
        assert next(events) == ("chunk", {"data": ["first"]})


def test_a_client_that_leaves_stops_the_tool(default_server, api):
    name = api.tool("def f():\n  yield 1\n  while True: pass", timeout_seconds=300)
    before = default_server.sandbox_workers()
    with api.stream(name) as (_, events):
        next(events)
    [record] = wait_for(lambda: api.rows("calls", tool=name), "the record", 20)
    assert record["outcome"] == "cancelled"
    assert "client left" in record["error"]["message"]
    assert default_server.sandbox_workers() <= before
