"""A call that starts after a change was acknowledged sees that change, in every process."""

import pytest

from tests.client import unique


@pytest.fixture
def both(server, other_server, admin):
    """A caller with one role, its tool, and a way to call that on both processes."""
    role, name = admin.role(), unique("rev")
    app = admin.caller(role)

    def call(arguments=None):
        answers = [app.at(process).call(name, arguments) for process in (other_server, server)]
        return [answer.result if answer["ok"] else answer.error["code"] for answer in answers]

    admin.tool("def rev(): return 0", name, roles=[role])
    assert call() == [0, 0]
    call.name, call.role, call.app = name, role, app
    return call


def test_code_with_the_cache_on(admin, both):
    for value in range(1, 6):
        admin.tool(f"def rev(): return {value}", both.name, cache={"ttl_seconds": 600})
        assert both() == [value, value]
        assert both() == [value, value]  # These come from the cache.
    admin.post(f"tools/{both.name}/rollback")
    assert both() == [4, 4]
    admin.patch(f"tools/{both.name}", {"enabled": False})
    assert both() == ["unknown_tool"] * 2


def test_schema(admin, both):
    admin.tool("def rev(n: int): return n", both.name)
    assert both() == ["invalid_input"] * 2
    assert both({"n": 1}) == [1, 1]


def test_roles(admin, both):
    admin.put(f"callers/{both.app.name}", {"roles": []})
    assert both() == ["unknown_tool"] * 2
    admin.put(f"callers/{both.app.name}", {"roles": [both.role]})
    assert both() == [0, 0]
    admin.patch(f"tools/{both.name}", {"roles": []})
    assert both() == ["unknown_tool"] * 2


def test_limits(admin, both):
    admin.patch(f"tools/{both.name}", {"rate_limit": "1/hour"})
    assert both() + both() == [0] + ["rate_limited"] * 3
    admin.patch(f"tools/{both.name}", {"rate_limit": "3/hour"})
    assert both() + both() == [0, 0] + ["rate_limited"] * 2


def test_revoked_keys(admin, both):
    admin.delete(f"keys/{admin.rows('keys', caller=both.app.name)[0]['id']}")
    assert both() == ["unauthenticated"] * 2


def test_disabled_callers(admin, both):
    admin.put(f"callers/{both.app.name}", {"roles": [both.role], "enabled": False})
    assert both() == ["unauthenticated"] * 2
