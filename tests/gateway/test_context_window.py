"""A prompt that is longer than the model's context."""

import pytest

from executor.connections.providers.errors import ProviderError
from tests.client import unique
from tests.provider import APIS, KEY
from tests.provider_models import Refused, Small

OVERFLOWS = [
    "This model's maximum context length is 8192 tokens. However, your messages resulted in 8545 tokens.",
    "Your input exceeds the context window of this model.",
    "Input tokens exceed the configured limit of 272000 tokens.",
    "prompt is too long: 213462 tokens > 200000 maximum",
    "input length and `max_tokens` exceed context limit: 199759 + 1024 > 200000",
    "The input token count (1196265) exceeds the maximum number of tokens allowed (1048575)",
    "This model's maximum prompt length is 131072 but the request contains 537812 tokens",
    "Please reduce the length of the messages or completion",
    "Input is too long for requested model.",
    "the request exceeds the available context size, try increasing it",
    "The number of tokens to keep from the initial prompt is greater than the context length",
    "context window exceeds limit",
    {"code": "context_length_exceeded", "message": "Too much."},
]


@pytest.mark.parametrize("error", OVERFLOWS)
def test_each_providers_wording_is_understood(error):
    assert ProviderError({"error": error}, 400).is_overflow


@pytest.mark.parametrize(
    ("status", "error"),
    [
        (429, "Your input tokens per minute exceed the limit."),
        (500, "context deadline exceeded"),
        (400, "max_tokens: 32000 > 4096, which is the maximum allowed"),
    ],
)
def test_other_limits_are_no_overflow(status, error):
    assert not ProviderError({"error": error}, status).is_overflow


@pytest.mark.parametrize("name", APIS)
def test_a_long_result_is_shortened_for_the_rest_of_the_run(api, provider, name):
    big = api.tool("def f(n: int): return str(n) * 19000")
    provider.model = Small(12_000)
    provider.says([(big, {"n": 1})], [(big, {"n": 2})], "Done.")
    run = provider.run(api, name, big).expect(200)
    assert run["answer"] == "Done."
    assert run["turns"] == 3
    assert len(provider.requests) == 4
    assert run["calls"][1]["result"] == "2" * 19000
    assert provider.requests[-1].results[-1].startswith("2" * 3000)
    assert "shortened from 19,000" in provider.requests[-1].results[-1]


def test_old_exchanges_are_left_out_but_stay_in_the_session(api, provider):
    ask = provider.chat(api, "openai-chat")
    ask(input="First. " * 1000).expect(200)
    provider.model = Small(4000, Refused("Request Entity Too Large", 413))
    ask().expect(200)
    assert "First." not in provider.requests[-1].body
    provider.model = None
    ask().expect(200)
    assert "First." in provider.requests[-1].body


def test_tools_that_fill_the_context_give_way_to_a_search(api, provider):
    connection = provider.connect(api)
    role = api.role(connections=[connection])
    filler = {"kind": "sql", "spec": {"connection": "catalog", "query": "SELECT 1"}, "roles": [role]}
    tools = [filler | {"name": unique("filler"), "description": "Pad. " * 100} for _ in range(20)]
    tools[9]["description"] = "Count the narwhals."
    api.post("apply", {"tools": tools}).expect(200)
    provider.model = Small(6000)
    api.caller(role).post("agent/runs", {"connection": connection, "input": "Any narwhals?"}).expect(200)
    assert provider.requests[-1].tools == ["search_tools", tools[9]["name"]]


@pytest.mark.parametrize("name", APIS)
def test_an_input_that_is_too_long_by_itself_is_called_so(api, provider, name):
    provider.model = Small(4000, Refused(f"prompt is too long for {KEY}"))
    ask = provider.chat(api, name, "add")
    failed = ask(input="Long. " * 1000)
    assert failed.refusal == (413, "too_large")
    assert failed.error["message"].startswith("The input is too long for the model")
    assert failed.error["message"].endswith("Its provider said: prompt is too long for [masked]")
    assert len(provider.requests) == 1
    assert ask()["answer"] == "Hello."


def test_a_run_that_cannot_be_made_to_fit_ends_and_lists_its_calls(api, provider):
    big = api.tool("def f(text: str): return text")
    provider.model = Small(4000)
    provider.says([(big, {"text": "x" * 9000})], "Done.")
    failed = provider.run(api, "openai-chat", big)
    assert "even with its results shortened" in failed.error["message"]
    assert len(failed["calls"]) == 1
    assert len(provider.requests) <= 6
