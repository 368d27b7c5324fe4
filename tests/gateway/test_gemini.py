"""Gemini's format, through Google's own SDK and through the agent loop."""

import json

import pytest
from google import genai
from google.genai import types

from tests.provider import KEY
from tests.provider_replies import Stopped

SCHEMA = {"items": [{"$ref": "#/$defs/Crate"}]}
AWKWARD = {
    "type": "object",
    "properties": {"page[size]": {"type": "integer"}, "x-trace.id": {"type": "string"}},
    "anyOf": [{"required": ["page[size]"]}, {"required": ["x-trace.id"]}],
}


@pytest.fixture
def gemini(provider):
    options = {"base_url": provider.url, "client_args": {"trust_env": False}}
    with genai.Client(api_key=KEY, vertexai=False, http_options=options) as client:
        yield client.models


def answers_to(user, response):
    turn = {"provider": "gemini", "message": response.to_json_dict()}
    return user.post("tool-calls", turn).expect(200)["messages"]


def converse(gemini, user):
    """Asks, has Toolcrib answer the calls, and asks again."""
    config = {"tools": user.get("tools", provider="gemini")["tools"]}
    contents = [{"role": "user", "parts": [{"text": "Help me."}]}]
    response = gemini.generate_content(model="m", contents=contents, config=config)
    contents += [response.candidates[0].content, *answers_to(user, response)]
    gemini.generate_content(model="m", contents=contents, config=config)


def test_the_sdk_takes_awkward_tools_and_the_results_of_parallel_calls(api, provider, gemini):
    name = api.tool("def f(**rest): return rest", parameters=AWKWARD)
    provider.says([(name, {"page_size": 5, "x_trace_id": "t"}), (name, {})], "Done.")
    converse(gemini, api.user_of(name))
    good, bad = map(json.loads, provider.requests[-1].results)
    assert good == {"output": {"page[size]": 5, "x-trace.id": "t"}}
    assert bad["error"]["code"] == "invalid_input"


def test_a_result_with_a_reference_reaches_the_sdk_as_text(api, provider, gemini):
    name = api.tool(f"def f(): return {SCHEMA}")
    provider.says([(name, {})], "Done.")
    converse(gemini, api.user_of(name))
    [result] = provider.requests[-1].results
    assert json.loads(json.loads(result)["output"]) == SCHEMA


def test_of_the_sdks_finish_reasons_only_a_normal_end_runs_a_call(api, provider, gemini):
    ran = []
    for reason in types.FinishReason:
        provider.says(Stopped([("add", {"a": 1, "b": 2})], reason.value))
        [answer] = answers_to(api, gemini.generate_content(model="m", contents="Add."))
        if "output" in answer["parts"][0]["function_response"]["response"]:
            ran.append(reason.value)
    assert ran == ["FINISH_REASON_UNSPECIFIED", "STOP"]


def test_a_whole_dump_of_the_sdks_response_is_read_too(api, provider, gemini):
    provider.says(Stopped([("add", {"a": 1, "b": 2})], "STOP"))
    response = gemini.generate_content(model="m", contents="Add.")
    for by_alias in (False, True):
        turn = {"provider": "gemini", "message": response.model_dump(mode="json", by_alias=by_alias)}
        [answer] = api.post("tool-calls", turn)["messages"]
        assert answer["parts"][0]["function_response"]["response"] == {"output": 3}


@pytest.mark.parametrize("name", ["gemini", "anthropic"])
def test_the_loop_adapts_a_schema_and_maps_its_aliases_back(api, provider, name):
    tool = api.tool("def f(**rest): return rest", parameters=AWKWARD)
    provider.says([(tool, {"page_size": 5})], "Done.")
    assert provider.run(api, name, tool).expect(200)["calls"][0]["result"] == {"page[size]": 5}


@pytest.mark.parametrize("result", [SCHEMA, json.dumps(SCHEMA)])
def test_the_loop_sends_a_result_with_a_reference_as_text(api, provider, result):
    tool = api.tool(f"def f(): return {result!r}")
    provider.says([(tool, {})], "Done.")
    provider.run(api, "gemini", tool).expect(200)
    [sent] = provider.requests[-1].results
    assert json.loads(json.loads(sent)["output"]) == SCHEMA
