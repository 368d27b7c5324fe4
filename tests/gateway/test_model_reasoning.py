"""A model's reasoning goes back as its provider demands, and rules that only some models have are met."""

import anthropic
import pytest

from tests.client import unique
from tests.provider_models import (
    Claude,
    ClaudeBehindOpenRouter,
    DeepSeek,
    Gpt,
    Mistral,
    Reasoner,
    thinking_in,
)
from tests.provider_replies import Stopped, turn_in
from tests.upstream import reply


def additions(count):
    return [[("add", {"a": n, "b": 1})] for n in range(count)]


def thinking_counts(provider):
    """Returns how many thinking blocks each request held."""
    return [sum(len(thinking_in(each)) for each in request.json["messages"]) for request in provider.requests]


def test_claude_keeps_its_thinking_when_the_loop_winds_up(api, provider):
    provider.says(*additions(2), "Done.")
    assert provider.run(api, "anthropic", "add", max_turns=2)["answer"] == "Done."
    assert thinking_counts(provider) == [0, 1, 2]
    assert "no more tools" in provider.requests[-1].json["messages"][-1]["content"]


def test_thinking_is_dropped_when_more_tools_are_found(api, provider):
    connection = provider.connect(api, "anthropic")
    role = api.role(connections=[connection])
    filler = {"kind": "sql", "spec": {"connection": "catalog", "query": "SELECT 1"}, "roles": [role]}
    tools = [filler | {"name": unique("filler"), "description": "Pad."} for _ in range(65)]
    tools[40]["description"] = "Count the narwhals."
    api.post("apply", {"tools": tools}).expect(200)
    provider.says([("search_tools", {"query": "narwhal"})], [(tools[40]["name"], {})], "One.")
    api.caller(role).post("agent/runs", {"connection": connection, "input": "Unicorns?"}).expect(200)
    assert thinking_counts(provider) == [0, 0, 1]


def test_thinking_after_a_shortened_result_is_dropped(api, provider):
    big = api.tool("def f(n: int): return str(n) * 19000")
    provider.says(*[[(big, {"n": n})] for n in range(6)], "Done.")
    provider.run(api, "anthropic", big).expect(200)
    assert thinking_counts(provider) == [0, 1, 2, 3, 4, 5, 1]


def test_claudes_thinking_is_minded_behind_a_gateway_too(api, provider):
    provider.model = ClaudeBehindOpenRouter()
    provider.says(*additions(2), "Done.")
    provider.run(api, "openai-chat", "add", max_turns=2).expect(200)
    assert ["reasoning_details" in request.body for request in provider.requests] == [False, True, False]


def test_a_blank_text_block_is_not_sent_back(api, provider):
    turn = turn_in("anthropic", additions(1)[0])
    turn["content"].insert(0, {"type": "text", "text": "\n\n"})
    provider.answers(reply(body=turn), provider.respond)
    assert provider.run(api, "anthropic", "add")["answer"] == "Hello."


def test_a_model_that_refuses_a_forced_call_is_told_to_make_one(api, provider):
    provider.model = Claude(takes_forced_choice=False)
    provider.says(*additions(1), "Done.")
    assert provider.run(api, "anthropic", "add", tool_choice="required")["answer"] == "Done."
    assert "Call a tool" in provider.requests[1].body


def test_the_output_limit_leaves_room_to_think_and_drops_to_what_a_model_takes(api, provider):
    provider.model = Claude(max_tokens=4096)
    provider.says(*additions(1), "Done.")
    provider.run(api, "anthropic", "add").expect(200)
    assert [request.json["max_tokens"] for request in provider.requests] == [32_000, 8192, 4096, 4096]


def test_a_refusal_that_no_remedy_ends_is_reported(api, provider):
    provider.model = Claude(max_tokens=10)
    assert "max_tokens: 1024 > 10" in provider.run(api, "anthropic").error["message"]


@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("openai-chat", DeepSeek()),
        ("openai-chat", Reasoner("reasoning_details", [{"type": "reasoning.encrypted", "data": "eA=="}])),
        ("openai-chat", Reasoner("a_field_of_next_year", {"state": 1})),
        ("openai-responses", Gpt(reasons=False)),
        ("gemini", None),
    ],
)
def test_the_assistants_message_goes_back_whole_and_the_session_continues(api, provider, name, model):
    provider.model = model
    ask = provider.chat(api, name, "add")
    first, second, third = additions(3)
    provider.says(first, second, "Done.", third, "Done again.")
    assert ask(max_turns=2)["answer"] == "Done."
    assert ask()["answer"] == "Done again."
    assert "skip_thought_signature" not in provider.requests[2].body


def test_encrypted_reasoning_goes_back_to_responses(api, provider):
    provider.says(*additions(1), "Done.")
    provider.run(api, "openai-responses", "add").expect(200)
    assert provider.requests[-1].json["input"][1]["encrypted_content"]


def test_gemini_continues_a_run_that_another_model_paused(api, provider):
    write = api.tool("def f(): return 1", effect="write", requires_approval=True)
    first, second = (provider.connect(api, name) for name in ("anthropic", "gemini"))
    user = api.user_of(write, connections=[first, second])
    provider.says([(write, {})], "Done.")
    paused = user.post("agent/runs", {"connection": first, "input": "Go."})
    api.post(f"approvals/{paused['approvals'][0]}/approve", {}).expect(200)
    assert (
        user.post("agent/runs", {"connection": second, "session_id": paused["session_id"]})["answer"]
        == "Done."
    )


def test_a_session_continues_after_a_run_that_ended_with_results(api, provider):
    provider.model = Mistral()
    ask = provider.chat(api, "openai-chat", "add")
    provider.says(*additions(1), Stopped("", "content_filter"), "Hello.")
    ask().expect(200)
    assert ask()["answer"] == "Hello."


def test_the_api_version_is_the_one_that_the_sdk_writes_for(api, provider):
    provider.run(api, "anthropic").expect(200)
    with anthropic.Anthropic(api_key="unused") as client:
        assert (
            provider.requests[0].headers["anthropic-version"] == client.default_headers["anthropic-version"]
        )
