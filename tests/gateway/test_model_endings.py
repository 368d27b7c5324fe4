"""Turns that end early, are refused or fail, in each provider's words, and what they cost."""

import json

import pytest

from tests.provider import APIS
from tests.provider_replies import Stopped, turn_in
from tests.upstream import reply

CUT_OFF = [
    ("openai-chat", "length"),
    ("openai-chat", "model_length"),
    ("openai-responses", "max_output_tokens"),
    ("anthropic", "max_tokens"),
    ("anthropic", "model_context_window_exceeded"),
    ("anthropic", "schema_enforcement_failed"),
]
REFUSED = [
    ("openai-chat", "content_filter"),
    ("openai-responses", "content_filter"),
    ("anthropic", "refusal"),
]
GEMINI = [("gemini", reason) for reason in ("MAX_TOKENS", "SAFETY", "MALFORMED_FUNCTION_CALL", "OTHER")]


@pytest.fixture
def purge(api, upstream):
    """A write whose every parameter is optional, so that a call without arguments is valid."""
    spec = {"connection": api.connection("http", upstream.url), "method": "POST", "path": "/purge"}
    return api.define("http", spec)["name"]


def without_arguments(name, tool):
    return [(tool, "" if name.startswith("openai") else {})]


def test_the_calls_of_an_unfinished_turn_are_answered_without_a_run(api, upstream, purge):
    for name, reason in [*CUT_OFF, *REFUSED, *GEMINI, ("openai-chat", "a_reason_of_next_year")]:
        turn = turn_in(name, Stopped(without_arguments(name, purge), reason))
        answered = api.post("tool-calls", {"provider": name, "message": turn}).expect(200)
        assert f"Not run: the turn ended with {reason}" in answered.text
    assert upstream.requests == []


def test_a_part_of_an_unfinished_turn_runs_nothing_either(api, upstream, purge):
    [choice] = turn_in("openai-chat", Stopped([(purge, "")], "length"))["choices"]
    [item] = turn_in("openai-responses", [(purge, "")])["output"]
    [candidate] = turn_in("gemini", Stopped([(purge, {})], "MAX_TOKENS"))["candidates"]
    for name, part in [
        ("openai-chat", choice),
        ("openai-responses", [item | {"status": "incomplete"}]),
        ("openai-responses", {"status": "cancelled", "output": [item]}),
        ("gemini", candidate),
        ("gemini", [{"functionCall": {"name": purge, "willContinue": True}}]),
    ]:
        assert "Not run" in api.post("tool-calls", {"provider": name, "message": part}).expect(200).text
    assert upstream.requests == []


def test_a_blocked_prompt_has_no_calls(api):
    blocked = {"promptFeedback": {"blockReason": "SAFETY"}}
    assert api.post("tool-calls", {"provider": "gemini", "message": blocked})["messages"] == []


@pytest.mark.parametrize(("name", "reason"), CUT_OFF)
def test_the_loop_runs_a_cut_off_write_only_when_it_is_sent_again(
    api, provider, upstream, purge, name, reason
):
    call = without_arguments(name, purge)
    provider.says(Stopped(call, reason), call, Stopped("It is pur", reason))
    run = provider.run(api, name, purge).expect(200)
    assert [call["ok"] for call in run["calls"]] == [False, True]
    assert len(upstream.requests) == 1
    assert run["stop_reason"] == "cut_off"


@pytest.mark.parametrize(("name", "reason"), REFUSED)
def test_a_filtered_turn_ends_the_run_as_refused(api, provider, upstream, purge, name, reason):
    provider.says(Stopped(without_arguments(name, purge), reason))
    assert provider.run(api, name, purge)["stop_reason"] == "refused"
    assert upstream.requests == []


def test_a_refusal_is_given_in_the_models_words(api, provider):
    chat, responses, anthropic = (turn_in(name, "") for name in APIS)
    chat["choices"][0]["message"] |= {"content": None, "refusal": "I cannot."}
    responses["output"][0]["content"] = [{"type": "refusal", "refusal": "I cannot."}]
    anthropic |= {"stop_reason": "refusal", "stop_details": {"type": "refusal", "explanation": "I cannot."}}
    azure = reply(400, {"error": {"code": "content_filter", "message": "I cannot."}})
    for name, answer in [
        ("openai-chat", reply(body=chat)),
        ("openai-chat", azure),
        ("openai-responses", reply(body=responses)),
        ("anthropic", reply(body=anthropic)),
    ]:
        provider.answers(answer)
        run = provider.run(api, name).expect(200)
        assert run["stop_reason"] == "refused"
        assert run["answer"] == "I cannot."
        assert run["has_answer"] is False


def test_a_refused_input_does_not_stay_in_the_session(api, provider):
    provider.says(Stopped("No.", "refusal"), "Hello.")
    body = {"connection": provider.connect(api, "anthropic"), "input": "Something forbidden."}
    session = api.post("agent/runs", body)["session_id"]
    api.post("agent/runs", body | {"input": "Hi.", "session_id": session}).expect(200)
    assert "forbidden." not in json.dumps(provider.requests[-1].json["messages"])


@pytest.mark.parametrize(
    ("name", "status", "body", "retry"),
    [
        *((name, 200, {"error": {"message": "No credit.", "code": 402}}, False) for name in APIS),
        ("openai-chat", 200, {"choices": [{"error": {"message": "No credit.", "code": 502}}]}, True),
        ("openai-chat", 200, {"object": "error", "message": "No credit."}, False),
        ("openai-chat", 402, {"error": {"message": "It failed", "metadata": {"raw": "No credit."}}}, False),
        ("openai-chat", 429, {"error": {"message": "No credit.", "code": "insufficient_quota"}}, False),
        ("openai-chat", 422, {"detail": "No credit."}, False),
        ("gemini", 400, [{"error": {"message": "No credit.", "status": "FAILED_PRECONDITION"}}], False),
        ("openai-responses", 200, {"error": {"message": "No credit.", "code": "server_error"}}, True),
        ("anthropic", 529, {"type": "error", "error": {"message": "No credit."}}, True),
    ],
)
def test_a_providers_error_is_quoted_as_a_sentence(api, provider, name, status, body, retry):
    provider.answers(reply(status, body, retry_after_ms=1))
    failed = provider.run(api, name)
    assert failed.refusal == (424, "upstream_error")
    assert failed.error["message"].endswith(": No credit.")
    assert failed.error["retry"] is retry


@pytest.mark.parametrize(
    ("name", "usage"),
    [
        (
            "anthropic",
            {"input_tokens": 38, "cache_read_input_tokens": 721, "cache_creation_input_tokens": 500},
        ),
        ("openai-responses", {"input_tokens": 1259, "input_tokens_details": {"cached_tokens": 721}}),
        ("openai-chat", {"prompt_tokens": 1259, "completion_tokens": 40, "total_tokens": 1299}),
        ("gemini", {"prompt_tokens": 1259, "completion_tokens": 3, "total_tokens": 1299}),
    ],
)
def test_usage_counts_cached_and_reasoning_tokens_in_every_format(api, provider, name, usage):
    turn = turn_in("openai-chat" if name == "gemini" else name, "Hello.")
    provider.answers(reply(body=turn | {"usage": {"output_tokens": 40} | usage}))
    assert provider.run(api, name)["usage"] == {"input_tokens": 1259, "output_tokens": 40}
