"""A call that starts after a change was acknowledged sees that change, in every process."""

import pytest

from tests.client import unique


@pytest.fixture
def call_both(server, other_server, admin):
    """Returns a function that calls one tool on both servers, and gives each result or error code."""
    role = admin.role()
    name = unique("rev")
    app = admin.caller(role)

    def call(arguments=None):
        answers = [app.at(process).call(name, arguments) for process in (other_server, server)]
        return [answer.result if answer["ok"] else answer.error["code"] for answer in answers]

    admin.tool("def rev(): return 0", name, roles=[role])
    assert call() == [0, 0]
    call.name = name
    call.role = role
    call.app = app
    return call


def test_code_with_the_cache_on(admin, call_both):
    for value in range(1, 6):
        admin.tool(f"def rev(): return {value}", call_both.name, cache={"ttl_seconds": 600})
        assert call_both() == [value, value]
        assert call_both() == [value, value]  # These come from the cache.
    admin.post(f"tools/{call_both.name}/rollback")
    assert call_both() == [4, 4]
    admin.patch(f"tools/{call_both.name}", {"enabled": False})
    assert call_both() == ["unknown_tool"] * 2


def test_schema(admin, call_both):
    admin.tool("def rev(n: int): return n", call_both.name)
    assert call_both() == ["invalid_input"] * 2
    assert call_both({"n": 1}) == [1, 1]


def test_roles(admin, call_both):
    admin.put(f"callers/{call_both.app.name}", {"roles": []})
    assert call_both() == ["unknown_tool"] * 2
    admin.put(f"callers/{call_both.app.name}", {"roles": [call_both.role]})
    assert call_both() == [0, 0]
    admin.patch(f"tools/{call_both.name}", {"roles": []})
    assert call_both() == ["unknown_tool"] * 2


def test_limits(admin, call_both):
    admin.patch(f"tools/{call_both.name}", {"rate_limit": "1/hour"})
    assert call_both() + call_both() == [0] + ["rate_limited"] * 3
    admin.patch(f"tools/{call_both.name}", {"rate_limit": "3/hour"})
    assert call_both() + call_both() == [0, 0] + ["rate_limited"] * 2


def test_revoked_keys(admin, call_both):
    admin.delete(f"keys/{admin.rows('keys', caller=call_both.app.name)[0]['id']}")
    assert call_both() == ["unauthenticated"] * 2


def test_disabled_callers(admin, call_both):
    admin.put(f"callers/{call_both.app.name}", {"roles": [call_both.role], "enabled": False})
    assert call_both() == ["unauthenticated"] * 2
