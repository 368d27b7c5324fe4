"""One request holds only so many bytes of results. A call past that total says so, and whether it ran."""

import json

import pytest

from executor.core.config import config
from tests.provider import turn_in
from tests.upstream import reply

# Two of these fit in the total, and a third does not.
RESULT = "x" * 10_000
PAST_THE_TOTAL = ["ok", "ok", "resource_limit", "too_large"]


@pytest.fixture(autouse=True)
def small_total(monkeypatch):
    monkeypatch.setitem(vars(config), "max_result_bytes", 20_000)
    monkeypatch.setitem(vars(config), "max_total_result_bytes", 25_000)


@pytest.fixture
def pay(api, upstream):
    upstream.answers(reply(body=RESULT))
    return api.payment_tool(upstream)


def steps(tool, count):
    return [{"tool": tool, "arguments": {"cents": cents}} for cents in range(count)]


def code_of(document):
    return "ok" if document["ok"] else document["error"]["code"]


def recorded(api, tool):
    return [row["outcome"] for row in reversed(api.rows("calls", tool=tool))]


def mcp_batch(api, method, all_params):
    messages = [
        {"jsonrpc": "2.0", "id": number, "method": method, "params": params}
        for number, params in enumerate(all_params)
    ]
    return api.post("/mcp", messages).expect(200).body


def test_a_call_past_the_total_says_whether_it_ran_and_so_does_its_record(api, upstream, pay):
    results = api.post("batch", {"calls": steps(pay, 4), "sequential": True})["results"]
    assert [code_of(result) for result in results] == PAST_THE_TOTAL
    assert len(upstream.requests) == 3
    dropped, not_run = results[2:]
    assert dropped["error"]["message"].startswith("The tool ran")
    assert dropped["error"]["retry"] is False
    assert not_run["error"]["message"].startswith("Not run")
    for result in (dropped, not_run):
        assert "25,000 bytes" in result["error"]["message"]
        assert api.record(result)["error"] == result["error"]
        assert api.record(result)["result"] is None


def test_parallel_calls_keep_to_the_total(api, upstream, pay):
    codes = [code_of(result) for result in api.post("batch", {"calls": steps(pay, 40)})["results"]]
    assert codes.count("ok") == 2
    assert codes.count("resource_limit") == len(upstream.requests) - 2
    assert codes.count("too_large") == 40 - len(upstream.requests)


def test_a_batch_sent_again_never_says_that_a_write_which_ran_did_not(api, upstream, pay, monkeypatch):
    def send():
        body = {"calls": steps(pay, 4), "sequential": True}
        return api.post("batch", body, headers={"Idempotency-Key": pay})["results"]

    with monkeypatch.context() as roomy:
        roomy.setitem(vars(config), "max_total_result_bytes", 100_000)
        assert [code_of(result) for result in send()] == ["ok"] * 4
    again = send()
    assert [code_of(result) for result in again] == ["ok", "ok", "resource_limit", "resource_limit"]
    assert "ran when this call was first sent" in again[3]["error"]["message"]
    assert len(upstream.requests) == 4


def test_cached_results_count(api):
    name = api.tool("def f(): return 'x' * 10_000", cache={"ttl_seconds": 60})
    results = api.post("batch", {"calls": [{"tool": name}] * 3, "sequential": True})["results"]
    assert [code_of(result) for result in results] == ["ok", "ok", "too_large"]


def test_a_models_turn_keeps_to_the_total(api, pay):
    turn = turn_in("openai-chat", [(pay, {"cents": cents}) for cents in range(4)])
    body = {"provider": "openai-chat", "message": turn["choices"][0]["message"]}
    messages = api.post("tool-calls", body)["messages"]
    assert [json.loads(message["content"])["error"]["code"] for message in messages[2:]] == PAST_THE_TOTAL[2:]
    assert recorded(api, pay) == PAST_THE_TOTAL


def test_an_mcp_batch_keeps_to_the_total(api, pay):
    calls = [{"name": pay, "arguments": {"cents": cents}} for cents in range(4)]
    replies = mcp_batch(api, "tools/call", calls)
    assert [each["result"]["isError"] for each in replies] == [False, False, True, True]
    assert recorded(api, pay) == PAST_THE_TOTAL


def test_the_lists_of_tools_in_an_mcp_batch_count(api):
    user = api.user_of(api.tool("def f(): pass", description=RESULT))
    replies = mcp_batch(user, "tools/list", [{}] * 3)
    assert "result" in replies[0]
    assert replies[2]["error"]["data"]["code"] == "too_large"


def test_the_turns_of_an_agent_run_share_the_total(api, provider, pay):
    provider.says(*([(pay, {"cents": cents})] for cents in range(4)), "Done.")
    run = api.post("agent/runs", {"connection": provider.connect(api), "input": "Pay."}).expect(200)
    assert [code_of(call) for call in run["calls"]] == PAST_THE_TOTAL
    assert recorded(api, pay) == PAST_THE_TOTAL


def workflow(api, tool, count):
    return api.define("workflow", {"steps": steps(tool, count), "sequential": True, "output": "done"})["name"]


def test_a_workflows_steps_keep_to_the_total(api, pay):
    answer = api.call(workflow(api, pay, 4))
    assert answer.refusal == (424, "resource_limit")
    assert f"The step 2 ({pay}) failed: The tool ran" in answer.error["message"]
    assert recorded(api, pay) == ["ok", "ok", "resource_limit", "skipped"]


def test_a_workflow_shares_the_total_of_its_batch_until_it_ends(api, pay):
    flow = {"tool": workflow(api, pay, 2)}
    calls = [flow, flow, *steps(pay, 1), flow]
    results = api.post("batch", {"calls": calls, "sequential": True})["results"]
    assert [code_of(result) for result in results] == ["ok", "ok", "ok", "resource_limit"]


def test_code_may_read_any_number_of_results_one_after_another(api, pay):
    code = (
        f"def f(context: Context): return sum(len(context.call('{pay}', {{'cents': 1}})) for _ in range(5))"
    )
    name = api.define("python", {"code": code, "tools": [pay]})["name"]
    assert api.call(name).result == 50_000


def poster(api, upstream, body):
    """Publishes a tool that posts this body four times."""
    connection = api.connection("http", upstream.url)
    request = f"context.http('{connection}', 'POST', '/', json={body})"
    code = f"def f(context: Context):\n    for _ in range(4): {request}"
    return api.define("python", {"code": code, "connections": [connection]}).expect(201)["name"]


def test_a_record_says_which_answers_were_too_large_to_keep(api, upstream):
    upstream.answers(reply(body=RESULT))
    exchanges = api.record(api.call(poster(api, upstream, "1")).expect(200))["exchanges"]
    assert exchanges[0]["result"] == RESULT
    assert [exchange.get("omitted") for exchange in exchanges] == [None, "answer", "answer", "answer"]


def test_a_record_counts_the_requests_that_were_too_large_to_keep(api, upstream):
    exchanges = api.record(api.call(poster(api, upstream, "'x' * 10_000")).expect(200))["exchanges"]
    assert exchanges[1:] == [{"omitted": "requests", "count": 3}]
    assert len(upstream.requests) == 4
