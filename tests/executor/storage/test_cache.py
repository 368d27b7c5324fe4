"""The cache of results."""

import json

import pytest
from redis import Redis

from tests import servers
from tests.client import in_parallel
from tests.waiting import wait_for

RETURNS_A_NEW_VALUE = "import uuid\ndef fresh(a: int = 0, b: int = 0): return uuid.uuid4()"
CACHED = {"ttl_seconds": 600}


def test_caching_is_opt_in(admin):
    name = admin.tool(RETURNS_A_NEW_VALUE)
    assert admin.call(name).result != admin.call(name).result


def test_the_key_is_the_tool_and_its_canonical_arguments(admin):
    name = admin.tool(RETURNS_A_NEW_VALUE, cache=CACHED)
    first, again = admin.call(name, {"a": 1, "b": 2}), admin.call(name, '{"b": "2", "a": 1}')
    assert first["cached"] is False
    assert again["cached"] is True
    assert again.result == first.result
    assert admin.record(again)["cached"] is True
    assert admin.record(again)["result"] == first.result
    assert not admin.call(name, {"a": 2, "b": 1})["cached"]
    assert not admin.run(RETURNS_A_NEW_VALUE, {"a": 1, "b": 2}, cache=CACHED)["cached"]


def test_null_is_cached_and_entries_expire(admin):
    name = admin.tool("def nothing(): pass", cache={"ttl_seconds": 1})
    wait_for(lambda: admin.call(name)["cached"], "a hit")
    wait_for(lambda: not admin.call(name)["cached"], "the entry to expire")


def test_the_cache_never_answers_before_the_permission_check(admin):
    role = admin.role()
    name = admin.tool(RETURNS_A_NEW_VALUE, roles=[role], cache=CACHED | {"scope": "shared"})
    a, a_too, b = admin.caller(role), admin.caller(role), admin.caller()
    assert a.call(name).result == a_too.call(name).result
    refused = b.call(name)
    assert refused.refusal == (404, "unknown_tool")
    assert admin.record(refused)["outcome"] == "unknown_tool"


def test_each_caller_and_user_gets_their_own_result(admin):
    role = admin.role()
    name = admin.tool("def who(c: Context): return [c.caller, c.user_id]", roles=[role], cache=CACHED)
    callers = [admin.caller(role), admin.caller(role)]
    for cached in (False, True):
        for caller in callers:
            for user in (None, "ada"):
                answer = caller.call(name, user_id=user)
                assert answer.result == [caller.name, user]
                assert answer["cached"] == cached


def test_bound_arguments_are_part_of_a_shared_key(admin):
    name = admin.tool(
        "def f(who: str): return who", bind={"who": "user_id"}, cache=CACHED | {"scope": "shared"}
    )
    assert [admin.call(name, user_id=user).result for user in ("ada", "bob")] == ["ada", "bob"]


def test_failures_are_not_stored(admin):
    name = admin.tool("import uuid\ndef f(): raise ToolError('unavailable', str(uuid.uuid4()))", cache=CACHED)
    assert admin.call(name).error["message"] != admin.call(name).error["message"]


def test_redis_holds_json_and_no_secrets(production_server, redis):
    api = production_server.admin
    code = "def f(token: Annotated[str, {'writeOnly': True}], echo: bool): return token if echo else 'fine'"
    name = api.tool(code, cache=CACHED)
    for echo in (False, True):
        answers = [api.call(name, {"token": "s3cr3t-value", "echo": echo}) for _ in range(2)]
        assert answers[1]["cached"] != echo
    store = Redis.from_url(redis.url)
    [key] = store.keys(f"*:{name}:*")
    assert json.loads(store.get(key)) == "fine"
    assert b"s3cr3t" not in key


@pytest.fixture(scope="module")
def small_redis_server(tmp_path_factory):
    """Gives an admin's client for a server whose Redis has 8 MiB, and a client for that Redis."""
    redis = servers.Redis()
    site = servers.Site(tmp_path_factory.mktemp("small"), redis_url=redis.url)
    try:
        store = Redis(port=redis.port)
        store.config_set("maxmemory", "8mb")
        yield site.serve("--no-examples").admin, store
    finally:
        site.stop()
        redis.stop()


@pytest.mark.slow
@pytest.mark.parametrize("policy", ["volatile-lru", "allkeys-lru", "noeviction"])
def test_results_do_not_push_a_spent_limit_out_of_redis(small_redis_server, policy):
    api, store = small_redis_server
    store.flushall()
    store.config_set("maxmemory-policy", policy)
    limited = api.tool("def f(): return 1", rate_limit="1/hour")
    api.call(limited).expect(200)
    large = api.tool("def f(n: int, size: int): return 'é' * size", cache=CACHED, store_values=False)

    for number in range(60):
        api.call(large, {"n": number, "size": 100_000}).expect(200)
    hits = in_parallel(20, lambda _: api.call(large, {"n": 59, "size": 100_000}))
    too_large = [api.call(large, {"n": 0, "size": 600_000}) for _ in range(2)]

    assert api.call(limited).status == 429
    assert store.info("stats")["evicted_keys"] == 0
    assert {(hit["cached"], hit.result) for hit in hits} == {(True, "é" * 100_000)}
    assert [answer["cached"] for answer in too_large] == [False, False]


def test_a_redis_that_hides_its_memory_holds_limits_but_no_results(new_site, own_redis):
    Redis(port=own_redis.port).execute_command("ACL SETUSER default -info")
    server = new_site.serve("--no-examples", redis_url=own_redis.url)
    name = server.admin.tool(RETURNS_A_NEW_VALUE, cache=CACHED, rate_limit="2/hour")
    assert "Refuses the INFO command" in server.log
    assert [server.admin.call(name)["cached"] for _ in range(2)] == [False, False]
    assert server.admin.call(name).status == 429
    assert "Redis failed" not in server.log
