"""A last turn that holds no answer."""

import pytest

from executor.connections.providers.base import Turn
from gateway.agent.answers import answer_in
from tests.provider import APIS
from tests.provider_replies import Stopped

ADD = [("add", {"a": 1, "b": 2})]
RAW_CALL = '<tool_call>[{"name": "add", "arguments": {"a": 1, "b": 2}}]</tool_call>'


def answer_of(text):
    return answer_in(Turn(text, [], [], input_tokens=0, output_tokens=0, ending="finished"), {"add"})


@pytest.mark.parametrize(
    "text",
    [
        " \n",
        f"Let me check.\n{RAW_CALL}",
        '[TOOL_CALLS]add[ARGS]{"a": 1}',
        '<|python_tag|>{"name": "add"}',
        '<function=add>{"a": 1}</function>',
        "<|tool_calls_section_begin|>",
        "<\uff5ctool\u2581calls\u2581begin\uff5c>",
        '{"name": "add", "parameters": {"a": 1}}',
        '```json\n[{"name": "add", "arguments": {}}]\n```',
    ],
)
def test_a_call_written_as_text_is_no_answer(text):
    assert answer_of(text) == ""


@pytest.mark.parametrize(
    "text",
    [
        "Qwen writes `<tool_call>` first.",
        f"Like this:\n```\n{RAW_CALL}\n```",
        '{"name": "Ada", "parameters": 3}',
    ],
)
def test_an_answer_may_speak_of_calls(text):
    assert answer_of(text) == text


@pytest.mark.parametrize("name", APIS)
@pytest.mark.parametrize("last_turn", [ADD, RAW_CALL])
def test_a_model_that_calls_when_told_to_answer_gives_no_answer(api, provider, name, last_turn):
    ask = provider.chat(api, name, "add")
    provider.says(ADD, last_turn, "Hello.")
    run = ask(max_turns=1).expect(200)
    assert run["answer"] == ""
    assert run["has_answer"] is False
    assert run["unsupported"] is True
    assert run["stop_reason"] == "max_turns"
    assert [call["result"] for call in run["calls"]] == [3]
    assert ask()["has_answer"] is True
    assert "<tool_call>" not in provider.requests[-1].body


@pytest.mark.parametrize("name", APIS)
def test_an_empty_turn_is_not_called_answered(api, provider, name):
    provider.says(ADD, "")
    assert provider.run(api, name, "add")["stop_reason"] == "no_answer"


def test_a_turn_spent_on_thinking_is_cut_off_without_an_answer(api, provider):
    provider.says(Stopped("", "max_tokens"))
    run = provider.run(api, "anthropic")
    assert run["stop_reason"] == "cut_off"
    assert run["has_answer"] is False
