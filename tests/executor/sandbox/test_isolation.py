"""With `isolation: tool`, the callers and users of a version share its workers."""

import contextlib

import pytest

from tests.browsing import PageClient

COUNT = """
from toolcrib import Context
SEEN = []
def f(context: Context):
    SEEN.append(context.user_id)
    return [context.caller, SEEN]
"""


def new_workers(server, *calls):
    before = server.sandbox_workers()
    for client, name, user in calls:
        client.call(name, user_id=user).expect(200)
    return len(server.sandbox_workers() - before)


def test_callers_and_users_share_a_worker_only_while_the_policy_says_so(default_server, api):
    role = api.role()
    other = api.caller(role)
    name = api.tool(COUNT, roles=[role])
    assert api.get(f"tools/{name}")["isolation"] == "user"
    assert new_workers(default_server, (api, name, "a"), (api, name, "b"), (other, name, "a")) == 3

    api.patch(f"tools/{name}", {"isolation": "tool"}).expect(200)
    assert new_workers(default_server, (api, name, "a"), (api, name, "b"), (other, name, "c")) == 1
    api.tool(COUNT + "# A new version.", name)
    assert new_workers(default_server, (api, name, "a"), (other, name, None)) == 1

    api.patch(f"tools/{name}", {"isolation": "user"}).expect(200)
    assert new_workers(default_server, (api, name, None), (api, name, "d")) == 2


def test_each_call_in_a_shared_worker_has_fresh_state_and_its_own_context(api):
    role = api.role()
    other = api.caller(role)
    name = api.tool(COUNT, roles=[role], isolation="tool")
    assert api.call(name, user_id="a").result[1] == ["a"]
    assert other.call(name, user_id="b").result == [other.name, ["b"]]


def change_and_read(api, modules, change, read):
    """Return the answer to one user's change, and what the next user reads."""
    code = f"import {modules}\ndef f(is_first: bool):\n    if is_first:\n        {change}\n    return {read}"
    name = api.tool(code, isolation="tool")
    first = api.call(name, {"is_first": True}, user_id="a")
    return first, api.call(name, {"is_first": False}, user_id="b").result


@pytest.mark.parametrize(
    ("module", "change", "read", "default"),
    [
        ("csv", "csv.register_dialect('mine')", "'mine' in csv.list_dialects()", False),
        ("csv", "csv.register_dialect('excel', delimiter=';')", "csv.get_dialect('excel').delimiter", ","),
        ("csv", "csv.unregister_dialect('unix')", "'unix' in csv.list_dialects()", True),
        ("decimal", "decimal.BasicContext.prec = 3", "decimal.BasicContext.prec", 9),
        ("decimal", "decimal.ExtendedContext.prec = 3", "decimal.ExtendedContext.prec", 9),
    ],
)
def test_a_modules_settings_do_not_reach_the_next_user(api, module, change, read, default):
    first, seen_next = change_and_read(api, module, change, read)
    assert first.result != default
    assert seen_next == default


@pytest.mark.parametrize("target", ["json.dumps", "json.JSONEncoder"])
def test_wraps_cannot_pass_off_a_librarys_object_as_the_tools_own(api, target):
    change = f"functools.wraps(f)({target}); setattr({target}, 'kept', 1)"
    first, seen_next = change_and_read(api, "functools, json", change, f"hasattr({target}, 'kept')")
    assert seen_next is False
    assert first.refusal == (424, "tool_error")


def test_a_librarys_own_tables_are_kept_from_the_next_user_only_by_default(api):
    code = """
import hashlib
def f(word: str):
    hashlib.algorithms_available.add(word)
    return "first" in hashlib.algorithms_available
"""
    for isolation, is_seen in (("user", False), ("tool", True)):
        name = api.tool(code, isolation=isolation)
        api.call(name, {"word": "first"}, user_id="a").expect(200)
        assert api.call(name, {"word": "second"}, user_id="b").result is is_seen


def test_an_unknown_isolation_is_refused(api):
    answer = api.patch(f"tools/{api.tool(COUNT)}", {"isolation": "none"})
    assert answer.refusal == (422, "invalid_definition")
    assert "user" in answer.error["message"]


def test_the_pages_say_what_is_given_up(in_process_server, api):
    name = api.tool(COUNT)
    with contextlib.closing(PageClient(in_process_server, "admin")) as pages:
        assert "could pass one user's data to another" in pages.read(f"/tools/{name}/policy")
        assert "share its sandbox workers" not in pages.read(f"/tools/{name}")
        api.patch(f"tools/{name}", {"isolation": "tool"}).expect(200)
        assert "share its sandbox workers" in pages.read(f"/tools/{name}")
