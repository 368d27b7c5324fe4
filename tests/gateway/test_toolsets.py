"""A toolset narrows every door that lists or calls tools, and grants nothing."""

import asyncio
import json
import subprocess
import sys
from types import SimpleNamespace

import pytest
from mcp import Client
from mcp.client.oauth import BearerAuth

from tests.client import Api, unique
from tests.gateway.test_mcp import rpc


@pytest.fixture(scope="module")
def made():
    return {}


@pytest.fixture
def cast(api, made):
    """The user may call `named`, `tagged` and `outside`. The toolset has `named`, `tagged` and `withheld`."""
    if api.url not in made:
        role, tag = api.role(), unique("tag")
        tools = {
            part: api.tool(
                f"def f(): return '{part}'", unique(f"parcel_{part}"), description="Parcels.", **policy
            )
            for part, policy in {
                "named": {"roles": [role]},
                "tagged": {"roles": [role], "tags": [tag]},
                "outside": {"roles": [role], "tags": [f"{tag}x"]},
                "withheld": {"tags": [tag]},
            }.items()
        }
        toolset = api.toolset(tools["named"], tags=[tag])
        seen = [tools["named"], tools["tagged"]]
        made[api.url] = SimpleNamespace(**tools, role=role, toolset=toolset, user=api.caller(role), seen=seen)
    return made[api.url]


def names(rows):
    return sorted(row["name"] for row in rows)


def listed(client, path):
    return names(rpc(client, "tools/list", path=path).expect(200)["result"]["tools"])


def call(client, toolset, name, arguments=None):
    return rpc(client, "tools/call", {"name": name, "arguments": arguments}, f"/mcp/{toolset}")


def tied_admin(api, toolset):
    return Api(api.url, api.post("keys", {"caller": "admin", "toolset": toolset}).expect(201)["key"])


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_the_official_client_gets_the_toolset_at_its_address(api, cast, mode):
    async def work():
        async with Client(
            f"{api.url}/mcp/{cast.toolset}", auth=BearerAuth(cast.user.key), mode=mode
        ) as client:
            assert [tool.name for tool in (await client.list_tools()).tools] == cast.seen
            assert (await client.call_tool(cast.tagged, {})).content[0].text == "tagged"

    asyncio.run(work())


def test_a_toolset_narrows_and_never_grants(cast):
    assert listed(cast.user, f"/mcp/{cast.toolset}/") == cast.seen
    assert cast.outside in listed(cast.user, "/mcp")
    for name in (cast.outside, cast.withheld):
        assert call(cast.user, cast.toolset, name)["error"]["data"]["code"] == "unknown_tool"
    advice = call(cast.user, cast.toolset, cast.outside + "x")["error"]["message"].partition("Did you mean")[
        2
    ]
    assert cast.named in advice
    assert cast.outside not in advice


def test_lists_and_search_take_a_toolset(api, cast):
    assert names(cast.user.rows("tools", toolset=cast.toolset)) == cast.seen
    assert names(cast.user.rows("tools", toolset=cast.toolset, q="parcels")) == cast.seen
    assert names(cast.user.get("tools", toolset=cast.toolset, provider="anthropic")["tools"]) == cast.seen
    assert names(api.rows("tools", toolset=cast.toolset, managed="true")) == [*cast.seen, cast.withheld]


@pytest.mark.parametrize("name", ["nowhere", "", "no such name"])
def test_an_unknown_toolset_never_means_all_tools(cast, name):
    assert cast.user.get("tools", toolset=name).refusal == (404, "not_found")
    batch = {"calls": [{"tool": cast.named}], "toolset": name}
    assert cast.user.post("batch", batch).refusal == (404, "not_found")


def test_a_stranger_cannot_tell_which_toolsets_exist(api, cast):
    assert rpc(cast.user, "tools/list", path="/mcp/nowhere").status == 404
    answers = [
        rpc(Api(api.url), "tools/list", path=f"/mcp/{name}").expect(401) for name in (cast.toolset, "no")
    ]
    assert answers[0].text == answers[1].text


def test_batches_and_turns_stay_within_the_toolset(cast):
    tools = (cast.named, cast.outside)
    results = cast.user.post("batch", {"calls": [{"tool": name} for name in tools], "toolset": cast.toolset})
    assert [result["ok"] for result in results["results"]] == [True, False]
    content = [{"type": "tool_use", "id": name, "name": name, "input": {}} for name in tools]
    turn = {"provider": "anthropic", "message": {"role": "assistant", "content": content}}
    [message] = cast.user.post("tool-calls", turn | {"toolset": cast.toolset})["messages"]
    assert [bool(block.get("is_error")) for block in message["content"]] == [False, True]


def test_an_agent_is_offered_the_toolset_on_every_turn(api, cast, provider):
    connection = provider.connect(api)
    user = api.caller(cast.role, api.role(connections=[connection]))
    provider.says([(cast.outside, {})], "It failed.")
    run = user.post("agent/runs", {"connection": connection, "input": "Go.", "toolset": cast.toolset})
    assert [sorted(request.tools) for request in provider.requests] == [cast.seen, cast.seen]
    assert api.record(run["calls"][0])["outcome"] == "unknown_tool"
    provider.says("Hello.")
    tied_admin(api, cast.toolset).post("agent/runs", {"connection": connection, "input": "Hi."}).expect(200)
    assert sorted(provider.requests[-1].tools) == [*cast.seen, cast.withheld]


def test_a_tied_key_is_narrowed_everywhere(api, cast):
    tied = api.caller(cast.role, toolset=cast.toolset)
    assert names(tied.rows("tools")) == cast.seen
    assert listed(tied, "/mcp") == cast.seen
    assert listed(tied, f"/mcp/{cast.toolset}") == cast.seen
    assert tied.call(cast.outside).refusal == (404, "unknown_tool")
    assert tied.get(f"tools/{cast.outside}").refusal == (404, "unknown_tool")
    assert tied.wait_for_outcome(tied.call_async(cast.named))["result"] == "named"


def test_a_tied_key_has_no_way_out(api, cast):
    tied, wider = tied_admin(api, cast.toolset), api.toolset(cast.outside)
    assert tied.call(cast.withheld).result == "withheld"
    assert rpc(tied, "tools/list", path=f"/mcp/{wider}").status == 403
    attempts = [
        tied.get("tools", toolset=wider),
        tied.post("batch", {"calls": [{"tool": cast.outside}], "toolset": wider}),
        tied.post("keys", {"caller": "admin"}),
        tied.put("callers/admin", {"admin": True, "password": "a-new-password"}),
        tied.put(f"toolsets/{cast.toolset}", {"tools": [cast.outside]}),
        tied.save("def f(): pass"),
        tied.get("export"),
    ]
    assert [attempt.status for attempt in attempts] == [403] * len(attempts)
    assert tied.post(f"tools/{cast.outside}/test", {"arguments": {}}).status == 404
    assert tied.get(f"calls/{api.call(cast.outside)['call_id']}").status == 404
    assert names(tied.rows("toolsets")) == [cast.toolset]


def test_a_toolset_is_deleted_only_after_its_keys(api, cast):
    toolset = api.toolset(cast.named)
    key = api.post("keys", {"caller": cast.user.name, "toolset": toolset})
    assert key["toolset"] == toolset
    assert api.delete(f"toolsets/{toolset}").refusal == (409, "conflict")
    api.delete(f"keys/{key['id']}").expect(204)
    api.delete(f"toolsets/{toolset}").expect(204)
    assert rpc(cast.user, "tools/list", path=f"/mcp/{toolset}").status == 404
    for name in (toolset, ""):
        assert api.post("keys", {"caller": cast.user.name, "toolset": name}).paths == ["toolset"]


def test_a_change_binds_the_next_call(admin):
    tag = unique("tag")
    first, second = admin.tool("def f(): return 1", tags=[tag]), admin.tool("def f(): return 2")
    toolset = admin.toolset(tags=[tag.upper(), "other"])
    tied = tied_admin(admin, toolset)
    assert tied.call(first).result == 1
    assert tied.call(second).status == 404
    admin.put(f"toolsets/{toolset}", {"tools": [second]}).expect(200)
    assert tied.call(first).status == 404
    assert listed(admin, f"/mcp/{toolset}") == [second]


def test_a_tool_reaches_what_it_declares_within_the_callers_roles(api, cast):
    flow, too_far = (api.workflow(step, roles=[cast.role]) for step in (cast.outside, cast.withheld))
    spec = {
        "code": f"def f(context: Context): return context.call('{cast.outside}', {{}})",
        "tools": [cast.outside],
    }
    code = api.define("python", spec, roles=[cast.role]).expect(201)["name"]
    tied = api.caller(cast.role, toolset=api.toolset(flow, too_far, code, cast.withheld))
    assert "outside" in json.dumps(tied.call(flow).result)
    assert tied.call(flow, dry_run=True).status == 200
    assert tied.call(code).result == "outside"
    assert tied.call(too_far).error["code"] == "unknown_tool"


def test_a_step_outside_the_toolset_still_needs_its_approval(api):
    guarded = api.tool("def f(): return 'paid'", requires_approval=True)
    flow = api.workflow(guarded)
    user = api.user_of(guarded, flow)
    tied = Api(api.url, api.post("keys", {"caller": user.name, "toolset": api.toolset(flow)})["key"])
    waiting = tied.call(flow)
    assert tied.get(f"approvals/{waiting.error['approval_id']}")["status"] == "pending"
    assert tied.get(f"approvals/{user.call(guarded).error['approval_id']}").status == 404
    api.approve(waiting)
    assert "paid" in json.dumps(tied.call(flow).result)


def test_search_mode_searches_and_calls_within_the_toolset(api, cast):
    toolset = api.toolset(cast.named, mode="search", ignore_arguments=["sessionId"])
    assert listed(cast.user, f"/mcp/{toolset}") == ["call_tool", "search_tools"]
    found = call(cast.user, toolset, "search_tools", {"query": "parcels", "sessionId": "s"})
    assert names(found["result"]["structuredContent"]["tools"]) == [cast.named]
    assert call(cast.user, toolset, "call_tool", {"name": cast.outside})["result"]["isError"] is True
    called = call(cast.user, toolset, "call_tool", {"name": cast.named, "sessionId": "s"})["result"]
    record = api.record({"call_id": called["_meta"]["toolcrib/call_id"]})
    assert record["result"] == "named"
    assert [repair["path"] for repair in record["repairs"]] == ["sessionId"]


def test_extras_are_dropped_and_reported_but_real_parameters_stay(api):
    name = api.tool("def f(action: str = 'none'): return action", strict_arguments=True)
    flow = api.define("workflow", {"steps": [{"tool": "add", "arguments": {"a": 1, "b": 2}}]})["name"]
    tied = tied_admin(api, api.toolset(name, flow, ignore_arguments=["action", "sessionId", "a"]))
    sent = {"action": "send", "sessionId": "s"}
    answer = tied.call(name, sent)
    assert answer.result == "send"
    assert [repair["path"] for repair in api.record(answer)["repairs"]] == ["sessionId"]
    assert api.record(answer)["arguments"] == {"action": "send"}
    assert tied.call(name, {"other": 1}).paths == ["other"]
    assert api.call(name, sent).paths == ["sessionId"]
    assert tied.call(flow, sent).status == 200


@pytest.mark.parametrize(
    "schema",
    [
        {"allOf": [{"$ref": "#/$defs/base"}], "$defs": {"base": {"properties": {"action": {}}}}},
        {"patternProperties": {"^act": {}}},
        {"required": ["action"]},
    ],
)
def test_a_parameter_is_kept_however_the_schema_declares_it(api, schema):
    name = api.tool("def f(**given): return given", parameters={"type": "object"} | schema)
    tied = tied_admin(api, api.toolset(name, ignore_arguments=["action", "sessionId"]))
    assert tied.call(name, {"action": 1, "sessionId": 2}).result == {"action": 1}


def test_explain_knows_toolsets_and_tied_keys(api, cast):
    def failing(tool, caller, **query):
        checks = api.get(f"tools/{tool}/explain", caller=caller.name, **query)["checks"]
        return [check["check"] for check in checks if not check["passes"]]

    assert failing(cast.tagged, cast.user, toolset=cast.toolset) == []
    assert failing(cast.outside, cast.user, toolset=cast.toolset) == ["toolset"]
    assert failing(cast.withheld, cast.user, toolset=cast.toolset) == ["role"]
    tied = api.caller(cast.role, toolset=cast.toolset)
    assert failing(cast.named, tied) == []
    assert failing(cast.outside, tied) == ["key"]


def test_the_commands_and_the_library_take_a_toolset(api, default_server, provider, tmp_path):
    site, toolset = default_server.site, api.toolset("add")
    key = site.command("key", "create", "admin", "--toolset", toolset).stdout.strip()
    assert names(Api(api.url, key).rows("tools")) == ["add"]

    (tmp_path / "suite.yaml").write_text("- {prompt: Sum, tool: add}")
    provider.says([("add", {"a": 1, "b": 2})])
    options = ("--connection", provider.connect(api), "--toolset", toolset, "--runs", "1")
    assert site.command("eval", tmp_path / "suite.yaml", *options).returncode == 0
    assert list(provider.requests[0].tools) == ["add"]

    program = f"""import toolcrib
print(*[tool["name"] for tool in toolcrib.list_tools("admin", toolset="{toolset}")])
print(toolcrib.call("search_courses", caller="admin", toolset="{toolset}")["error"]["code"])"""
    ran = subprocess.run(
        [sys.executable, "-c", program], env=site.environment(), capture_output=True, text=True, check=True
    )
    assert ran.stdout.split() == ["add", "unknown_tool"]


def test_a_tag_matches_only_a_whole_tag(api):
    tag = unique("tag")
    second = api.tool("def f(): pass", tags=["first", tag])
    api.tool("def f(): pass", tags=[f'x"{tag}', f"{tag}x"])
    assert names(api.rows("tools", toolset=api.toolset(tags=[tag, ",", "%"]))) == [second]
