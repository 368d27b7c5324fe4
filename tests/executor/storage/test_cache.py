"""The cache of results."""

import json

from redis import Redis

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
    assert json.loads(json.loads(store.get(key))) == "fine"
    assert b"s3cr3t" not in key
