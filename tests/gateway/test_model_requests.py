"""A model's provider gets the connection's own fields, and nothing from the server's environment."""

import json

import pytest

from tests.provider import APIS, KEY

SECRET = "from-the-environment"
CREDENTIAL_VARIABLES = (
    "OPENAI_API_KEY",
    "OPENAI_ADMIN_KEY",
    "OPENAI_ORG_ID",
    "OPENAI_PROJECT_ID",
    "OPENAI_WEBHOOK_SECRET",
    "OPENAI_API_VERSION",
    "AZURE_OPENAI_API_KEY",
    "AZURE_OPENAI_AD_TOKEN",
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_AUTH_TOKEN",
    "ANTHROPIC_WEBHOOK_SIGNING_KEY",
    "ANTHROPIC_PROFILE",
    "ANTHROPIC_IDENTITY_TOKEN",
    "ANTHROPIC_FEDERATION_RULE_ID",
    "ANTHROPIC_ORGANIZATION_ID",
    "ANTHROPIC_WORKSPACE_ID",
)
ADDRESS_VARIABLES = ("OPENAI_BASE_URL", "AZURE_OPENAI_ENDPOINT", "ANTHROPIC_BASE_URL", "HTTP_PROXY")
# An SDK sends some of these by itself, and the environment could replace their values.
HEADERS = ("X-Gateway-Token", "Authorization", "X-Api-Key", "Api-Key", "User-Agent", "Anthropic-Version")


@pytest.mark.parametrize(
    ("name", "fields"),
    [*((name, {}) for name in (*APIS, "gemini")), ("openai-chat", {"api_version": "2030-01-01"})],
)
def test_the_environment_adds_nothing_to_a_request(api, provider, upstream, monkeypatch, name, fields):
    for variable in CREDENTIAL_VARIABLES:
        monkeypatch.setenv(variable, SECRET)
    for variable in ADDRESS_VARIABLES:
        monkeypatch.setenv(variable, upstream.url)
    for variable in ("OPENAI_CUSTOM_HEADERS", "ANTHROPIC_CUSTOM_HEADERS"):
        monkeypatch.setenv(variable, "\n".join(f"{header}: {SECRET}" for header in HEADERS))
    api.post("agent/runs", {"connection": provider.connect(api, name, **fields), "input": "Hi."}).expect(200)
    [request] = provider.requests
    assert SECRET not in f"{request.target} {request.headers} {request.body}"
    assert ("anthropic-version" in request.headers) == (name == "anthropic")
    assert upstream.requests == []


@pytest.mark.parametrize("name", APIS)
def test_a_providers_key_in_a_models_call_reaches_no_tool(api, provider, name):
    provider.says([(api.tool("def f(text: str): return text"), {"text": KEY})], "Done.")
    run = api.post("agent/runs", {"connection": provider.connect(api, name), "input": "Hi."}).expect(200)
    assert run["calls"][0]["result"] == "[masked]"
    assert KEY not in json.dumps(api.record(run["calls"][0]))
