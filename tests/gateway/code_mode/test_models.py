"""Code mode as a model meets it: over MCP, in the agent loop and in the playground."""

import asyncio
import json

import pytest
from mcp import Client
from mcp.client.oauth import BearerAuth
from playwright.sync_api import expect

from tests.browsing import PageClient, check_accessibility, fill, press, sign_in
from tests.oauth_client import OAuthClient, rpc
from tests.provider import APIS
from tests.servers import PASSWORD
from tests.upstream import reply

SUM = "sum(tools.add(a=n, b=1) for n in range(4))"


def program(code):
    return [("run_code", {"code": code})]


@pytest.mark.parametrize("era", ["auto", "legacy"])
def test_the_official_client_finds_tools_and_runs_programs(api, programmer, pay, refund, era):
    draw = api.tool("from toolcrib import Image\ndef f(): return Image(b'GIF89a', 'image/gif')")
    user = programmer("add", pay, refund, draw)

    async def work():
        async with Client(f"{api.url}/mcp?mode=code", auth=BearerAuth(user.key), mode=era) as client:
            assert [tool.name for tool in (await client.list_tools()).tools] == ["search_tools", "run_code"]
            found = await client.call_tool("search_tools", {"query": "add"})
            assert "def add(" in found.content[0].text
            summed = await client.call_tool("run_code", {"code": SUM})
            assert summed.structured_content == {
                "result": 10,
                "output": "",
                "calls": [{"tool": "add", "line": 1, "ok": True, "wrote": False, "count": 4}],
            }
            drawn = await client.call_tool("run_code", {"code": f"tools.{draw}()"})
            assert [block.type for block in drawn.content] == ["text", "image"]
            held = await client.call_tool(
                "run_code", {"code": f"tools.{pay}(cents=1)\ntools.{refund}(cents=1)"}
            )
            assert held.is_error
            return json.loads(held.content[0].text)["error"]

    error = asyncio.run(work())
    assert error["code"] == "approval_required"
    assert error["line"] == 2
    assert error["retry"] is False
    assert error["approval_id"] in error["approval_url"]
    assert error["calls"][0]["arguments"] == {"cents": 1}


def test_a_second_server_runs_the_program_that_the_first_held_for_approval(server, other_server):
    first = server.admin
    guarded = first.tool("def f(n: int): return n * 2", requires_approval=True)
    user = first.user_of("add", guarded, permissions=["run_code"])
    body, key = {"code": f"tools.{guarded}(n={SUM})"}, {"Idempotency-Key": "k"}
    first.approve(user.post("code", body, headers=key))
    done = user.at(other_server).post("code", body, headers=key)
    assert done.result == 20
    assert len(first.rows("calls", parent_id=done["call_id"])) == 5
    assert user.post("code", body, headers=key).body == done.body

    async def over_mcp():
        async with Client(f"{other_server.url}/mcp?mode=code", auth=BearerAuth(user.key)) as client:
            return await client.call_tool("run_code", {"code": SUM})

    assert asyncio.run(over_mcp()).structured_content["result"] == 10


def test_a_cancelled_program_finishes_its_write_and_makes_no_other(programmer, pay, upstream):
    user, session = programmer(pay), {"Mcp-Session-Id": "a" * 32}

    def cancel_then_answer(handler, request):
        notice = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}}
        user.post("/mcp?mode=code", notice, headers=session)
        reply(body={}, delay=0.3)(handler, request)

    upstream.answers(cancel_then_answer)
    params = {"name": "run_code", "arguments": {"code": f"tools.{pay}(cents=1)\ntools.{pay}(cents=2)"}}
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    error = json.loads(user.post("/mcp?mode=code", message, headers=session).result["content"][0]["text"])[
        "error"
    ]
    assert error["code"] == "cancelled"
    assert [call["ok"] for call in error["calls"]] == [True]
    assert len(upstream.requests) == 1


@pytest.mark.parametrize("may_run_code", [True, False])
def test_an_oauth_token_carries_the_persons_permission_to_a_code_toolset(
    api, in_process_server, may_run_code
):
    role = api.role(*["run_code"] * may_run_code)
    tool = api.tool("def f(): return 7", roles=[role])
    path = f"/mcp/{api.toolset(tool, mode='code')}"
    person = PageClient(in_process_server, api.caller(role, password=PASSWORD).name)
    client = OAuthClient(person, path)
    assert ("from Python code" in person.get(client.consent_address()).text) is may_run_code
    token = client.connect()["access_token"]
    params = {"name": "run_code", "arguments": {"code": f"tools.{tool}()"}}
    result = rpc(api.url, token, "tools/call", params, path)["result"]
    assert result["isError"] is not may_run_code
    assert ('"result":7' if may_run_code else "permission run_code") in result["content"][0]["text"]


@pytest.fixture
def chat(api, programmer, provider):
    def start(*tools, model_api="openai-chat"):
        connection = provider.connect(api, model_api)
        user = programmer(*tools, connections=[connection])
        return lambda **fields: user.post(
            "agent/runs", {"connection": connection, "session_id": "s"} | fields
        )

    return start


@pytest.mark.parametrize("model_api", APIS)
def test_the_agent_searches_mends_its_program_and_answers(api, chat, provider, model_api):
    provider.says([("search_tools", {})], program(f"return {SUM}"), program(SUM), "Ten.")
    run = chat("add", model_api=model_api)(input="Add.", toolset=api.toolset("add", mode="code"))
    assert run["answer"] == "Ten."
    assert run["unsupported"] is False
    assert len(run["calls"][1]["calls"]) == 4
    assert list(provider.requests[0].tools) == ["search_tools", "run_code"]
    signatures, mistake, result = provider.requests[-1].results
    assert "def add(" in signatures
    assert "Leave out return" in mistake
    assert json.loads(result)["result"] == 10


def test_the_agent_needs_the_permission_before_it_asks_the_model(api, provider):
    assert provider.run(api, "openai-chat", "add", mode="code").refusal == (403, "forbidden")
    assert not provider.requests


def test_a_failure_that_the_program_hides_leaves_the_answer_unsupported(chat, provider):
    provider.says(program("try: tools.add()\nexcept ToolError: pass"), "Fine.")
    assert chat("add")(input="Add.", mode="code")["unsupported"] is True


def test_a_paused_program_runs_again_if_it_had_not_written(api, chat, provider, refund, upstream):
    provider.says(program(f"print('x' * 30000)\ntools.{refund}(cents=1)"), "Done.")
    ask = chat(refund)
    [approval] = ask(input="Refund.", mode="code")["approvals"]
    api.post(f"approvals/{approval}/approve").expect(200)
    assert ask()["answer"] == "Done."
    assert len(upstream.requests) == 1


def test_a_paused_program_that_wrote_is_left_to_the_model(api, chat, provider, pay, refund, upstream):
    rest = f"tools.{refund}(cents=2)"
    provider.says(
        program(f"tools.{pay}(cents=1)\n{rest}") + program(f"tools.{pay}(cents=3)"), program(rest), "Done."
    )
    ask = chat(pay, refund)
    [approval] = ask(input="Pay.", mode="code")["approvals"]
    api.post(f"approvals/{approval}/approve").expect(200)
    assert ask()["answer"] == "Done."
    assert [json.loads(request.body)["cents"] for request in upstream.requests] == [1, 2]
    assert "was not run again" in provider.requests[-1].results[0]


def test_the_playground_and_the_record_show_the_program(page, default_server, api, provider):
    provider.says(program("x = tools.add(a=1, b=2)  # <b>three</b>\nx / 0"), program(SUM), "Ten.")
    connection = provider.connect(api)
    sign_in(page, default_server)
    page.goto(f"{default_server.url}/playground?connection={connection}")
    page.get_by_label("Mode", exact=False).last.select_option("code")
    fill(page, Message="Add.")
    press(page, "Send")
    expect(page.locator(".answer")).to_have_text("Ten.")
    expect(page.locator(".step summary").last).to_contain_text("run_code ok 4 calls")
    page.locator(".step summary").first.click()
    expect(page.locator(".program .stopped")).to_have_text("x / 0")
    check_accessibility(page)
    page.goto(default_server.url + page.locator(".step > a").first.get_attribute("href"))
    expect(page.locator(".program li").first).to_contain_text("# <b>three</b>")
    expect(page.locator(".waterfall")).to_contain_text("line 1 add")
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.locator(".waterfall .clipped").first.evaluate("name => name.scrollWidth <= name.clientWidth")
