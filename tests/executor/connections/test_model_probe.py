"""Testing an `llm` connection really asks its model."""

import pytest

from tests.provider import APIS
from tests.provider_models import Claude
from tests.upstream import reply

AZURE = {"api_version": "2030-01-01"}


def probe(api, connection):
    return api.post(f"connections/{connection}/test").expect(200)


@pytest.mark.parametrize(
    ("name", "fields"),
    [*((name, {}) for name in (*APIS, "gemini")), ("openai-chat", AZURE), ("openai-responses", AZURE)],
)
def test_the_probe_goes_where_a_run_goes(api, provider, name, fields):
    connection = provider.connect(api, name, **fields)
    assert probe(api, connection)["ok"] is True
    api.post("agent/runs", {"connection": connection, "input": "Hi."}).expect(200)
    probed, ran = provider.requests
    assert probed.target == ran.target


@pytest.mark.parametrize("name", APIS)
@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"api_key": "wrong-key"}, "It answered HTTP 401: Incorrect API key provided: [masked]."),
        ({"model": "retired"}, "It answered HTTP 404: The model retired does not exist."),
    ],
)
def test_a_wrong_key_or_model_fails_in_the_providers_words(api, provider, name, fields, message):
    result = probe(api, provider.connect(api, name, **fields))
    assert result["ok"] is False
    assert result["message"] == message


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (reply(404, b"Not Found"), "HTTP 404: Not Found"),
        (reply(body=b"<html>Welcome</html>"), "Check the url"),
        (reply(body=[]), "Check the url"),
        (reply(body={"error": {"message": "No credit."}}), "No credit."),
    ],
)
def test_a_server_that_gives_no_turn_fails(api, provider, answer, message):
    provider.answers(answer)
    result = probe(api, provider.connect(api))
    assert result["ok"] is False
    assert message in result["message"]


def test_a_model_that_the_loop_can_work_with_passes(api, provider):
    provider.model = Claude(max_tokens=4096)
    assert probe(api, provider.connect(api, "anthropic"))["ok"] is True
