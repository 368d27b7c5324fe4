"""Models leave line breaks and tabs unescaped inside the strings of their arguments' text."""

import json

import pytest

NOTE = "def note(text: str): return text"
TEXT = "one\ntwo\r\n\tthree\x1b"
SENT = f'{{"text": "{TEXT}"}}'


@pytest.mark.parametrize("sent", [SENT, f"```json\n{SENT}\n```", json.dumps(SENT)])
def test_they_are_read_as_themselves_and_noted(api, sent):
    answer = api.run(NOTE, sent)
    assert answer.result == TEXT
    assert "control character" in str(api.record(answer)["repairs"])


def test_in_a_list_that_is_sent_as_text(api):
    assert api.run("def f(lines: list[str]): return lines", {"lines": '["a\nb"]'}).result == ["a\nb"]


def test_in_a_batch_with_references(api):
    name = api.tool(NOTE)
    calls = [
        {"id": "first", "tool": name, "arguments": SENT},
        {"tool": name, "arguments": '{"text": "\n{{steps.first.result}}"}'},
    ]
    results = api.post("batch", {"calls": calls})["results"]
    assert [reply["result"] for reply in results] == [TEXT, f"\n{TEXT}"]


def test_in_a_models_turn(api):
    call = {"id": "c", "type": "function", "function": {"name": api.tool(NOTE), "arguments": SENT}}
    turn = {"provider": "openai-chat", "message": {"role": "assistant", "tool_calls": [call]}}
    assert api.post("tool-calls", turn)["messages"][-1]["content"] == TEXT


def test_over_mcp(api):
    params = {"name": api.tool(NOTE), "arguments": SENT}
    reply = api.post("/mcp", {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
    assert reply["result"]["content"][0]["text"] == TEXT


def test_in_the_agent_loop(api, provider):
    name = api.tool(NOTE)
    provider.says([(name, SENT)], "Done.")
    run = api.post("agent/runs", {"connection": provider.connect(api), "input": "Note it."})
    assert api.record(run["calls"][0])["result"] == TEXT


def test_a_secret_that_holds_one_is_masked(api):
    answer = api.run('def f(text: Annotated[str, {"writeOnly": True}]): return 1', SENT)
    assert api.record(answer)["arguments"] == {"text": "[masked]"}


def test_strict_arguments_refuse_them(api):
    assert api.run(NOTE, SENT, strict_arguments=True).refusal == (400, "bad_json")


def test_text_that_is_also_cut_off_is_refused(api):
    answer = api.run(NOTE, '{"text": "one\ntwo')
    assert answer.refusal == (400, "bad_json")
    assert "Unterminated string" in answer.error["message"]
