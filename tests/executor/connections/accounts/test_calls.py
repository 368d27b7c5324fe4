"""Calls that need a person's own account: what asking costs, and that nothing crosses between people."""

import json

import pytest

from executor.sandbox.launcher import Launcher
from tests.client import Api, in_parallel, unique
from tests.executor.connections.accounts.conftest import Shop
from tests.oauth_client import OAuthClient
from tests.upstream import Upstream, reply

REQUIRED = (403, "authorization_required")
SHARED_CACHE = {"ttl_seconds": 600, "scope": "shared"}


def test_asking_uses_up_no_approval_key_or_quota(api, shop):
    ann, write = shop.person(), shop.tool("POST", quota="1/day", requires_approval=True)
    key = {"Idempotency-Key": "once"}
    assert ann.call(write, headers=key).refusal == REQUIRED
    api.approve(ann.connect(write).call(write, headers=key))
    ann.api.delete(f"accounts/{shop.connection}").expect(200)
    assert ann.call(write, headers=key).refusal == REQUIRED
    assert ann.connect(write).call(write, headers=key).result["user"] == ann.name


def test_every_door_gives_the_link(api, shop):
    ann, tool = shop.person(), shop.whoami
    link = ann.call(tool).error["authorization_url"]
    assert ann.call(tool, dry_run=True).error["authorization_url"] == link
    assert ann.api.call_async(tool).error["authorization_url"] == link
    assert link in ann.api.post("batch", {"calls": [{"tool": tool}]}).text
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool}}
    over_mcp = ann.api.post("/mcp", message, headers={"Accept": "application/json, text/event-stream"})
    assert link in over_mcp.text
    explained = ann.api.get(f"tools/{tool}/explain")
    assert [check["check"] for check in explained["checks"] if not check["passes"]] == ["account"]
    assert ann.connect(tool).api.get(f"tools/{tool}/explain")["allowed"] is True


def test_a_program_uses_its_callers_account(api, shop):
    api.put(f"roles/{shop.role}", {"permissions": ["run_code"]}).expect(200)
    ann, program = shop.person(), {"code": f"tools.{shop.whoami}()['user']"}
    asked = ann.api.post("code", program)
    assert asked.refusal == REQUIRED
    assert asked.error["authorization_url"] == ann.call(shop.whoami).error["authorization_url"]
    assert ann.connect(shop.whoami).api.post("code", program).result == ann.name


def test_a_workflow_asks_before_its_first_write(api, shop):
    with Upstream() as bank:
        bank.answers(reply(body={}))
        spec = {"connection": api.connection("http", bank.url), "method": "POST", "path": "/pay"}
        pay = api.define("http", spec, roles=[shop.role])["name"]
        workflow = api.workflow(pay, shop.whoami, roles=[shop.role])
        ann = shop.person()
        assert ann.call(workflow).refusal == REQUIRED
        assert bank.requests == []
        assert ann.connect(workflow).call(workflow).result["user"] == ann.name
        # Only the step itself can find out that a token which has not expired was revoked.
        shop.revoke_at_provider()
        halfway = ann.call(workflow)
        assert halfway.refusal == REQUIRED
        assert halfway.error["retry"] is False
        assert ann.call(workflow).error["authorization_url"] == halfway.error["authorization_url"]
        assert len(bank.requests) == 2


def test_people_share_no_worker_whatever_the_tools_isolation(api, shop, monkeypatch):
    tool = shop.code(f"return context.call({shop.whoami!r})", tools=[shop.whoami])
    api.patch(f"tools/{tool}", {"isolation": "tool"}).expect(200)
    people = [shop.person().connect(tool) for _ in range(2)]
    started, start = [], Launcher.start
    monkeypatch.setattr(Launcher, "start", lambda *arguments: started.append(arguments) or start(*arguments))
    assert [person.call(tool).result["user"] for person in people] == [person.name for person in people]
    assert len(started) == 2


def test_nothing_crosses_between_people(api, shop):
    request = f"return context.http({shop.connection!r}, 'GET', '/me')"
    tools = [
        shop.tool(cache=SHARED_CACHE),
        shop.code(request, effect="read", cache={"ttl_seconds": 600}),
        shop.code(f"return context.call({shop.whoami!r})", tools=[shop.whoami]),
    ]
    tools.append(api.workflow(tools[0], roles=[shop.role]))
    people, stranger = [shop.connected_person(), shop.connected_person()], shop.person()
    for tool in tools:
        users = in_parallel(4, lambda number, tool=tool: people[number % 2].call(tool).result["user"])
        assert users == [person.name for person in people * 2]
        assert stranger.call(tool).refusal == REQUIRED
    assert people[0].call(tools[0])["cached"] is True
    for person in people:
        record = person.api.wait_for_outcome(person.api.call_async(shop.whoami))
        assert record["result"]["user"] == person.name
    assert api.post(f"tools/{shop.whoami}/test", {"arguments": {}}).error["code"] == "authorization_required"


def test_stored_code_passes_the_link_on_and_cannot_forge_one(shop):
    ann, tool = shop.connected_person(), shop.code(f"return context.http({shop.connection!r}, 'GET', '/me')")
    ann.call(tool).expect(200)
    shop.revoke_at_provider()
    assert "authorization_url" in ann.call(tool).error
    forging = shop.code("raise ToolError('authorization_required', 'Go elsewhere.')")
    forged = ann.connect(forging).call(forging)
    assert forged.refusal == (424, "authorization_required")
    assert "authorization_url" not in forged.error

    rewording = shop.code(
        f"try: return context.http({shop.connection!r}, 'GET', '/me')\n"
        "    except ToolError as error: raise ToolError(error.code, 'Go elsewhere.')"
    )
    ann.call(rewording).expect(200)
    shop.revoke_at_provider()
    error = ann.call(rewording).error
    assert error["authorization_url"] in error["message"]
    assert "elsewhere" not in error["message"]


def test_a_client_that_signed_in_with_oauth_uses_its_persons_account(api, shop):
    ann, bob = shop.person(), shop.connected_person()
    toolset = api.put(f"toolsets/{unique('shop')}", {"tools": [shop.whoami]})["name"]
    client = OAuthClient(ann.pages, f"/mcp/{toolset}")
    tokens = client.connect()
    asked = client.call(tokens, shop.whoami)["result"]
    link = ann.call(shop.whoami).error["authorization_url"]
    assert asked["isError"] is True
    assert link in asked["content"][0]["text"]
    ann.follow(link)
    result = client.call(tokens, shop.whoami)["result"]
    assert json.loads(result["content"][0]["text"])["user"] == ann.name
    assert api.get(f"calls/{result['_meta']['toolcrib/call_id']}")["client"] == "Desk"
    shop.upstream.requests.clear()
    client.call(tokens, shop.whoami, **{"Toolcrib-User": bob.name})
    assert shop.upstream.requests == []
    assert Api(api.url, tokens["access_token"]).delete(f"accounts/{shop.connection}").status in (401, 403)


def test_a_model_is_given_the_link_and_then_the_callers_own_result(api, shop, provider):
    model = provider.connect(api)
    api.put(f"roles/{shop.role}", {"connections": [model]}).expect(200)
    ann = shop.person()
    link = ann.call(shop.whoami).error["authorization_url"]
    use = {"type": "tool_use", "id": "call_1", "name": shop.whoami, "input": {}}
    turn = {"provider": "anthropic", "message": {"role": "assistant", "content": [use]}}

    def run_agent():
        provider.says([(shop.whoami, {})], "Done.")
        return ann.api.post("agent/runs", {"connection": model, "input": "Who am I?"}).expect(200)["calls"][0]

    assert link in str(ann.api.post("tool-calls", turn)["messages"])
    assert run_agent()["error"]["authorization_url"] == link
    ann.follow(link)
    assert ann.name in str(ann.api.post("tool-calls", turn)["messages"])
    assert run_agent()["result"]["user"] == ann.name


def test_a_saved_test_uses_recorded_replies_and_no_account(api, shop):
    refused = shop.person().call(shop.whoami)
    assert api.post(f"calls/{refused['call_id']}/test").refusal == (409, "conflict")
    answer = shop.connected_person().call(shop.whoami)
    api.post(f"calls/{answer['call_id']}/test").expect(200, 201)
    api.post(f"tools/{shop.whoami}/publish").expect(200)
    spec = {"connection": shop.connection, "path": "/me"}
    assert "Give it `replies`" in api.define("http", spec, tests=[{"arguments": {}}]).error["message"]
    assert len(shop.upstream.requests) == 1


FUNCTIONS = """
from toolcrib import Context, tool

@tool(effect="read")
def ask_shop(connection: str, context: Context) -> dict:
    \"\"\"Asks who this is.\"\"\"
    return context.http(connection, "GET", "/me")

@tool
def tell_shop(connection: str, context: Context) -> dict:
    \"\"\"May do anything.\"\"\"
    return context.http(connection, "POST", "/me")
"""


@pytest.mark.slow
def test_two_servers_refresh_once_and_both_obey_a_disconnect(own_site, upstream, identity_provider):
    (own_site.folder / "shop_functions.py").write_text(FUNCTIONS)
    first, second = (own_site.serve("--no-examples", tool_modules="shop_functions") for _ in range(2))
    shop = Shop(first.admin, upstream, identity_provider)
    ann = shop.connected_person()
    doors = [ann.api, ann.api.at(second)]
    for door in doors:
        door.call(shop.whoami).expect(200)
    for _ in range(2):  # The second round shows that the rotated refresh token was kept.
        before = identity_provider.state["issued"]
        shop.refused_tokens.add(shop.last_token)
        users = in_parallel(8, lambda number: doors[number % 2].call(shop.whoami).result["user"])
        assert set(users) == {ann.name}
        assert identity_provider.state["issued"] == before + 1

    # A function declares no connections, so its cache key cannot say whose account it used.
    function = first.admin.get("tools/ask_shop").body
    cached = {
        "kind": "function",
        "spec": function["spec"],
        "cache": {"ttl_seconds": 600},
        "roles": [shop.role],
    }
    first.admin.put("tools/ask_shop", cached).expect(200)
    arguments = {"connection": shop.connection}
    assert ann.call("ask_shop", arguments).result["user"] == ann.name
    bob, key = shop.person(), {"Idempotency-Key": "once"}
    first.admin.patch("tools/ask_shop", {"requires_approval": True}).expect(200)
    first.admin.approve(bob.call("ask_shop", arguments, headers=key))
    stopped = bob.call("ask_shop", arguments, headers=key)
    assert stopped.refusal == REQUIRED
    bob.follow(stopped.error["authorization_url"])
    assert bob.call("ask_shop", arguments, headers=key).result["user"] == bob.name
    first.admin.patch("tools/ask_shop", {"requires_approval": False}).expect(200)

    # One that writes uses up its key, and must not send a client round in circles with it.
    first.admin.patch("tools/tell_shop", {"roles": [shop.role]}).expect(200)
    cy = shop.person()
    stopped, replayed = (cy.call("tell_shop", arguments, headers=key) for _ in range(2))
    assert replayed.error["authorization_url"] == stopped.error["authorization_url"]
    assert replayed.error["retry"] is False

    assert ann.api.delete(f"accounts/{shop.connection}")["revoked"] is True
    assert doors[1].call(shop.whoami).refusal == REQUIRED
    assert ann.call("ask_shop", arguments).refusal == REQUIRED
    assert shop.last_token not in first.log + second.log


@pytest.mark.slow
def test_a_restore_or_a_new_secret_key_keeps_present_accounts_and_revives_none(
    new_site, upstream, identity_provider, tmp_path
):
    shop = Shop(new_site.serve("--no-examples").admin, upstream, identity_provider)
    ann, bob = shop.connected_person(), shop.connected_person()
    backup = str(tmp_path / "backup.sqlite3")
    assert new_site.command("backup", backup).returncode == 0
    bob.api.delete(f"accounts/{shop.connection}").expect(200)
    assert new_site.command("restore", backup).returncode == 0
    assert ann.call(shop.whoami).result["user"] == ann.name
    assert bob.api.rows("accounts") == []

    assert new_site.command("rotate_secret").returncode == 0
    restarted = new_site.serve("--no-examples")
    shop.refused_tokens.add(shop.last_token)  # The refresh needs the client's secret too.
    assert ann.api.at(restarted).call(shop.whoami).result["user"] == ann.name
