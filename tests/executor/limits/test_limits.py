"""Rate limits."""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from tests.client import Api, in_parallel
from tests.servers import Redis
from tests.waiting import wait_for

ONE = "def f(): return 1"


def burst(clients, name, count):
    with ThreadPoolExecutor(count) as threads:
        return list(threads.map(lambda index: clients[index % len(clients)].call(name), range(count)))


def assert_exactly_50_of_200(admin, servers):
    name = admin.tool(ONE, rate_limit="50/hour")
    answers = burst([admin.at(server) for server in servers], name, 200)
    assert Counter(answer.status for answer in answers) == {200: 50, 429: 150}
    remaining = [int(answer.headers["X-RateLimit-Remaining"]) for answer in answers if answer.status == 200]
    assert sorted(remaining) == list(range(50))
    assert Counter(call["outcome"] for call in admin.rows("calls", tool=name, limit=1000)) == {
        "ok": 50,
        "rate_limited": 150,
    }


def test_200_parallel_calls_across_two_processes(admin, server, other_server):
    assert_exactly_50_of_200(admin, [server, other_server])


def test_200_parallel_calls_on_postgres_without_redis(new_site, postgres):
    new_site.settings["database_url"] = postgres.migrated_database()
    servers = [new_site.serve("--no-examples") for _ in range(2)]
    assert_exactly_50_of_200(servers[0].admin, servers)


def test_headers_and_refusal(admin):
    name = admin.tool(ONE, rate_limit="1/minute")
    first, second = admin.call(name), admin.call(name)
    assert first.headers["X-RateLimit-Limit"] == "1"
    assert first.headers["X-RateLimit-Remaining"] == "0"
    assert 0 < int(first.headers["X-RateLimit-Reset"]) - time.time() <= 61
    assert second.refusal == (429, "rate_limited")
    assert second.error["retry"] is True
    assert 0 < int(second.headers["Retry-After"]) <= 60
    assert "X-RateLimit-Limit" not in admin.call("add").headers


def test_a_limit_resets_when_its_window_ends(admin):
    name = admin.tool(ONE, rate_limit="1/second")
    wait_for(lambda: admin.call(name).status == 429, "the limit to bind")
    wait_for(lambda: admin.call(name).status == 200, "a new window")


def test_limits_belong_to_the_caller_not_the_key(admin):
    role = admin.role()
    name = admin.tool(ONE, roles=[role], rate_limit="1/hour")
    app = admin.caller(role)
    rotated = Api(admin.url, admin.post("keys", {"caller": app.name})["key"])
    assert [client.call(name).status for client in (app, rotated, admin.caller(role))] == [200, 429, 200]


def test_a_caller_gets_the_highest_limit_of_its_roles(admin):
    plain, slow, fast = admin.role(), admin.role(), admin.role()
    by_role = {slow: "100/day", fast: "5/minute"}
    name = admin.tool(ONE, roles=[plain, slow], rate_limit="2/hour", role_rate_limits=by_role)
    callers = [admin.caller(*roles) for roles in ([plain], [slow], [slow, fast])]
    assert [caller.call(name).headers["X-RateLimit-Limit"] for caller in callers] == ["2", "100", "5"]


def test_a_refused_caller_does_not_use_up_the_total(admin):
    role = admin.role()
    name = admin.tool(ONE, roles=[role], rate_limit="3/hour", total_rate_limit="5/hour")
    greedy, modest = admin.caller(role), admin.caller(role)
    assert Counter(answer.status for answer in burst([greedy], name, 20)) == {200: 3, 429: 17}
    assert [modest.call(name).status for _ in range(3)] == [200, 200, 429]
    assert "all callers" in modest.call(name).error["message"]


def test_without_redis_calls_go_on_and_limits_still_bind(new_site):
    redis = Redis()
    try:
        api = new_site.serve("--no-examples", redis_url=redis.url).admin
        name = api.tool(ONE, rate_limit="2/hour", cache={"ttl_seconds": 600})
        assert [api.call(name)["cached"] for _ in range(2)] == [False, True]
        redis.stop()
        assert [api.call(name)["cached"] for _ in range(2)] == [False, False]
        assert api.call(name).status == 429
        redis.start()
        other = api.tool(ONE, cache={"ttl_seconds": 600})
        wait_for(lambda: api.call(other)["cached"], "the cache to return")
    finally:
        redis.stop()


def test_parallel_calls_under_different_limits_are_counted_separately(admin):
    policies = [
        {"rate_limit": "3/hour"},
        {"rate_limit": "9/hour", "total_rate_limit": "5/day"},
        {"rate_limit": "7/day"},
    ]
    tools = [admin.tool("def f(): return 1", **policy) for policy in policies]
    answers = in_parallel(45, lambda number: admin.call(tools[number % 3]))
    left = [
        sorted(int(a.headers["X-RateLimit-Remaining"]) for a in answers[n::3] if a["ok"]) for n in range(3)
    ]
    assert left == [list(range(most)) for most in (3, 5, 7)]
