"""With `isolation: tool`, the callers and users of a version share its workers."""

import contextlib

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
