"""The MCP endpoint, with the official client and with raw messages."""

import asyncio
import json
import subprocess
import sys

import pytest
from mcp import Client, MCPError
from mcp.client.oauth import BearerAuth

from tests.client import unique
from tests.servers import ROOT
from tests.upstream import reply

NEWEST = "2026-07-28"


@pytest.fixture(params=["auto", "legacy"])
def session(request):
    """Runs an async function with the official client, once in the newest revision and once in an older one."""

    def run(api, work, query=""):
        async def connected():
            async with Client(
                f"{api.url}/mcp{query}", auth=BearerAuth(api.key), mode=request.param
            ) as client:
                assert (client.protocol_version == NEWEST) == (request.param == "auto")
                return await work(client)

        return asyncio.run(connected())

    return run


def rpc(api, method, params=None, path="/mcp", revision="2025-11-25", **headers):
    message = {"jsonrpc": "2.0", "id": 0, "method": method, "params": params or {}}
    return api.post(path, message, headers={"MCP-Protocol-Version": revision} | headers)


def test_a_key_lists_and_calls_its_own_tools(admin, session):
    trio = admin.tool("def trio(): return [1, 2, 3]", returns={"type": "array"})
    sign = admin.tool(
        'def f(n: int): return {"t": "größe 倉庫", "id": n + 2}', returns={"type": "object"}, effect="write"
    )
    user = admin.user_of(trio, sign)

    async def work(client):
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert {name: tools[name].annotations.read_only_hint for name in (trio, sign)} == {
            trio: True,
            sign: False,
        }
        assert "add" not in tools
        assert (await client.call_tool(trio)).content[0].text == "[1,2,3]"
        result = await client.call_tool(sign, {"n": "1152921504606846977"})
        assert result.content[0].text == '{"t":"größe 倉庫","id":1152921504606846979}'
        assert result.structured_content["id"] == 1152921504606846979
        refused = await client.call_tool(sign, {})
        assert refused.is_error is True
        assert "n: Required" in refused.content[0].text
        with pytest.raises(MCPError, match="No tool named 'add'"):
            await client.call_tool("add", {"a": 1, "b": 1})
        return result.meta["toolcrib/call_id"]

    record = admin.get(f"calls/{session(user, work)}")
    assert record["door"] == "mcp"
    assert record["caller"] == user.name


def test_progress_comes_from_a_streaming_tool(api, session):
    name = api.tool("def f():\n    yield 'one'\n    yield {'n': 2}")
    heard = []

    async def note(progress, total, message):
        heard.append((progress, message))

    result = session(api, lambda client: client.call_tool(name, progress_callback=note))
    assert heard == [(1, "one"), (2, '{"n":2}')]
    assert result.content[0].text == '["one",{"n":2}]'


def test_search_mode_offers_two_tools(api, session):
    async def work(client):
        assert [tool.name for tool in (await client.list_tools()).tools] == ["search_tools", "call_tool"]
        found = await client.call_tool("search_tools", {"query": "look up a course", "limit": "1"})
        assert [tool["name"] for tool in found.structured_content["tools"]] == ["get_course"]
        called = await client.call_tool("call_tool", {"name": "get_course", "arguments": {"id": "PY-101"}})
        assert called.structured_content["weeks"] == 6
        wrong = await client.call_tool("call_tool", {"name": "get_curse"})
        assert wrong.is_error is True
        assert "Did you mean get_course" in wrong.content[0].text
        assert (await client.call_tool("search_tools", {})).is_error

    session(api.user_of("get_course", "add"), work, "?mode=search")


def test_a_long_list_comes_in_pages(new_site):
    api = new_site.serve().admin
    spec = {"connection": "catalog", "query": "SELECT 1"}
    api.post(
        "apply",
        {
            "tools": [
                {"name": unique("t"), "kind": "sql", "description": "One.", "spec": spec} for _ in range(1001)
            ]
        },
    ).expect(200)
    first = rpc(api, "tools/list")["result"]
    second = rpc(api, "tools/list", {"cursor": first["nextCursor"]})["result"]
    names = [tool["name"] for tool in first["tools"] + second["tools"]]
    assert names == sorted(set(names))
    assert len(names) == 1006
    assert "nextCursor" not in second
    assert rpc(api, "tools/list", {"cursor": "nonsense"})["error"]["code"] == -32602


@pytest.mark.parametrize("path", ["/mcp", "/mcp/"])
def test_the_handshake_as_picky_clients_expect_it(api, path):
    opened = rpc(api, "initialize", {"protocolVersion": "2025-06-18"}, path).expect(200)
    assert opened["id"] == 0
    assert opened["result"]["protocolVersion"] == "2025-06-18"
    assert (
        rpc(api, "initialize", {"protocolVersion": "1999"}, path)["result"]["protocolVersion"] == "2025-11-25"
    )
    notified = api.post(path, {"jsonrpc": "2.0", "method": "notifications/initialized"})
    assert notified.status == 202
    assert notified.text == ""
    assert api.get(path).status == 405
    called = rpc(api, "tools/call", {"name": api.tool("def trio(): return [1, 2, 3]")}, path)
    assert called["result"]["structuredContent"] == {"result": [1, 2, 3]}
    pings = [{"jsonrpc": "2.0", "id": number, "method": "ping"} for number in (1, 2)]
    assert [each["id"] for each in api.post(path, pings).body] == [1, 2]


def test_a_client_of_the_first_revision_is_answered_in_it(api):
    opened = api.post(
        "/mcp",
        {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {"protocolVersion": "2024-11-05"}},
    )
    assert opened["result"]["protocolVersion"] == "2024-11-05"
    called = rpc(api, "tools/call", {"name": "add", "arguments": {"a": 2, "b": 3}}, revision="2024-11-05")
    assert called["result"]["content"] == [{"type": "text", "text": "5"}]
    assert "structuredContent" not in called["result"]


def test_a_refused_key_or_origin_gets_an_error_without_an_id(api):
    assert set(rpc(api.anonymous(), "tools/list").expect(401).body) == {"jsonrpc", "error"}
    assert set(rpc(api, "ping", Origin="https://other.example").expect(403).body) == {"jsonrpc", "error"}


def test_the_client_is_told_why_a_request_was_not_read(api, session):
    async def work(client):
        with pytest.raises(MCPError, match="larger than"):
            await client.call_tool("add", {"a": "1" * 5_000_000})

    session(api, work)


FETCH = """async ([url, key]) => {
    const headers = {"Content-Type": "application/json", "Authorization": `Bearer ${key}`, "Mcp-Method": "ping"};
    const body = JSON.stringify({jsonrpc: "2.0", id: 1, method: "ping"});
    const reply = await fetch(url, {method: "POST", headers, body});
    return [reply.status, reply.headers.get("WWW-Authenticate"), Object.keys(await reply.json())];
}"""


def test_a_page_of_an_allowed_origin_can_call(default_server, api, browser, upstream):
    upstream.answers(reply(body=b"<p>A client", Content_Type="text/html"))
    with browser.new_context() as context:
        page = context.new_page()
        page.goto(upstream.url)
        assert page.evaluate(FETCH, [f"{api.url}/mcp", api.key]) == [200, None, ["jsonrpc", "id", "result"]]
        metadata = f"{api.url}/.well-known/oauth-protected-resource/mcp"
        challenge = f'Bearer error="invalid_token", resource_metadata="{metadata}"'
        assert page.evaluate(FETCH, [f"{api.url}/mcp", "wrong"]) == [401, challenge, ["jsonrpc", "error"]]


def test_another_origin_gets_no_cors_headers(api):
    asked = {"Access-Control-Request-Method": "POST", "Origin": "https://other.example"}
    refused = api.anonymous().request("OPTIONS", "/mcp", headers=asked).expect(403)
    assert "Access-Control-Allow-Origin" not in refused.headers
    assert "Access-Control-Allow-Origin" not in rpc(api, "ping").headers


def test_bad_envelopes(api):
    assert rpc(api, "ping", Origin="https://other.example").status == 403
    assert rpc(api, "ping", Origin="http://localhost:6274").status == 200
    assert rpc(api.anonymous(), "tools/list").status == 401
    assert rpc(api, "ping", revision="2030-01-01")["error"]["code"] == -32022
    assert api.post("/mcp", content="{")["error"]["code"] == -32700
    for body in ([], 7, {"jsonrpc": "2.0", "id": None, "method": "ping"}, {"jsonrpc": "2.0", "id": 1}):
        assert api.post("/mcp", body).expect(400)["error"]["code"] == -32600
    meta = {
        "io.modelcontextprotocol/protocolVersion": NEWEST,
        "io.modelcontextprotocol/clientCapabilities": {},
    }
    for method, params, header, status, code in [
        ("tools/list", {}, "tools/list", 400, -32602),
        ("tools/list", {"_meta": meta}, "tools/call", 400, -32020),
        ("ping", {"_meta": meta}, "ping", 404, -32601),
    ]:
        answer = rpc(api, method, params, revision=NEWEST, **{"Mcp-Method": header})
        assert answer.status == status
        assert answer["error"]["code"] == code


def test_rate_limits_and_end_users_apply_over_mcp(api):
    name = api.tool("def f(who: str): return who", bind={"who": "user_id"}, rate_limit="1/hour")
    assert (
        rpc(api, "tools/call", {"name": name}, **{"Toolcrib-User": "ada"})["result"]["content"][0]["text"]
        == "ada"
    )
    error = json.loads(rpc(api, "tools/call", {"name": name})["result"]["content"][0]["text"])["error"]
    assert error["code"] == "rate_limited"
    assert error["retry_after_seconds"] > 0


@pytest.mark.slow
def test_the_example_client(api):
    environment = {"TOOLCRIB_URL": api.url, "TOOLCRIB_API_KEY": api.user_of("add").key}
    said = subprocess.check_output(
        [sys.executable, ROOT / "examples/apps/mcp_client.py"], env=environment, text=True
    )
    assert said.splitlines()[-1] == "5"
